"""Where a client keeps a person's own set-up, and how to read it: what its `setup.toml` holds.

A file is named by its path in the private home, which is also its usual one in the person's. A key is named
by its path with dots, in which `*` stands for any name or list item, and `@project` for the workspace or a
folder above it.
"""

import msgspec

from agentguard.integrations.clients.settings import ClientSettings

Patterns = tuple[str, ...]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class HooksSwitch(_Table, frozen=True):
    """Ours stay on by a setting that outranks this one. The person's are then left out instead."""

    key: str
    off: bool
    projects: tuple[str, ...] = ()  # the files in which a project can set it
    flags: tuple[str, ...] = ()  # these turn ours off after all


class Document(_Table, frozen=True):
    """A file of settings, in JSON or TOML. It is written anew, with what can work inside and is no secret."""

    file: str
    only: Patterns = ()  # if given, no other key comes
    replaced: Patterns = ()  # the relay or the sandbox does their work
    withheld: Patterns = ()  # these can hold a credential in any form
    variables: Patterns = ()  # tables of them
    hooks: Patterns = ()  # each comes whole or not at all, with its script
    servers: Patterns = ()  # likewise; of MCP
    paths: Patterns = ()  # each names a file, which comes too
    prose: Patterns = ()  # text for the model, in which `token:` is only a word


class Option(_Table, frozen=True):
    """By which the person names more settings, in the form of the first document."""

    flags: tuple[str, ...]
    file: str  # where ours are, with which they are merged; or with `$value`, the file that the client reads


class Setup(_Table, frozen=True):
    # By variable: where, beneath its value, each of these paths is instead.
    moved: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)
    instructions: tuple[str, ...] = ()  # these come with the files that they import
    copied: tuple[str, ...] = ()
    published: tuple[str, ...] = ()  # likewise, but what looks like a credential there is not the person's
    # Likewise, each from another path, which can hold `$dashed_project`.
    elsewhere: dict[str, str] = msgspec.field(default_factory=dict)
    unread: tuple[str, ...] = ()  # settings that do not come
    private: tuple[str, ...] = ()  # logins and histories, to which no link may lead
    documents: tuple[Document, ...] = ()  # the first can name a gateway
    environment: str = ""  # its key whose variables outrank the person's own
    plain_variables: Patterns = ()  # for these, any value but a credential comes
    option: Option | None = None
    hooks_switch: HooksSwitch | None = None
    defaults: ClientSettings = ClientSettings()  # beneath the person's. `$workspace` is escaped for JSON
