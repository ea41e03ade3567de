"""Run each argv on standard input in a peer's sandbox, and time it here.

These libraries fork their caller, so each gets a small process of its own, with nothing of ours loaded.
"""

import json
import os
import sys
import time

SYSTEM = [folder for folder in ("/usr", "/bin", "/lib", "/lib64", "/etc") if os.path.exists(folder)]


def nono(workspace):
    from nono_py import AccessMode, CapabilitySet, sandboxed_exec

    allowed = CapabilitySet()
    for folder in SYSTEM:
        allowed.allow_path(folder, AccessMode.READ)
    allowed.allow_path(workspace, AccessMode.READ_WRITE)
    allowed.block_network()
    return lambda argv: sandboxed_exec(allowed, argv, cwd=workspace)


def sandlock(workspace):
    from sandlock import BranchAction, Sandbox

    sandbox = Sandbox(
        fs_readable=SYSTEM,
        fs_writable=[workspace, "/dev/null"],
        workdir=workspace,
        cwd=workspace,
        on_exit=BranchAction.ABORT,  # its dry run: changes are listed and dropped
    )
    return sandbox.run


def codex(workspace):
    """The whole process, as a wrapper's is timed. The caller gives this one no network."""
    import subprocess
    import types

    variables = {"PATH": os.environ["PATH"], "HOME": os.environ["FRESH_HOME"]}

    def run(argv):
        argv = [os.environ["CODEX"], "sandbox", "--", *argv]
        done = subprocess.run(
            argv, cwd=workspace, env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
        return types.SimpleNamespace(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr)

    return run


if __name__ == "__main__":
    run = {"nono-py": nono, "sandlock": sandlock, "codex": codex}[sys.argv[1]](os.getcwd())
    for line in sys.stdin:
        argv = json.loads(line)
        began = time.perf_counter()
        result = run(argv)
        seconds = time.perf_counter() - began
        output = (result.stdout + result.stderr).decode(errors="replace")
        output += getattr(result, "error", None) or ""
        print(json.dumps({"seconds": seconds, "status": result.exit_code, "output": output}), flush=True)
