"""The person who runs this process, as the log names them."""

import os
import pwd


def user_name() -> str:
    """The account's own name. `$USER` is whatever the caller sets."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user may have no entry in passwd
        return f"uid {os.getuid()}"
