"""The program's start. A wrapper's call goes to `serve` if that runs, before anything slow is imported."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["--wrapper"] and sys.argv[2:]:
        from agentguard.cli.hand_over import hand_over

        if (status := hand_over(sys.argv[2], sys.argv[3:])) is not None:
            sys.exit(status)
    from agentguard.cli.main import main

    main()
