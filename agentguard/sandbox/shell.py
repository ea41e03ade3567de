"""Run a checked command where there may be nothing but a POSIX sh: in a container, or on another host.

Every word is quoted, so the shell interprets only the operators that were checked. The text goes to the
shell's standard input, never into an argument, since it holds secrets. That input then stays open as a
lifeline: when it closes, because we stop the command or because we died, the far side kills the command.
"""

import dataclasses
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter

from agentguard.base.display import visible
from agentguard.base.storage import is_within
from agentguard.core import git
from agentguard.core.backend import no_input, no_network
from agentguard.core.policy.programs import installed, trusted_path
from agentguard.core.policy.script import Redirect, Stage
from agentguard.core.run.pipelines import failed_in
from agentguard.errors import Failed
from agentguard.sandbox.hostenv.environment import GIT_AUTHOR, QUIET
from agentguard.sandbox.hostenv.git_programs.needs import Needs
from agentguard.sandbox.hostenv.git_programs.setup import STARTERS, find_setup
from agentguard.sandbox.hostenv.home import git_files
from agentguard.sandbox.launcher.wire import NO_SIGPIPE
from agentguard.sandbox.output.collect import collect, stopped_status
from agentguard.sandbox.protocol import Job, Outcome

_OPERATORS = {"read": "<", "write": ">", "append": ">>"}
_JOINS = {";": "\n", "&&": " &&\n", "||": " ||\n"}
STATUS_BYTES = 4096  # as much of the status file as `conclude` needs
_NOTE = re.compile(rb"<(\d+)\.(\d+)=(\d+)>")  # a pipeline, a stage in it, and its status
_NO_BASH = "no-bash"  # in the status file, in place of the stages' statuses
_NO_BASH_HINT = (
    "nothing ran: this policy gives commands to bash, and the image or host has none. An operator can install"
    " bash there, or choose a policy with no shell, such as `default`."
)
_FOLDER = "\x01"  # in a text, stands for a folder whose path only the far side knows
_GRACE_SECONDS = 30  # after the timeout, for a far side that never hears that we have gone
_FILE_TOO_LARGE = 128 + 25  # SIGXFSZ
# A script's `kill 0` also reaches the shells around it. They catch these: ignoring would be inherited.
SIGNALS = "HUP INT QUIT TERM"
# Apptainer would take more mounts and variables from these, behind the policy's back.
_WITHHELD = ("APPTAINER_BIND", "APPTAINER_MOUNT", "APPTAINERENV_", "SINGULARITY")

# Given the id of the process that was started, makes the check that names a limit which is exceeded.
Watch = Callable[[int], Callable[[], str | None]]


def quote(word: str) -> str:
    """Always, so that no word is taken for an assignment or a keyword."""
    return "'" + word.replace("'", "'\\''") + "'"


def render(job: Job, environment: Mapping[str, str]) -> str:
    """The command, for a shell whose current folder is the workspace's root."""
    passed = {name: os.environ[name] for name in job.policy.sandbox.env if name in os.environ}
    text = " && ".join(_exports({**QUIET, **environment, **passed}))
    if job.script.shell and job.script.stages[-1].argv[0] == "bash":
        text += f"\ncommand -v bash >/dev/null || {{ echo {_NO_BASH} >&3; exit 127; }}"
    for index, pipeline in enumerate(job.script.pipelines):
        text += _JOINS[pipeline.after] if index else "\n"
        stages = [_stage(job, stage) for stage in pipeline.stages]
        if len(stages) > 1:  # sh keeps only the last status, so each stage notes its own
            note = """( {}; set -- $?; {{ printf '<{}.{}=%s>' $1 >&3; }} 2>/dev/null; exit $1 )"""
            stages = [note.format(stage, index, place) for place, stage in enumerate(stages)]
        text += " | ".join(stages)
    return text


def _exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {quote(f'{name}={value}')}" for name, value in variables.items()]


def _stage(job: Job, stage: Stage) -> str:
    secrets = {name: job.secrets[name] for name in stage.secrets if name in job.secrets}
    steps = _exports({**dict(stage.env), **secrets})
    argv = list(stage.argv)
    inside = job.view.workspace.path + "/"
    if stage.program and stage.program.startswith(inside):
        local = stage.program.removeprefix(inside)
        if "/" in argv[0]:
            argv[0] = "./" + os.path.relpath(f"/{local}", f"/{stage.cwd}")
        else:  # last, since the workspace's venv was made for this host and the far side's was made for it
            steps.append(f'PATH="$PATH:$PWD"/{quote(os.path.dirname(local))}')
    reports = any(each.mode == "statuses" for each in stage.redirects)
    if reports:  # or bash would take itself for sshd's own, and pass over BASH_ENV
        steps.append("unset SSH_CLIENT SSH2_CLIENT")
    if argv:
        # With `exec`, a name means a program, never one of the shell's builtins.
        steps += [f"cd {quote('./' + stage.cwd)}", "exec " + " ".join(map(quote, argv))]
    text = f"( {' && '.join(steps) or ':'} )"
    text += "".join(_redirect(each) for each in stage.redirects if each.is_file or each.mode == "dup")
    if not reports:
        text += " 3>&-"
    documents = [each.target for each in stage.redirects if each.mode == "text"]
    text = f"{{ printf %s {quote(documents[0])} | {text}; }}" if documents else text
    return f"{text} 4<&0" if reports else text


