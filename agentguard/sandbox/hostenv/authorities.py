"""The host's certificate authorities, for a command with the network.

It gets copies of the certificates alone: a private key often lies beside them, or in the same file.
"""

import os
import re
from contextlib import suppress

from agentguard.base.storage import is_within, remove_tree

_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO", "npm_config_cafile"),
)
_CERTIFICATE = rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[\w+/=\s]+-----END (?:TRUSTED )?CERTIFICATE-----"
_MOST_BYTES = 8 << 20


def copy_authorities(workspace: str, to: str) -> list[str]:
    """Returns the variables that name some. Each has a file or a folder of its name in `to`."""
    remove_tree(to)
    os.mkdir(to, 0o700)
    for name in _VARIABLES:
        source = os.environ.get(name, "")
        if not os.path.isabs(source):
            continue
        if not os.path.isdir(source):
            _copy(source, f"{to}/{name}", workspace)
            continue
        with suppress(OSError):
            entries = os.listdir(source)
            os.mkdir(f"{to}/{name}")
            for entry in entries:
                _copy(f"{source}/{entry}", f"{to}/{name}/{entry}", workspace)
    return os.listdir(to)


def _copy(source: str, to: str, workspace: str) -> None:
    is_agents = is_within(source, workspace) or is_within(os.path.realpath(source), workspace)
    if is_agents or not os.path.isfile(source):
        return
    with suppress(OSError), open(source, "rb") as file:
        if certificates := re.findall(_CERTIFICATE, file.read(_MOST_BYTES)):
            with open(to, "wb") as copy:
                copy.write(b"\n".join(certificates) + b"\n")
