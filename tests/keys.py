"""Private keys, made by the real programs when a test needs one."""

import subprocess
import tempfile
from pathlib import Path

from tests.support import need

FORMS = {
    "pkcs8-ec": "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key",
    "pkcs8-rsa": "openssl genpkey -algorithm RSA -out key",
    "pkcs8-ed25519": "openssl genpkey -algorithm ed25519 -out key",
    "pkcs1": "openssl genrsa -traditional -out key 2048",
    "sec1": "openssl ecparam -name prime256v1 -genkey -noout -out key",
    "sec1-p384": "openssl ecparam -name secp384r1 -genkey -noout -out key",
    "openssh": "ssh-keygen -q -t ed25519 -N '' -f key",
}


def private_key(form="pkcs8-ec"):
    need(FORMS[form].split()[0])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(FORMS[form], shell=True, cwd=folder, check=True, capture_output=True)
        return Path(folder, "key").read_text()
