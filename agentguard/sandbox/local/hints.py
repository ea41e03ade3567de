"""From a failed command's output to the setting that lifts the denial behind it.

The kernel does not say why it refused, so these are guesses. They quote none of it: the output is untrusted.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping

from agentguard.base.display import visible_line
from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.sandbox.hostenv.links import Exit
from agentguard.sandbox.protocol import Job, Outcome

_NETWORK = (
    r"Network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTCACHED|name resolution|resolve host|dns error"
    r"|Name or service not known|[Nn]etwork (?:connectivity is|was) disabled|offline mode|GOPROXY=off"
)
_DENIED = r"Permission denied|EACCES|Operation not permitted"
_CACHE = r"(?:\.m2/repository|\.cargo/(?:registry|git)|pkg/mod|corepack|berry/cache)"
_TEMPORARY = r"(?<![\w.-])/(?:tmp|dev/shm)\b"
_HOME = r"/(?:home|root|opt|srv|var|mnt|Users)/"

# The backends it is for (all, if none), what the output says, and the hint.
_HINTS = (
    (
        ("namespaces", "landlock"),
        _NETWORK,
        "this command had no network. Use what is installed, or send the install or fetch as a command by"
        " itself. An operator can set `network = true` in the command's rule and list the host in `allow`"
        " under [network].",
    ),
    (
        ("namespaces",),
        r"(?i)Connection refused|ECONNREFUSED|Failed to connect to",
        "the sandbox has its own loopback: start the server with run_command's background, and give it a"
        " moment. For one on the host, an operator can add its port to `host_ports` under [network].",
    ),
    (
        ("landlock",),
        rf"(?is)(?:socket|listen|connect).{{0,300}}(?:{_DENIED})|usable wildcard IP",
        "the landlock backend has no private loopback: leave out what needs a port. An operator can set"
        " `host_loopback = true` under [sandbox], which opens the host's whole network to commands.",
    ),
    (
        ("landlock",),
        rf"(?s)(?:SemLock|{_TEMPORARY}).{{0,300}}(?:{_DENIED})|(?:{_DENIED}).{{0,20}}{_TEMPORARY}",
        "use $TMPDIR. /tmp holds other programs' files, and with no mount namespace the landlock backend"
        " cannot put a private one there; its /dev/shm serves only semaphores and shared memory."
        " `agentguard doctor` says how to get the namespaces backend, which has both.",
    ),
    (
        ("landlock",),
        rf"(?i){_CACHE}.*(?:{_DENIED})|(?:{_DENIED}|AccessDenied).*{_CACHE}|Failed to install artifact"
        r"|failed to unpack|unable to get packages from source|ENOTCACHED|not found in the cache|NO_OFFLINE_",
        "the landlock backend cannot make the host's package caches copy-on-write, so they are read-only or"
        " absent. Ask the user to run this outside. `agentguard doctor` says how to get `namespaces`.",
    ),
    (
        ("namespaces", "landlock"),
        r"Initializing environment for|Installing environment for|Executable doesn't exist at"
        r"|is not installed \(set by|not installed for shim|No (?:preset )?version (?:is set|installed) for",
        "a toolchain, browser or hook that the host lacks cannot be installed from here. Ask the user to"
        " install it outside; commands then find it.",
    ),
    (
        ("namespaces", "landlock"),
        rf"Read-only file system|EROFS|{_DENIED}|bad interpreter|{_HOME}\S*: No such file or directory",
        "a command can write only to the workspace, $TMPDIR and $HOME, and a reader not to the workspace."
        " Besides those it sees only system folders and toolchains. For another folder, an operator can"
        ' add `read = ["FOLDER"]` under [sandbox].',
    ),
    (
        ("namespaces",),
        r"Invalid cross-device link|EXDEV",
        "a rename cannot lead from /tmp into the workspace, and on some machines an overlay cannot rename a"
        " folder that existed before the command: use `mv`. For the folder, an operator can set"
        " `mirror = true` in the command's rule.",
    ),
    (
        ("namespaces",),
        r"Value too large for defined data type|EOVERFLOW",
        "an overlay cannot change a file of another owner or group: use edit_file. An operator can chown it,"
        " or set `mirror = true` in the command's rule.",
    ),
    (
        (),
        r"Resource temporarily unavailable|[Cc]annot fork|can't start new thread",
        "the command may have run into `processes` under [limits], which counts threads: use fewer workers.",
    ),
    (
        (),
        r"No space left on device|File (?:too large|size limit exceeded)",
        "the command may have run into `disk_mb` under [limits]: have it write less. Or the disk of the state"
        " folder is full, where a command's writes go first: the user can run `agentguard gc`.",
    ),
)


_WRITE_INSIDE = "No write reaches outside: use another folder, or put one in the link's place."
_FOUND_BY_TOOLS = (".venv", "venv", "node_modules")  # so that no error names them
_MOST_LINKS = 3
_NO_OWNERS = "a plan holds no owners, so no file's owner was changed. Leave that to the person."
_MODES_HOLD = (
    "under the landlock backend root has no capabilities, so a file's mode stops it as it stops any owner."
    " For a read-only file or folder of the workspace, run `chmod u+w` first."
)


def about_owners(processes: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Root's `chown` succeeds and does nothing."""
    names = (os.path.basename(argv[0]) for argv in processes if argv)
    return (_NO_OWNERS,) if os.geteuid() == 0 and any(name in ("chown", "chgrp") for name in names) else ()


