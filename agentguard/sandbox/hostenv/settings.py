"""The user's settings for their tools, written anew for the private home with no credential in them."""

import os
import re
from contextlib import suppress
from typing import Any

from agentguard.base.storage import is_within
from agentguard.core.files import trace
from agentguard.sandbox.hostenv.tools import CARGO, locate, matching

_MAX_FILE_BYTES = 1 << 20
_CREDENTIAL = re.compile(rb"token|password|secret|credential|://[^/\s]*@", re.IGNORECASE)
# Copied whole, unless one seems to hold a credential. Cargo's says which mirror the crates came from.
_COPIED = {
    ".cargo/config.toml": " ".join(f"{place}/config.toml" for place in CARGO.split()),
    ".asdfrc": "$ASDF_CONFIG_FILE ~/.asdfrc",
    ".tool-versions": "~/.tool-versions",
    ".m2/toolchains.xml": "~/.m2/toolchains.xml",
}
# Each for a user who has the folder.
_WRITTEN = (
    (
        "~/.m2",
        ".mavenrc",  # Java takes the home folder from the list of users, and knows no TMPDIR
        b'case $HOME$TMPDIR in *" "*) ;; *)\n'
        b'MAVEN_OPTS="-Duser.home=$HOME -Djava.io.tmpdir=$TMPDIR $MAVEN_OPTS" ;; esac\n'
        b'[ -n "$HTTPS_PROXY" ] || set -- --offline "$@"\n',
    ),
    (
        "$GRADLE_USER_HOME ~/.gradle",
        ".gradle/init.d/offline.gradle",
        b"startParameter.offline |= !System.getenv('HTTPS_PROXY')\n",
    ),
    # Left to itself, pnpm would make a store in the workspace, the only place from which it can link.
    ("~", ".config/pnpm/rc", b"store-dir=${pnpm_config_store_dir}\n"),
)
# Version managers look for these in every folder above the project too.
_PINS = (
    *(".tool-versions", ".python-version", ".node-version", ".nvmrc", ".ruby-version", ".java-version"),
    *("rust-toolchain", "rust-toolchain.toml"),
)
# In one folder, a later one wins.
_MISE_FILES = (
    *(".config/mise/config.toml", ".config/mise.toml", ".mise/config.toml", "mise/config.toml"),
    *("mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
)
_MISE_SETTINGS = (
    *("idiomatic_version_file_enable_tools", "legacy_version_file", "disable_tools", "enable_tools"),
    *("experimental", "lockfile"),
)


class UserSettings:
    """Reads them all. Afterwards `sources` has each file whose change would alter the result.

    `files` are for the private home.
    """

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self.sources: list[str] = []
        self.files = {name: text for places, name, text in _WRITTEN if os.path.isdir(locate(places))}
        self.variables: dict[str, str] = {}
        self.places: dict[str, str] = {}  # folders that a file names, and that `locate` takes for variables
        self.pins: dict[str, bytes] = {}  # for the folder above the workspace
        self.pin_files: list[str] = []  # where those came from
        for name, places in _COPIED.items():
            if (content := self._read(locate(places))) and not _CREDENTIAL.search(content):
                self.files[name] = content
        self._pins()
        self._go()
        self._maven()
        self._mise()

    def _read(self, path: str) -> bytes:
        if not os.path.isfile(path) or not is_beyond(path, self._workspace):
            return b""
        self.sources.append(path)
        return read(path)

    def _above(self) -> list[str]:
        """Farthest first."""
        steps = self._workspace.split("/")
        return ["/".join(steps[:end]) for end in range(1, len(steps))]

    def _pins(self) -> None:
        for folder in self._above():
            for name in _PINS:
                # A link, as a repository around the workspace could hold, might lead to any file.
                if not os.path.islink(path := f"{folder}/{name}") and (content := self._read(path)):
                    self.pin_files.append(path)
                    if name == ".tool-versions":  # which is inherited tool by tool
                        lines = _tool_versions(self.pins.get(name, b"")) | _tool_versions(content)
                        content = "".join(f"{' '.join([tool, *lines[tool]])}\n" for tool in lines).encode()
                    self.pins[name] = content

    def _go(self) -> None:
        written = os.fsdecode(self._read(locate("$GOENV $XDG_CONFIG_HOME/go/env")))
        self.places |= dict(re.findall(r"(?m)^(GOPATH|GOMODCACHE)=(.*)", written))
        if lines := re.findall(r"(?m)^(?:CGO_ENABLED|GOEXPERIMENT|GOPRIVATE|GOTOOLCHAIN)=.*\n", written):
            self.files[".config/go/env"] = os.fsencode("".join(lines))

    def _maven(self) -> None:
        """Maven uses a downloaded file only while it knows the ID of the source that it came from."""
        if not (content := self._read(locate("~/.m2/settings.xml"))):
            return
        from xml.etree import ElementTree

        try:
            settings = ElementTree.fromstring(content)
        except (ElementTree.ParseError, ValueError, LookupError):
            return
        if folder := settings.findtext("{*}localRepository", "").strip():
            self.places["localRepository"] = re.sub(r"^\$\{(user\.home|env\.HOME)\}", "~", folder)
        kinds = ("mirror", "repository", "pluginRepository")
        sources = [each for kind in kinds for each in settings.findall(f".//{{*}}{kind}/{{*}}id")]
        ids = {(each.text or "").strip() for each in sources} - {"central"}
        # An address can hold a token, and is of no use with no network.
        entry = "<id>{}</id><url>https://withheld.invalid/</url>"
        entries = [entry.format(name) for name in sorted(ids) if re.fullmatch(r"[\w.-]+", name)]
        plain = "".join(f"<repository>{entry}</repository>" for entry in entries)
        plugins = "".join(f"<pluginRepository>{entry}</pluginRepository>" for entry in entries)
        self.files[".m2/settings.xml"] = (
            f"<settings><profiles><profile><id>agentguard</id><repositories>{plain}</repositories>"
            f"<pluginRepositories>{plugins}</pluginRepositories></profile></profiles>"
            "<activeProfiles><activeProfile>agentguard</activeProfile></activeProfiles></settings>\n"
        ).encode()

    def _mise(self) -> None:
        """One file with the versions that hold above the workspace. `[env]` holds secrets, and stays out."""
        if not os.path.isdir(locate("$MISE_DATA_DIR $XDG_DATA_HOME/mise")):
            return
        own = locate("$MISE_CONFIG_DIR $XDG_CONFIG_HOME/mise")
        paths = matching(own, "conf.d/*.toml")
        paths += [locate("~/.tool-versions"), locate("$MISE_GLOBAL_CONFIG_FILE") or f"{own}/config.toml"]
        users = list(map(self._mise_file, paths))
        above = [f"{up}/{name}" for up in self._above() for name in (".tool-versions", *_MISE_FILES)]
        tools: dict[str, list[str]] = {}
        for config in [*users, *map(self._mise_file, above)]:
            tools |= {name: _versions(value) for name, value in _table(config, "tools").items()}
        settings = {key: value for config in users for key, value in _table(config, "settings").items()}
        kept = {key: settings[key] for key in _MISE_SETTINGS if key in settings}
        tools = {name: each for name, each in tools.items() if not re.search(r"://[^/]*@", f"{name}{each}")}
        import tomli_w

        self.files[".config/mise/config.toml"] = tomli_w.dumps({"tools": tools, "settings": kept}).encode()
        self.variables["MISE_TRUSTED_CONFIG_PATHS"] = ":".join(self._trusted_by_mise(settings))

    def _mise_file(self, path: str) -> dict[str, Any]:
        content = self._read(path)
        if path.endswith("/.tool-versions"):
            return {"tools": _tool_versions(content)}
        import tomllib

        with suppress(ValueError):
            return tomllib.loads(content.decode())
        return {}

    def _trusted_by_mise(self, settings: dict[str, Any]) -> list[str]:
        """As on the host: a project's file can run code, even when the shim is a reader's."""
        records = locate("$MISE_STATE_DIR/trusted-configs $XDG_STATE_HOME/mise/trusted-configs")
        self.sources.append(records)
        named = [*matching(records, "*"), *os.environ.get("MISE_TRUSTED_CONFIG_PATHS", "").split(":")]
        named += _versions(settings.get("trusted_config_paths", []))
        real = {os.path.realpath(path) for path in map(os.path.expanduser, named) if os.path.isabs(path)}
        if any(is_within(self._workspace, path) for path in real):
            return [self._workspace]
        return sorted(path for path in real if is_within(path, self._workspace))


def _table(config: dict[str, Any], name: str) -> dict[str, Any]:
    return found if isinstance(found := config.get(name), dict) else {}


def _versions(value: object) -> list[str]:
    """A tool's options can hold a token."""
    each = value if isinstance(value, list) else [value]
    return [str(one.get("version", "latest") if isinstance(one, dict) else one) for one in each]


def _tool_versions(content: bytes) -> dict[str, list[str]]:
    lines = [line.partition("#")[0].split() for line in content.decode(errors="replace").splitlines()]
    return {words[0]: words[1:] for words in lines if words}


def is_beyond(path: str, workspace: str) -> bool:
    """Whether it exists, and the workspace has no say in where it leads."""
    real, exists, _, links = trace(path)
    return bool(real and exists) and not any(is_within(step, workspace) for step in (real or "", *links))


def read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_FILE_BYTES)
    return b""
