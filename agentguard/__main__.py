import os
import sys

# `python -m` puts the current folder first on the path, and that is often a workspace that an agent edits.
if not sys.flags.safe_path and sys.path[:1] == [os.getcwd()]:
    del sys.path[0]

from agentguard.cli.entry import main

main()
