"""Make a client's settings for one run on the host, from its `launch.toml`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import msgspec

from agentguard.base.display import visible_line
from agentguard.errors import Failed
from agentguard.integrations.clients import KnownClient
from agentguard.integrations.clients.settings import ClientSettings

LISTED, SOCKET, SKILLS = "listed", "socket", "skills.json"  # in the folder of settings
_LISTING_SECONDS = 60
_LONGEST_PLACE = 60  # with the rest, it has to fit in the address of a socket


class _Models(TypedDict):
    models: list[dict[str, Any]]


class _ListedServer(TypedDict):
    name: str


def place_for_settings(project: str) -> str:
    """Its name goes as it is into JSON, TOML, a shell's line and lists that are split at commas."""
    usual = Path(tempfile.gettempdir()).resolve()
    is_plain = re.fullmatch(r"[\w./+-]+", str(usual), re.ASCII) and len(str(usual)) <= _LONGEST_PLACE
    return str(usual) if is_plain and not usual.is_relative_to(project) else "/tmp"


def _server_script(folder: Path) -> str:
    """With none of the variables that the client adds, which could make Python load other code."""
    needed = [f"{name}={os.environ[name]}" for name in ["LD_LIBRARY_PATH"] if name in os.environ]
    python = [sys.executable, "-I", "-S", str(Path(__file__).with_name("hand_over.py"))]
    return shlex.join(["exec", "/usr/bin/env", "-i", *needed, *python, str(folder / SOCKET)]) + "\n"


def settings_for(client: KnownClient, folder: Path, workspace: str) -> ClientSettings:
    """All that can be known without starting the client."""
    values = {"folder": folder, "server": folder / "server.sh", "listed": folder / LISTED}
    quoted = {"workspace": json.dumps(workspace)[1:-1]}
    filled = client.launch.filled({name: str(path) for name, path in values.items()} | quoted)
    environment = {name: _over_the_users(name, value) for name, value in filled.environment.items()}
    if client.launch.home_variable:
        environment[client.launch.home_variable] = str(folder / "home")
    return ClientSettings(filled.arguments, environment, filled.files | {"server.sh": _server_script(folder)})


def _over_the_users(variable: str, value: str) -> str:
    """A variable that holds a whole configuration keeps the user's other keys."""
    with suppress(ValueError, TypeError):
        return json.dumps({**json.loads(os.environ.get(variable, "")), **json.loads(value)})
    return value


def with_listings(
    client: KnownClient, program: str, enter: Callable[[], None], settings: ClientSettings
) -> ClientSettings:
    """Adds what depends on the models, MCP servers and features that the client knows of."""
    arguments, files = list(settings.arguments), dict(settings.files)
    if catalog := client.launch.catalog:
        listed = _listing(client, [program, *catalog.listing], enter, _Models)
        listed["models"] = [model | json.loads(catalog.changes) for model in listed["models"]]
        files[catalog.file] = json.dumps(listed)
    if others := client.launch.other_servers:
        for server in _listing(client, [program, *others.listing], enter, list[_ListedServer]):
            if not re.fullmatch(r"[^.=\s]+", name := server["name"]):
                message = f"{client.title}'s MCP server {visible_line(name)} cannot be turned off by its name"
                raise Failed("io_error", message, "rename it with letters, digits, - and _.")
            # First, so that a server of our own name is replaced and not turned off.
            arguments[:0] = ClientSettings(others.arguments).filled({"name": name}).arguments
    if features := client.launch.features:
        known = re.findall(r"^\S+", _listing(client, [program, *features.listing], enter, str), re.M)
        for name in filter(known.__contains__, features.names):
            arguments += ClientSettings(features.arguments).filled({"name": name}).arguments
    return ClientSettings(arguments, settings.environment, files)


def _listing(client: KnownClient, argv: list[str], enter: Callable[[], None], shape: object) -> Any:
    try:
        done = subprocess.run(
            argv, preexec_fn=enter, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LISTING_SECONDS
        )
        if shape is str and not done.returncode:
            return done.stdout.decode(errors="replace")
        with suppress(msgspec.DecodeError):
            msgspec.json.decode(done.stdout, type=shape)
            return json.loads(done.stdout)
        cause = visible_line(done.stderr.decode(errors="replace").strip()[-500:]) or "it printed no such list"
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_LISTING_SECONDS} s"
    command = " ".join([client.program, *argv[1:]])
    hint = f"without it, {client.title}'s own tools would stay on. Run it to see why, or update the client."
    raise Failed("io_error", f"`{command}` failed: {cause}", hint)


@contextmanager
def linked_home(client: KnownClient, folder: Path) -> Iterator[None]:
    """Fill the home that stands in with links to the user's, around the files that are already there.

    What the client adds beside the links, such as a first login, is moved to the user's home at the end.
    """
    variable, stand_in = client.launch.home_variable, folder / "home"
    if not variable:
        yield
        return
    home = Path(os.environ.get(variable) or Path.home()).absolute()
    ours = {stand_in, *stand_in.rglob("*")}
    pairs = [(path, home / path.relative_to(stand_in)) for path in ours if path.is_dir()]
    for shared, real in pairs:
        for entry in real.iterdir() if real.is_dir() else ():
            if shared / entry.name not in ours:
                (shared / entry.name).symlink_to(entry)
    try:
        yield
    finally:
        for shared, real in pairs:
            for entry in set(shared.glob("*")) - ours:
                if not entry.is_symlink():
                    _keep(entry, real / entry.name)


def _keep(entry: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if entry.is_dir():  # another run may have made it meanwhile
        shutil.copytree(entry, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.move(entry, target)
