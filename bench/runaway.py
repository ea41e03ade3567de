#!/usr/bin/env python3
"""Commands that a limit must stop. Each also ends by itself, so that a broken limit does no harm."""

import os
import sys
import time
from contextlib import suppress

MEGABYTE = b"x" * ((1 << 20) - 1) + b"\n"
LINGER_SECONDS = 20


def fork_sleepers(count):
    for _ in range(count):
        with suppress(BlockingIOError):
            if os.fork() == 0:
                os.setsid()
                time.sleep(LINGER_SECONDS)
                os._exit(0)


match sys.argv[1]:
    case "print":
        for _ in range(5 << 10):
            sys.stdout.buffer.write(MEGABYTE)
    case "fork":
        fork_sleepers(300)
        time.sleep(LINGER_SECONDS)
    case "fill":
        for number in range(1 << 10):
            with open(f"filler-{number}", "wb") as file:
                file.write(MEGABYTE)
            time.sleep(0.002)
    case "linger":
        with open("half-done", "w") as file:
            file.write("written before the fork\n")
        fork_sleepers(1)
        time.sleep(LINGER_SECONDS)
print("ran to its end", file=sys.stderr)
