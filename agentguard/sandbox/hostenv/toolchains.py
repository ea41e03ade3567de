"""Which of the host's paths a command may read: system folders and toolchains, and no credentials.

Only the operator's word counts: the policy, the environment, the trusted PATH. What is taken from the
workspace, such as which Python a venv uses, must prove to be what it is said to be.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from agentguard.base.state_home import state_home
from agentguard.base.storage import is_within
from agentguard.core.files import Trail, trace
from agentguard.sandbox.hostenv.settings import read as read_file
from agentguard.sandbox.hostenv.tools import CACHES, TOOLS, locate, matching, names_in

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store"),
    *("/sys/devices/system/cpu", "/sys/kernel/mm/transparent_hugepage"),
)
_CONFIGURATION = ("/etc", "/usr/etc", "/usr/local/etc")
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")

# What belongs to the programs in PREFIX/bin. `share` and `etc` do not: ~/.local/share holds keyrings.
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
# A prefix that has one of these is a toolchain and nothing else: conda, Go, Homebrew, a JDK, Maven.
_MARKERS = ("conda-meta", "pkg/tool", "Cellar", "lib/jvm.cfg", "bin/m2.conf")
_CREDENTIALS = ".condarc condarc condarc.d etc/npmrc pip.conf etc/gemrc gradle.properties"
# Maven ships this file, with examples in comments, and does not start if it cannot read it.
_MAVEN_SETTINGS = "conf/settings.xml apache-maven*/conf/settings.xml"
_MAVEN_LOGIN = re.compile(rb"<(password|passphrase|httpHeaders)|://[^/\s<]*@")
PREFIXES = ("JAVA_HOME", "GOROOT")  # variables that name a toolchain which need not be on PATH
_OWN_FOLDER = (stat.S_IFDIR, stat.S_IFDIR | stat.S_ISGID)  # a sticky one is everybody's
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")


class Grants(NamedTuple):
    """Real paths."""

    read: list[str]
    links: dict[str, str]  # the links on the way to them, which lie in none of them
    secret: list[str]  # within `read`, and not to be seen
    listed: tuple[str, ...] = ()  # folders of which some files are in `read`, and whose names may be seen


def _avoiding(trail: Trail, closed: list[str]) -> str | None:
    """The real path, if it exists and neither it nor a link on the way lies in `closed`."""
    if trail.real and trail.exists and not any(_inside(step, closed) for step in (trail.real, *trail.links)):
        return trail.real
    return None


def find_grants(
    workspace: str,
    path: Iterable[str],
    pythons: Iterable[str],
    extra: Iterable[str],
    variables: Mapping[str, str] = os.environ,
) -> Grants:
    """`path` is the trusted PATH, `pythons` the interpreters of venvs, `extra` further paths."""
    found = _Found(workspace)
    for name in _SYSTEM:
        found.add(name)
    for name in extra:
        found.add(os.path.join(workspace, os.path.expanduser(name)))
    for tool in TOOLS.values():
        folder = locate(tool.places, variables)
        for part in matching(folder, tool.read):
            found.add_toolchain(part)
        for prefix in matching(folder, tool.installs):
            found.add_install(prefix)
    for name in PREFIXES:
        if prefix := locate(f"${name}"):
            found.add_programs(f"{prefix}/bin")
    for folder in path:
        found.add_programs(folder)
    for python in pythons:
        found.add_python(python)
    read = _topmost(found.paths)
    secret = [state_home(), *found.credentials]
    if os.geteuid() == 0:
        # The command keeps the user's ID, and root owns these: it would need no capability to read them.
        secret += [name for folder in _CONFIGURATION for name in _not_public(folder)]
    return Grants(
        read,
        {link: to for link, to in found.links.items() if not _inside(link, [*read, workspace])},
        _topmost(name for name in secret if _inside(name, read) and os.path.exists(name)),
    )


def find_caches(workspace: str, grants: Grants, variables: Mapping[str, str]) -> dict[str, str]:
    """The real paths of those that an overlay can lie on. It would uncover whatever is withheld beneath."""
    closed = [workspace, state_home()]
    withheld = [*closed, *grants.secret, os.path.realpath(os.path.expanduser("~"))]
    found = {}
    for name, cache in CACHES.items():
        real, exists, _, links = trace(locate(cache.places, variables) or workspace)
        if not real or any(_inside(step, closed) for step in (real, *links)):
            continue
        if exists:
            status = os.stat(real)
            # An overlay cannot change another user's files.
            fits = status.st_uid == os.geteuid() and status.st_mode & ~0o777 in _OWN_FOLDER
        else:
            fits = bool(cache.linked) or not _inside(real, grants.read)  # where its mount point can be made
        if fits and not any(is_within(path, real) for path in withheld):
            found[name] = real
    return found


def without(paths: Iterable[str], excluded: list[str]) -> Iterator[str]:
    """The same but for `excluded`, for Landlock, which can only grant: a folder gives way to its contents."""
    for path in paths:
        if _inside(path, excluded):
            continue
        if beneath := [other for other in excluded if is_within(other, path)]:
            yield from without([os.path.join(path, name) for name in names_in(path)], beneath)
        else:
            yield path


class _Found:
    def __init__(self, workspace: str) -> None:
        self.paths: set[str] = set()
        self.links: dict[str, str] = {}
        self.credentials: list[str] = []
        self._workspace = workspace
        self._closed = [workspace, state_home()]
        self._home = os.path.realpath(os.path.expanduser("~"))

    def _trusted(self, path: str) -> str | None:
        """Its real path, unless the workspace had a say in where that is."""
        trail = trace(path)
        if real := _avoiding(trail, self._closed):
            self.links |= trail.links
        return real

    def add(self, path: str) -> None:
        if real := self._trusted(path):
            self.paths.add(real)

    def add_toolchain(self, path: str) -> None:
        """A stray PATH entry or variable must not open the home folder, or the host's /tmp."""
        real = self._trusted(path)
        if real and not is_within(self._home, real) and not os.stat(real).st_mode & stat.S_ISVTX:
            self.paths.add(real)

    def add_programs(self, folder: str) -> None:
        real = self._trusted(folder)
        if real is None or real in _SYSTEM_PROGRAMS:
            return
        self.add_toolchain(real)
        self._add_prefix(real)
        with suppress(OSError), os.scandir(real) as items:
            for link in [item.path for item in items if item.is_symlink()]:  # as pipx and `uv tool` make
                program = self._trusted(link)
                if program and os.path.isfile(program) and os.access(program, os.X_OK):
                    self.paths.add(program)
                    self._add_prefix(os.path.dirname(program))
                    above, packages, _ = program.partition("/node_modules/")
                    if packages:
                        self.add_toolchain(above + packages)

    def add_install(self, prefix: str) -> None:
        """One version of a version manager's. It may be a link to an installation elsewhere."""
        self._withhold(prefix)
        if os.path.islink(prefix) and not _inside(os.path.realpath(prefix), self.paths):
            self.add_programs(f"{prefix}/bin")
        elif os.path.exists(f"{prefix}/pyvenv.cfg"):
            self.add_python(f"{prefix}/bin/python")

    def _withhold(self, prefix: str) -> None:
        found = matching(prefix, _CREDENTIALS)
        for settings in matching(prefix, _MAVEN_SETTINGS):
            if _MAVEN_LOGIN.search(re.sub(rb"(?s)<!--.*?-->", b"", read_file(settings))):
                found.append(settings)
        self.credentials += map(os.path.realpath, found)

    def _add_prefix(self, folder: str) -> None:
        prefix, name = os.path.split(folder)
        if name != "bin" or is_within(self._home, prefix) or f"{prefix}/lib" in self.paths:
            return
        whole = any(os.path.exists(f"{prefix}/{marker}") for marker in _MARKERS)
        for part in ("",) if whole else _PARTS:
            self.add_toolchain(os.path.join(prefix, part))
        self._withhold(prefix)
        if os.path.exists(f"{prefix}/pyvenv.cfg"):
            self.add_python(f"{folder}/python")

    def add_python(self, python: str) -> None:
        real, exists, _, links = trace(python)
        if not (real and exists) or is_within(real, self._workspace):  # `venv --copies`
            real, exists, _, links = trace(_base_of(python))
        if not (real and exists) or not _is_python(real) or _inside(real, self._closed):
            return
        # The links are made again in the sandbox, so none may be a command's, or a process's own.
        if any(_inside(link, (state_home(), "/proc")) for link in links):
            return
        self.links |= links
        prefix = os.path.dirname(os.path.dirname(real))
        for part in ("bin", "lib", "lib64", "include"):
            # A cloned repository can look like an installation, with a link to anywhere for a part.
            if is_within(os.path.realpath(f"{prefix}/{part}"), prefix):
                self.add_toolchain(f"{prefix}/{part}")


def _base_of(python: str) -> str:
    settings = os.path.join(os.path.dirname(os.path.dirname(python)), "pyvenv.cfg")
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(settings).st_mode):
            with open(settings, "rb") as file:
                if home := re.search(rb"(?m)^home *= *(/[^\0\r\n]*)", file.read(8192)):
                    return os.fsdecode(home[1].strip()) + "/python3"
    return python


def _is_python(program: str) -> bool:
    folder, name = os.path.split(program)
    prefix, last = os.path.split(folder)
    if last != "bin" or not _PYTHON.fullmatch(name) or not os.path.isfile(program):
        return False
    libraries = filter(_PYTHON.fullmatch, names_in(f"{prefix}/lib"))
    return any(os.path.isfile(f"{prefix}/lib/{library}/os.py") for library in libraries)


def _not_public(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as items:
        for item in items:
            if item.is_symlink():
                continue
            with suppress(FileNotFoundError):
                needed = stat.S_IROTH | stat.S_IXOTH if item.is_dir() else stat.S_IROTH
                if item.stat().st_mode & needed != needed:
                    yield item.path
                elif item.is_dir():
                    yield from _not_public(item.path)


def _inside(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def _topmost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths):
        if not _inside(path, kept):
            kept.append(path)
    return kept
