"""The program's start. A wrapper's call goes to `serve` if that runs, before anything slow is imported."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["--wrapper"] and sys.argv[2:]:
        from agentguard.cli.hand_over import hand_over

        if (status := hand_over(sys.argv[2], sys.argv[3:])) is not None:
            sys.exit(status)
    from agentguard.errors import from_os_error, shortage_as_os_error

    sys.unraisablehook = _unless_short_of_memory
    try:
        with shortage_as_os_error():
            from agentguard.cli.main import main

            main()
    except OSError as error:  # before any command could report it
        sys.exit(str(from_os_error(error)))


def _unless_short_of_memory(unraisable: "sys.UnraisableHookArgs") -> None:
    """A generator that is closed on the way out meets the same shortage, which is reported once."""
    if unraisable.exc_type is not MemoryError:
        sys.__unraisablehook__(unraisable)
