"""The person who runs this process, as the log names them."""

import getpass
import os


def user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):  # a container's user may have no entry in passwd
        return f"uid {os.getuid()}"
