"""A module's regular expressions. To compile them all as they are imported would slow every shell call."""

import re
from typing import cast


class _Deferred:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(*self._arguments), name)
        setattr(self, name, value)
        return value


def on_first_use(source: str, flags: int = re.NOFLAG) -> re.Pattern[str]:
    """Use it through its methods: the functions of `re` do not take it for a pattern."""
    return cast(re.Pattern[str], _Deferred(source, flags))
