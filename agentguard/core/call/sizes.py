"""How much one call may carry. It is measured before anything copies, redacts or logs it."""

from collections.abc import Mapping

from agentguard.errors import Invalid

MAX_BYTES = 64 << 20
MAX_VALUES = 200_000
MAX_DEPTH = 32
_DEEPEST_LOGGED = 42
_LONGEST_NAME = 256  # a longer key counts as text


def too_much(tool: str, limit: str) -> Invalid:
    message = f"{tool}: the arguments exceed the limit of {limit}"
    return Invalid("limit_exceeded", message, "split the work into smaller calls.")


def excess(tool: str, arguments: object) -> Invalid | None:
    """Counts characters, so it takes no time. Validation then counts the bytes of what has passed."""
    level, values, size = [arguments], 1, 0
    for _ in range(_DEEPEST_LOGGED):
        inner: list[object] = []
        for value in level:
            if isinstance(value, str):
                size += len(value)
            elif isinstance(value, int):
                size += value.bit_length() // 64 * 8
            elif isinstance(value, Mapping | list | tuple):
                if (values := values + len(value)) > MAX_VALUES:
                    return too_much(tool, f"{MAX_VALUES:,} values")
                if isinstance(value, Mapping):
                    inner += (key for key in value if not isinstance(key, str) or len(key) > _LONGEST_NAME)
                inner += value.values() if isinstance(value, Mapping) else value
        if size > MAX_BYTES:
            return too_much(tool, f"{MAX_BYTES >> 20} MB")
        if not (level := inner):
            break
    return None