def _redirect(redirect: Redirect) -> str:
    if redirect.mode == "dup":
        return f" {redirect.fd}>&{int(redirect.target)}"
    return f" {redirect.fd}{_OPERATORS[redirect.mode]}{quote(redirect.target)}"


def supervised(job: Job, command: str, status: str, victim: str = "0", stdin: str = "") -> str:
    """A script that runs `command` and writes its exit status, then its stages', to the file `status`.

    The engine's or ssh's own status cannot tell their failures from the command's. `victim` is what to kill
    to stop it, by default the shell's process group. SIGTERM comes first, at which make removes what it has
    half written. One compound, so nothing runs until all has been read. `stdin` is the FIFO for `input_of`.
    """
    source = quote(stdin if stdin and input_of(job) is not None else "/dev/null")
    seconds = int(job.timeout_seconds) + _GRACE_SECONDS
    return f"""{{
exec 3<&0 </dev/null
trap '' {SIGNALS}
( read -r line <&3; kill -s TERM {victim}; sleep 1; kill -s KILL {victim} ) >/dev/null 2>&1 &
( sleep {seconds} && kill -s KILL {victim} ) >/dev/null 2>&1 3<&- &
trap : {SIGNALS}
trap 'stopping=1' TERM
( trap : {SIGNALS}; ulimit -f {job.policy.limits.disk_mb * 2048} 2>/dev/null
{command}
) 3>>{quote(status)} <{source}
code=$?
read -r stages <{quote(status)}
printf '%s\\n%s' $code "$stages" >{quote(status)}
[ -z "$stopping" ] || sleep 1
exit
}}
"""


def with_git(job: Job, environment: Mapping[str, str], folder: str, places: Mapping[str, str]) -> str:
    """As `render`, with the user's identity and settings for git, by files in `folder`, a shell word.

    `places` has, for each root of the view that does not keep its path, where in `folder` it is.
    """

    def moved(text: str) -> str:
        root = max((root for root in places if is_within(text, root)), key=len, default=None)
        return f"{_FOLDER}/{places[root]}{text.removeprefix(root)}" if root else text

    def word(text: str) -> str:
        return folder.join(map(quote, text.split(_FOLDER)))

    workspace = job.view.workspace
    settings = git.settings_for(workspace.path)
    setup = find_setup(settings, Needs(workspace, grants=None))
    files, _, variables = setup.placed(_FOLDER, git_files(workspace.path, settings), moved)
    lines = [f"rm -rf {folder}/{STARTERS}"] if setup.starters else []
    for name, content in files.items():
        path = f"{folder}/{name}"
        if name.startswith(".config/"):  # git looks for it under a home folder, which `folder` need not be
            base = os.path.basename(name)
            path = f"{folder}/.git-{base}"
            named = f"printf '[core]\\n{git.PATTERN_FILES[base]} = \"%s\"\\n' {path}"
            lines.append(f"{named} >>{folder}/.gitconfig")
        text = os.fsdecode(content.replace(b"\0", b""))
        line = f"printf %s {word(text)} >{path}"
        if name.startswith(STARTERS):
            line = f"mkdir -p {folder}/{os.path.dirname(name)} && {line} && chmod +x {path} || exit 126"
        lines.append(line)
    variables |= {name: os.environ[name] for name in GIT_AUTHOR if name in os.environ}
    variables["GIT_CONFIG_GLOBAL"] = f"{_FOLDER}/.gitconfig"
    lines += [f"export {name}={word(value)}" for name, value in variables.items() if _FOLDER in value]
    plain = {name: value for name, value in variables.items() if _FOLDER not in value}
    return "\n".join([*lines, render(job, {**plain, **environment})])


def refuse_network(job: Job, backend: str) -> None:
    if job.proxy or job.script.network:
        raise no_network(backend)


def input_of(job: Job) -> int | None:
    """Not a keyboard: it would arrive as a pipe, which programs such as `rg` then read in place of files."""
    stdin = job.streams.stdin if job.streams else None
    return None if stdin is None or os.isatty(stdin) else stdin


