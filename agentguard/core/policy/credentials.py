"""The files that hold credentials by convention, and are hidden by default. This is the one table of them.

A name only makes a file a suspect. `files/credentials.py` then looks at it, as its kind says:

    secret    hidden whatever it holds
    key       hidden if it holds a private key
    settings  hidden if it holds a credential; commands get a copy without that
    registry  like settings, and also when git has it: the copy is all that a build needs

The first kind that matches counts. Names are gitignore patterns, matched at any depth and in any case.
A backup's ending, such as .bak, is passed over, and .yml stands for .yaml too.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Literal

from agentguard.core.policy.paths import PathRules, name_regex

Kind = Literal["registry", "settings", "secret", "key"]

_HEX_12 = "[0-9a-f]" * 12

TABLE: dict[Kind, dict[str, str]] = {
    "registry": {
        "npm, pnpm, Yarn, Bun": ".npmrc .yarnrc .yarnrc.yml bunfig.toml .bunfig.toml .upmconfig.toml",
        "pip, uv, PDM, conda": "pip.conf pip.ini uv.toml pdm.toml .condarc",
        "Bundler, Cargo, NuGet": ".bundle/config .gemrc .cargo/config .cargo/config.toml nuget.config",
    },
    "settings": {
        "Gradle, Maven": "gradle.properties local.properties settings.xml",
        "Spring": "application*.properties application*.yml",
        "Rails": "config/database.yml config/application.yml config/storage.yml config/*.local.yml",
        "Symfony, .NET": "config/parameters.yml appsettings*.json",
        "migrations, dbt": "flyway.conf flyway.toml liquibase.properties alembic.ini profiles.yml",
        "Compose": "compose.override.yml docker-compose.override.yml",
        "Flask, mise": ".flaskenv mise.local.toml .mise.local.toml",
        "OAuth": "token.json",
        "Sentry, Sonar": ".sentryclirc sentry.properties sonar-project.properties",
        "agents and editors": ".mcp.json mcp.json .claude/settings.local.json .aider.conf.yml",
    },
    "secret": {
        # First, so that its `!` takes out no other.
        "Compose's secrets": "secrets/* !secrets/*.* secrets/*.txt",
        "variables": "*.env .env-* .env_* .envrc .envrc.* .envs/** .dev.vars .dev.vars.*",
        "by their word": "*.secret *.secrets .secrets/** .credentials credentials"
        " credentials.json .credentials.json credentials.yml secrets.json secrets.yml secrets.toml"
        " secrets.properties *.secrets.json *.secrets.yml .secrets.toml .secrets.yml",
        "private keys": "*.key *.ppk *.p8 *.pk8 *.snk *.pvk secring.gpg *.agekey age/keys.txt",
        "key stores": "*.p12 *.pfx *.jks *.keystore *.bcfks *.kdbx *.keytab *.keychain *.keychain-db",
        "Terraform, OpenTofu": "*.tfvars *.tfvars.json *.tfstate terraform.tfstate.* *.tfplan tfplan"
        " *.tfbackend .terraformrc terraform.rc credentials.tfrc.json .tofurc *.pkrvars.hcl",
        "Vault, Ansible, Pulumi": ".vault-token .vault_pass* .vault-pass* vault_pass.txt .pulumi/**",
        "Kubernetes, Helm": ".kube/** kubeconfig kubeconfig.yml *.kubeconfig *-kubeconfig *-kubeconfig.yml"
        " talosconfig helm/repositories.yaml",
        "Docker, Podman, Kamal": ".docker/config.json .dockercfg .dockerconfigjson auth.json .kamal/secrets*",
        "AWS, S3": "*_accesskeys.csv *_credentials.csv rootkey.csv .s3cfg .boto .passwd-s3fs rclone.conf",
        "Google": ".config/gcloud/** application_default_credentials.json client_secret*.json"
        " token.pickle gha-creds-*.json .runtimeconfig.json .clasprc.json",
        "Azure, .NET": ".azure/** local.settings.json *.publishsettings *.pubxml.user",
        "other clouds": ".oci/** .databrickscfg .modal.toml .fly/config.yml .config/doctl/** clouds.yaml"
        " .wrangler/config/** .cloudflared/** .snowsql/config kaggle.json .config/daytona/**",
        "databases": ".pgpass pgpass.conf .pg_service.conf .my.cnf .mylogin.cnf cwallet.sso"
        " .dbeaver/credentials-config.json",
        "Rails, Phoenix": "*.secret.exs config/initializers/secret_token.rb",
        "Django, Flask": "local_settings.py settings_local.py instance/config.py",
        "PHP": "wp-config.php settings.local.php app/etc/env.php *.decrypt.private.php",
        "Android, Flutter": "keystore.properties key.properties signing.properties",
        "package logins": "auth.toml .gem/credentials .cargo/credentials.toml .sbt/*.credentials"
        " settings-security.xml .hex/hex.config pub-credentials.json",
        "web and git logins": ".htpasswd _netrc .authinfo .config/gh/hosts.yml .config/hub .npmtoken"
        " http-client.private.env.json cypress.env.json playwright/.auth/** .vscode/sftp.json .ftpconfig",
        "VPNs": "*.ovpn wg[0-9].conf",
        # Made to be shared, or needed by every build.
        "but not": "!*example !*sample !*template !*example.* !*sample.* !*template.* !*.dist !*.tpl !*.pub"
        " !*public*.key !*[._-]pub.key !debug.keystore !*truststore* !cacerts*",
        "nor translations": "!locale*/**/*.json !i18n/**/*.json !lang/**/*.json !messages/**/*.json"
        " !translations/**/*.json !locale*/**/*.yml",
    },
    "key": {
        "TLS": "*.pem *.key *.der *.priv *.private *.jwk jwks.json",
        "SSH, PGP": "id_* *_rsa *_dsa *_ecdsa *_ed25519 *_key *-key *key.txt *.asc",
        "service accounts": "*service*account*.json *adminsdk*.json *key.json *credential*.json *creds*.json"
        f" *-{_HEX_12}.json",
    },
}
_OF_A_COPY = ("~", ".bak", ".backup", ".old", ".orig", ".save", ".swp")
# A package was published, so its own test keys stay with it. And a branch can have any name.
_PASSED_OVER = re.compile(r"(?:\A|/)(?:node_modules|site-packages|dist-packages|\.git/(?:.*/)?refs)/")


def _patterns(kind: Kind) -> list[str]:
    patterns = " ".join(TABLE[kind].values()).split()
    return [
        form for pattern in patterns for form in dict.fromkeys([pattern, pattern.replace(".yml", ".yaml")])
    ]


class _Sieve:
    """Lets through every name that a pattern could match, and few others. It is much quicker."""

    def __init__(self) -> None:
        self.folders: set[str] = set()  # all that is beneath these
        starts, ends = [], list(_OF_A_COPY)
        by_extension: dict[str, list[str]] = {}
        for pattern in (pattern for kind in TABLE for pattern in _patterns(kind) if pattern[0] != "!"):
            *above, name = pattern.split("/")
            if name in ("*", "**"):
                self.folders.add(above[-1])
            elif name.endswith("*"):
                starts.append(name[:-1])
            elif name.startswith("*") and "." not in name:
                ends.append(name[1:])
            else:
                by_extension.setdefault(name.rpartition(".")[2], []).append(name)
        self._starts, self._ends = tuple(starts), tuple(ends)
        self._by_extension = {
            extension: re.compile("|".join(map(name_regex, names)))
            for extension, names in by_extension.items()
        }

    def passing(self, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            plain = name.lower()
            pattern = self._by_extension.get(plain.rpartition(".")[2])
            if (
                (pattern and pattern.fullmatch(plain))
                or plain.startswith(self._starts)
                or plain.endswith(self._ends)
            ):
                yield name


_sieve = cache(_Sieve)


@cache
def _rules(kind: Kind) -> PathRules:
    return PathRules(
        f"!**/{pattern[1:]}" if pattern[0] == "!" else f"**/{pattern}" for pattern in _patterns(kind)
    )


def suspects(folder: str, names: Iterable[str]) -> dict[str, Kind]:
    """Of the names of one folder's files. Every listing comes here, so most never meet a pattern."""
    prefix, sieve = f"{folder.lower()}/" if folder else "", _sieve()
    found: dict[str, Kind] = {}
    for name in sieve.passing(names) if sieve.folders.isdisjoint(prefix.split("/")) else names:
        if kind := _kind_of(prefix + name.lower()):
            found[name] = kind
    return found


@lru_cache(maxsize=256)  # one call asks about its path several times
def suspect(path: str) -> Kind | None:
    folder, _, name = path.rpartition("/")
    return suspects(folder, [name]).get(name)


def _kind_of(path: str) -> Kind | None:
    if _PASSED_OVER.search(path):
        return None
    if path.endswith(_OF_A_COPY):
        path = path.removesuffix("~") if path.endswith("~") else path.rpartition(".")[0]
    return next((kind for kind in TABLE if _rules(kind).matches_name(path, False)), None)
