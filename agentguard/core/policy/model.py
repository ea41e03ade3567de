"""The merged policy. Field names are the TOML keys."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Verdict = Literal["allow", "ask", "deny"]
Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]
Port = Annotated[int, Meta(gt=0, lt=65536)]
Count = Annotated[int, Meta(ge=0)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Approvals(Table, frozen=True):
    read: Verdict = "allow"
    command: Verdict = "allow"
    write: Literal["allow", "plan", "ask", "deny"] = "plan"
    network: Verdict = "ask"
    unsandboxed: Verdict = "deny"
    shell: Verdict = "deny"
    unlisted: Verdict = "deny"


class Paths(Table, frozen=True):
    hidden: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    scratch: tuple[str, ...] = ()
    untrusted: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()  # host folders, not patterns; a relative one starts at the workspace


class Effects(Table, frozen=True):
    """Judges what a command did as well as what an edit asks for. The caps count over a whole plan."""

    auto_apply: tuple[str, ...] = ()
    always_review: tuple[str, ...] = ()
    max_files_deleted: Count = 100_000
    max_bytes_written: Count = 4 << 30


class Limits(Table, frozen=True):
    """For one command."""

    timeout_seconds: Seconds = 120.0
    max_timeout_seconds: Seconds = 3600.0
    memory_mb: Positive = 8192
    processes: Positive = 1024
    output_bytes: Positive = 64 << 20  # a command that prints more is stopped
    shown_bytes: Positive = 64 << 10  # of each stream, the start and the end that the result keeps
    disk_mb: Positive = 8192
    jobs: Count = 8  # running at once, for a plan
    job_seconds: Seconds = 14_400.0


class Undo(Table, frozen=True):
    keep: Positive = 100


class Network(Table, frozen=True):
    allow: tuple[str, ...] = ()
    host_ports: Annotated[tuple[Port, ...], Meta(max_length=20)] = ()
    model_tools: bool = False  # a wrapped client may use its provider's search and fetch


class Ssh(Table, frozen=True):
    host: str = ""  # [user@]host, or an alias from the ssh configuration
    port: Positive | None = None
    identity_file: str = ""
    known_hosts: str = ""
    folder: str = ""  # on the remote host


SERVICES = ("modal", "daytona")  # naming one of these backends is enough to send the project away


class Sandbox(Table, frozen=True):
    backend: str = "auto"
    read: tuple[str, ...] = ()  # more host paths that commands may read
    env: tuple[str, ...] = ()  # more host variables that commands get
    host_loopback: bool = False  # landlock has no private loopback; this opens the host's network stack
    keep_tmp: bool = False  # from command to command in a plan
    image: str = ""
    engine_args: tuple[str, ...] = ()
    run_args: tuple[str, ...] = ()
    ssh: Ssh = Ssh()


class Tools(Table, frozen=True):
    toolsets: tuple[str, ...] = ("files", "commands", "plan", "custom")  # categories that are exposed
    modules: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    approvals: dict[str, Verdict] = {}  # by a custom tool's name


class Examples(Table, frozen=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Rule(Table, frozen=True):
    """A program or one of its subcommands."""

    decision: Verdict = "allow"
    reason: str = ""
    any_args: bool = False
    other_args: bool = False  # words that the rule does not describe pass too, as a command that may write
    flags: tuple[str, ...] = ()
    args: tuple[str, ...] | None = None
    subcommands: dict[str, "Rule"] = {}
    env: tuple[str, ...] = ()
    local: bool = False
    read_only: bool = False
    wrapper: bool = False  # a shell may start it even if it is denied, and what it starts is judged too
    network: bool = False
    offline: str = ""  # with arguments that this pattern is found in, it runs with no network and no secret
    unsandboxed: bool = False
    mirror: bool = False
    secrets: tuple[str, ...] = ()
    examples: Examples = Examples()
    # Filled in by the merge; no file may set these.
    source: str = ""  # the last file that spoke of it, or the one whose denial stands
    lifts: str = ""  # the preset whose denial that overrode

    @property
    def grants(self) -> set[str]:
        """What a command gets by this rule that others lack."""
        traits = {"network access": self.network, "no sandbox": self.unsandboxed}
        return {name for name, has in traits.items() if has} | {f"the secret {name}" for name in self.secrets}


class Source(Table, frozen=True):
    """One policy file. Rules stay text until their program is used, which keeps a cold start short."""

    name: str  # an absolute path, or policies/NAME.toml for a preset
    text: str


class Layer(Table, frozen=True):
    """The path rules of a policy that holds beside the chosen one."""

    title: str  # how a refusal names it
    prefixes: tuple[str, ...]  # the workspace's path from each folder at which the patterns start
    has_base: bool  # so it also hides what holds credentials by convention
    hidden: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    untrusted: tuple[str, ...] = ()
    always_review: tuple[str, ...] = ()


class Machine(Table, frozen=True):
    source: str
    policy: "Policy"
    has_base: bool
    keys: frozenset[str]  # those that it binds, such as limits.memory_mb
    overruled: tuple[str, ...] = ()  # of those, where the chosen policy allowed more

    @property
    def title(self) -> str:
        return f"the machine's policy ({self.source})"


class Policy(Table, frozen=True):
    approvals: Approvals = Approvals()
    paths: Paths = Paths()
    effects: Effects = Effects()
    limits: Limits = Limits()
    undo: Undo = Undo()
    network: Network = Network()
    sandbox: Sandbox = Sandbox()
    tools: Tools = Tools()
    commands: dict[str, tuple[Source, ...]] = {}  # by program; `rules.rule_for` merges them
    # Filled in by the loader; no file may set these.
    hash: str = ""
    files: tuple[str, ...] = ()  # absolute paths of its files and its layers', presets apart
    layers: tuple[Layer, ...] = ()
    machine: Machine | None = None
