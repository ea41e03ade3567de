"""Load custom tools from the modules and folders that the policy names.

This code runs in the host process, and an agent edits the workspace. So the only workspace code that
loads is what the policy names, it is read from source (bytecode is never reviewed), and all of it is
reported back to be protected.
"""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

from agentguard.base.storage import is_within
from agentguard.core.policy.model import Policy
from agentguard.errors import Invalid
from agentguard.tools.registry import ToolRegistry
from agentguard.tools.tool import Tool

_LOADING = threading.RLock()
_NUMBERS = itertools.count()


def discover(policy: Policy, workspace: str, known: Iterable[Tool] = ()) -> tuple[list[Tool], list[str]]:
    """The `known` tools with those found, and the absolute paths that these came from."""
    tools = ToolRegistry(known)
    sources: list[str] = []
    for key, load in (("folders", _load_folder), ("modules", _load_module)):
        for name in getattr(policy.tools, key):
            try:
                with _fenced(workspace, sources):
                    modules = load(name, workspace, sources)
                for value in [value for module in modules for value in vars(module).values()]:
                    if isinstance(value, Tool) and not value.builtin and tools.get(value.name) is not value:
                        tools.register(value)
            except (Exception, SystemExit) as error:
                message = f'[tools] {key}: "{name}" did not load: {type(error).__name__}: {error}'
                hint = "fix that code, or take it out of the policy."
                raise Invalid("invalid_policy", message, hint) from None
    return tools.list(), list(dict.fromkeys(sources))


def _load_folder(name: str, workspace: str, sources: list[str]) -> list[ModuleType]:
    folder = os.path.join(workspace, os.path.expanduser(name))
    files = sorted(file for file in os.listdir(folder) if file.endswith(".py"))
    _note(sources, folder)
    # A package of its own, so that its files can share code through relative imports.
    spec = ModuleSpec(f"_agentguard_tools_{next(_NUMBERS)}", None, is_package=True)
    spec.submodule_search_locations = [folder]
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path_importer_cache[folder] = importlib.machinery.FileFinder(folder, (_SourceOnly, [".py"]))
    for file in files:
        _note(sources, os.path.join(folder, file))
    return [importlib.import_module(f"{spec.name}.{file[:-3]}") for file in files if file[0] not in "_."]


def _load_module(name: str, workspace: str, sources: list[str]) -> list[ModuleType]:
    """An installed module comes first: a new file in the workspace must not be able to replace it."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("that is not a module's dotted name")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        file = os.path.join(workspace, *name.split(".")) + ".py"
        if not f"{name}.".startswith(f"{error.name}.") or not os.path.isfile(file):
            raise
        _note(sources, file)
        # The file alone: the packages above it are workspace code that the policy did not name.
        alias = f"_agentguard_tools_{next(_NUMBERS)}"
        loader = _SourceOnly(alias, file)
        module = sys.modules[alias] = importlib.util.module_from_spec(ModuleSpec(alias, loader, origin=file))
        module.__file__ = file
        loader.exec_module(module)
    else:
        for path in getattr(module, "__path__", None) or filter(None, [getattr(module, "__file__", None)]):
            _note(sources, path)
    return [module]


def _note(sources: list[str], path: str) -> None:
    """A link and what it leads to both decide what runs."""
    paths = dict.fromkeys((os.path.abspath(path), os.path.realpath(path)))
    sources += [path for path in paths if not any(is_within(path, source) for source in sources)]


class _SourceOnly(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Fence:
    """An import hook that refuses workspace code outside `sources`."""

    def __init__(self, workspace: str, sources: list[str]) -> None:
        self.workspace = os.path.realpath(workspace)
        self.sources = sources
        self.thread = threading.get_ident()
        # The running interpreter may live in the workspace's venv. Its libraries already run as the host.
        own = (sys.prefix, sys.base_prefix, os.path.dirname(os.path.dirname(__file__)))
        self.own = [path for path in map(os.path.realpath, own) if not is_within(self.workspace, path)]

    def bars(self, path: str) -> bool:
        real = os.path.realpath(path)
        named = any(is_within(real, folder) for folder in self.own + self.sources)
        return is_within(real, self.workspace) and not named

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if threading.get_ident() != self.thread:
            return None
        for finder in sys.meta_path:
            if not isinstance(finder, _Fence) and (spec := finder.find_spec(name, path, target)):
                if spec.has_location and spec.origin and self.bars(spec.origin):
                    message = f"{spec.origin} is workspace code that the policy does not name"
                    raise ModuleNotFoundError(message, name=name)
                return spec
        return None


@contextlib.contextmanager
def _fenced(workspace: str, sources: list[str]) -> Iterator[None]:
    fence = _Fence(workspace, sources)
    with _LOADING:
        path, no_bytecode = sys.path, sys.dont_write_bytecode
        sys.path = [entry for entry in path if not fence.bars(entry)]
        sys.dont_write_bytecode = True
        sys.meta_path.insert(0, fence)
        try:
            yield
        finally:
            sys.meta_path.remove(fence)
            sys.path, sys.dont_write_bytecode = path, no_bytecode
