"""A command after checking: exactly what will run."""

from typing import Literal

from msgspec import Struct

Mode = Literal["read", "write", "append", "dup", "text", "statuses"]


class Redirect(Struct, frozen=True):
    """Applied in order. `target` is /dev/null or relative to the workspace; for `dup`, "1" or "2"; for
    `text`, a here-document's content. `statuses` gives descriptor 3 to a shell that reports its pipelines,
    and the command's input as 4, since its start-up file comes on 0."""

    fd: int
    mode: Mode
    target: str

    @property
    def is_file(self) -> bool:
        return self.mode not in ("dup", "text", "statuses")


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
    shell: bool = False  # the last stage is `bash -c`, and what that starts is yet to be judged
    asked: tuple[tuple[str, ...], ...] = ()  # an "always" for each of these answers for the whole command

    @property
    def privileged(self) -> bool:
        return self.network or self.unsandboxed or any(stage.secrets for stage in self.stages)

    @property
    def stages(self) -> list[Stage]:
        return [stage for pipeline in self.pipelines for stage in pipeline.stages]