def about_links(job: Job, exits: Mapping[str, Exit], outcome: Outcome) -> list[str]:
    """For the links out of the workspace that a command seems to have stumbled on."""
    has_failed = bool(outcome.exit_code) and not outcome.stopped
    if not exits or job.client or not (has_failed or outcome.stderr):
        return []
    text = os.fsdecode(outcome.stderr[-8192:])
    if has_failed:
        text += f"\n{os.fsdecode(outcome.stdout[-4096:])}\n{job.script.text}"
    was_denied = re.search(rf"Read-only file system|EROFS|{_DENIED}", text)
    hints = []
    for link, (target, is_open) in exits.items():
        fact = f"the link {visible_line(link)} leads out of the workspace, to {visible_line(target)}"
        is_named = _names(text, link, target)
        if is_open and is_named and was_denied:
            hints.append(f"{fact}, where commands can only read. {_WRITE_INSIDE}")
        elif not is_open and (is_named or (has_failed and os.path.basename(link) in _FOUND_BY_TOOLS)):
            hints.append(f"{fact}, which commands cannot see. {_how_to_read(target)}{_WRITE_INSIDE}")
    return hints[:_MOST_LINKS]


def _how_to_read(target: str) -> str:
    """The agent can make a link, so none gets the advice to open the home folder. The state stays closed."""
    real, home = os.path.realpath(target), os.path.realpath(os.path.expanduser("~"))
    if is_within(home, real) or is_within(real, state_home()):
        return ""
    return f"To read it, an operator can add `read = [{json.dumps(target)}]` under [sandbox]. "


def _names(text: str, link: str, target: str) -> bool:
    name = os.path.basename(link)
    if name not in text and target not in text:
        return False
    spellings = rf"(?<![\w./-]){re.escape(name)}|(?<![\w.-]){re.escape(link)}|{re.escape(target)}"
    return bool(re.search(rf"(?:{spellings})(?![\w.-])", text))


def hints_for(job: Job, backend: str, output: bytes) -> tuple[str, ...]:
    text = output.decode("latin-1").replace(job.view.workspace.path, "")
    may_be_a_mode = backend == "landlock" and os.geteuid() == 0 and "Permission denied" in text
    return ((_MODES_HOLD,) if may_be_a_mode else ()) + tuple(
        hint
        for backends, pattern, hint in _HINTS
        if (not backends or backend in backends)
        and not (pattern is _NETWORK and job.proxy)
        and re.search(pattern, text)
    )
