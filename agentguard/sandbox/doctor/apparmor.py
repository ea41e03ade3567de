"""Where AppArmor keeps user namespaces from ordinary programs, as on Ubuntu: give them to the launcher.

A profile attaches to the file that is started. Ours is Python, so the launcher needs a file of its own, and
code that only root can change: a start file that took its code from the user would serve any program.
"""

import shlex

from agentguard.sandbox.local.spawn import INSTALLED, SOURCE

_PYTHON = "/usr/bin/python3"
_PROFILE_FILE = "/etc/apparmor.d/agentguard"

_PROFILE = f"""\
abi <abi/4.0>,
include <tunables/global>

profile agentguard {INSTALLED}/start flags=(unconfined) {{
  userns,
}}
"""
_START = f"""\
#!{_PYTHON} -IS
import sys
sys.path.append("{INSTALLED}")
from launcher.main import main
main()
"""


def commands() -> str:
    """For a shell. They can be run again, as they must be once the launcher's code has changed."""
    return f"""\
sudo rm -rf {INSTALLED}
sudo install -D -m 644 -t {INSTALLED}/launcher {shlex.quote(SOURCE)}/*.py
sudo {_PYTHON} -I -m compileall -q {INSTALLED}/launcher
sudo tee {INSTALLED}/start >/dev/null <<'END'
{_START}END
sudo chmod -R a+rX {INSTALLED}
sudo chmod 755 {INSTALLED}/start
sudo tee {_PROFILE_FILE} >/dev/null <<'END'
{_PROFILE}END
sudo apparmor_parser --replace {_PROFILE_FILE}
"""
