"""A command after checking: exactly what will run, with nothing left for a shell to interpret."""

from typing import Literal

from msgspec import Struct

Mode = Literal["read", "write", "append", "dup"]


class Redirect(Struct, frozen=True):
    """Applied in order. `target` is /dev/null or relative to the workspace; for `dup`, "1" or "2"."""

    fd: int
    mode: Mode
    target: str


class Stage(Struct, frozen=True):
    """One process. Empty `argv` is a `cd`: it runs nothing and succeeds, and later stages have its `cwd`."""

    argv: tuple[str, ...]
    program: str | None = None  # absolute path on this host; None when it is not installed here
    cwd: str = ""  # relative to the workspace
    env: tuple[tuple[str, str], ...] = ()
    redirects: tuple[Redirect, ...] = ()
    secrets: tuple[str, ...] = ()  # host variables that this stage's rule hands to it


class Pipeline(Struct, frozen=True):
    """`after` is how it is joined to the one before."""

    stages: tuple[Stage, ...]
    after: Literal[";", "&&", "||"] = ";"


class Script(Struct, frozen=True):
    pipelines: tuple[Pipeline, ...]
    text: str  # the same in shell quoting, for people
    verdict: Literal["allow", "ask"] = "allow"  # of the rules alone; [approvals] comes on top
    read_only: bool = False
    network: bool = False
    unsandboxed: bool = False
    mirror: bool = False
    rules: tuple[str, ...] = ()  # the deciding rules, each with its file

    @property
    def stages(self) -> list[Stage]:
        return [stage for pipeline in self.pipelines for stage in pipeline.stages]