@contextmanager
def _feeding(job: Job, feeder: Sequence[str]) -> Iterator[None]:
    """The shell's own input is the lifeline, which must never wait for a command that does not read."""
    stdin = input_of(job)
    if stdin is None or not feeder:
        if job.streams and job.streams.has_input():
            raise no_input("this backend cannot pass that on")
        yield
        return
    process = start(feeder, job.view.workspace.path, stdin=stdin, cwd=job.folder)
    try:
        yield
        if process.poll() not in (None, 0, -signal.SIGPIPE, 128 + signal.SIGPIPE):
            message = "standard input was cut off on its way to the command; nothing was kept"
            raise Failed(
                "backend_error", message, "run it again.", content=last_words(process.communicate()[1])
            )
    finally:
        end(process, 0)


def converse(
    job: Job, argv: Sequence[str], script: str, watch: Watch | None = None, feeder: Sequence[str] = ()
) -> Outcome:
    """Give `script` to the shell that `argv` starts. The exit code is that program's until `conclude`.

    `feeder` copies its own input to the FIFO that `supervised` was given.
    """
    ours, theirs = socket.socketpair()
    began = time.monotonic()
    with ours, theirs, _feeding(job, feeder):
        with theirs:
            process = start(argv, job.view.workspace.path, stdin=theirs.fileno(), cwd=job.folder)
        assert process.stdout and process.stderr

        def send() -> None:
            with suppress(OSError):
                ours.sendall(os.fsencode(script), NO_SIGPIPE)

        def cut(reason: str = "") -> None:
            with suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        try:
            pipes = process.stdout.fileno(), process.stderr.fileno()
            output = collect(job, pipes, cut, check=watch(process.pid) if watch else lambda: None)
        finally:
            cut()
            sender.join()
            end(process)
    code = stopped_status(output.stopped) if output.stopped else process.returncode
    return dataclasses.replace(output, exit_code=code, usage={"seconds": round(time.monotonic() - began, 3)})


def conclude(outcome: Outcome, status: bytes) -> Outcome | None:
    """With the status that the script wrote. None: it wrote none, so the command never ended properly."""
    own, _, stages = status.partition(b"\n")
    if not own.isdigit() or (code := int(own[:8])) > 255:
        return None
    if stages == _NO_BASH.encode():
        return dataclasses.replace(outcome, exit_code=code, hints=(_NO_BASH_HINT,))
    # Only a hint, since a program may also choose this status.
    hint = f"status {code} is what a file over limits.disk_mb gives"
    hints = (hint,) * (code == _FILE_TOO_LARGE)
    return dataclasses.replace(outcome, exit_code=code, hints=hints, pipelines=failed_in(_as_records(stages)))


def _as_records(written: bytes) -> bytes:
    """Bash's are that already. Otherwise the stages wrote their notes in the order in which they ended."""
    if not written.startswith(b"<"):
        return written
    notes = sorted(tuple(map(int, note)) for note in _NOTE.findall(written))
    pipelines = ([code for _, _, code in group] for _, group in groupby(notes, itemgetter(0)))
    return "".join(f";{' '.join(map(str, codes))};" for codes in pipelines if any(codes)).encode()


def start(argv: Sequence[str], workspace: str, *, stdin: int, cwd: str = "/") -> "subprocess.Popen[bytes]":
    """In a session of its own: it gets no terminal to prompt on, and `kill 0` cannot reach us.

    It runs unconfined, so neither it nor what it starts is taken from the workspace.
    """
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
    cause: str | None = "it is not on PATH, outside the workspace"
    try:
        if program := installed(argv[0], workspace):
            return subprocess.Popen(
                [program, *argv[1:]],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**kept, "PATH": ":".join(trusted_path(workspace))},
                cwd=cwd,
                start_new_session=True,
            )
    except OSError as error:
        cause = error.strerror
    hint = "install it, or choose another backend."
    raise Failed("sandbox_unavailable", f"cannot start {argv[0]}: {cause}", hint)


def end(process: "subprocess.Popen[bytes]", patience: float = 3) -> None:
    for pipe in (process.stdin, process.stdout, process.stderr):
        if pipe:
            with suppress(OSError):
                pipe.close()
    try:
        process.wait(patience)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, 9)
        process.wait()


def last_words(stderr: bytes) -> str:
    """The end of what a program said, fit for an error message."""
    lines = stderr[-600:].decode(errors="replace").strip().splitlines()
    return visible(" ".join(lines[-3:])) or "it gave no reason"


def attempt(argv: Sequence[str], workspace: str) -> str | None:
    """Run a short command with no input. Why it failed, or None."""
    process = start(argv, workspace, stdin=subprocess.DEVNULL)
    try:
        _, stderr = process.communicate(timeout=60)
    except subprocess.TimeoutExpired:
        return f"{argv[0]} did not answer for a minute"
    finally:
        end(process)
    return f"{argv[0]} failed: {last_words(stderr)}" if process.returncode else None
