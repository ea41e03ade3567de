"""Which start of the machine this is. What an earlier one wrote and did not sync may be cut short."""

from contextlib import suppress


def _read() -> str:
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as file:
        return file.read().decode().strip()
    return ""


BOOT = _read()
