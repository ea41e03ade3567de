"""The files that hold credentials by convention, and are hidden by default. This is the one table of them.

A name only makes a file a suspect. `files/credentials.py` then looks at it, as its kind says:

    secret    hidden whatever it holds
    key       hidden if it holds a private key
    settings  hidden if it holds a credential; commands get a copy without that
    registry  like settings, and also when git has it: the copy is all that a build needs

The first kind that matches counts. Names are gitignore patterns, matched at any depth and in any case.
A backup's ending, such as .bak, is passed over.
"""

import re
from collections.abc import Iterable
from functools import cache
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
        "Spring": "application*.properties application*.yml application*.yaml",
        "Rails": "config/database.yml config/application.yml config/storage.yml config/*.local.yml",
        "Symfony, .NET": "config/parameters.yml appsettings*.json",
        "migrations, dbt": "flyway.conf flyway.toml liquibase.properties alembic.ini profiles.yml",
        "Compose": "compose.override.y*ml docker-compose.override.y*ml",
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
        " credentials.json .credentials.json credentials.y*ml secrets.json secrets.y*ml secrets.toml"
        " secrets.properties *.secrets.json *.secrets.y*ml .secrets.toml .secrets.y*ml",
        "private keys": "*.key *.ppk *.p8 *.pk8 *.snk *.pvk secring.gpg *.agekey age/keys.txt",
        "key stores": "*.p12 *.pfx *.jks *.keystore *.bcfks *.kdbx *.keytab *.keychain *.keychain-db",
        "Terraform, OpenTofu": "*.tfvars *.tfvars.json *.tfstate *.tfstate.[0-9]* *.tfplan tfplan"
        " *.tfbackend .terraformrc terraform.rc credentials.tfrc.json .tofurc *.pkrvars.hcl",
        "Vault, Ansible, Pulumi": ".vault-token .vault_pass* .vault-pass* vault_pass.txt .pulumi/**",
        "Kubernetes, Helm": ".kube/** kubeconfig kubeconfig.y*ml *.kubeconfig *-kubeconfig *-kubeconfig.y*ml"
        " talosconfig helm/repositories.yaml",
        "Docker, Podman, Kamal": ".docker/config.json .dockercfg .dockerconfigjson auth.json .kamal/secrets*",
        "AWS, S3": "*_accesskeys.csv *_credentials.csv rootkey.csv .s3cfg .boto .passwd-s3fs rclone.conf",
        "Google": ".config/gcloud/** application_default_credentials.json client_secret*.json"
        " token.pickle gha-creds-*.json .runtimeconfig.json .clasprc.json",
        "Azure, .NET": ".azure/** local.settings.json *.publishsettings *.pubxml.user",
        "other clouds": ".oci/** .databrickscfg .modal.toml .fly/config.yml .config/doctl/** clouds.yaml"
        " .wrangler/config/** .cloudflared/** .snowsql/config kaggle.json",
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
        " !translations/**/*.json !locale*/**/*.y*ml",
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
    return " ".join(TABLE[kind].values()).split()


class _Sieve:
    """Lets through every path that a pattern could match, and few others. It is much quicker."""

    def __init__(self) -> None:
        self.folders: set[str] = set()  # all that is beneath these
        self._names: set[str] = set()
        starts, ends, others = [], [], []
        for pattern in (pattern for kind in TABLE for pattern in _patterns(kind) if pattern[0] != "!"):
            *above, name = pattern.split("/")
            start, *rest = re.split(r"\*|\[.*?\]", name)
            if name in ("*", "**"):
                self.folders.add(above[-1])
            elif not rest:
                self._names.add(name)
            elif start:
                starts.append(start)
            elif len(rest) == 1:
                ends.append(rest[0])
            else:
                others.append(name_regex(name.removeprefix("*")))
        self._starts, self._ends = tuple(starts), tuple(ends)
        self._search = re.compile("|".join(others)).search

    def passes(self, name: str) -> bool:
        is_plain = name in self._names or name.endswith(self._ends) or name.startswith(self._starts)
        return is_plain or self._search(name) is not None


_sieve = cache(_Sieve)


@cache
def _rules(kind: Kind) -> PathRules:
    return PathRules(f"!**/{it[1:]}" if it[0] == "!" else f"**/{it}" for it in _patterns(kind))


def suspects(folder: str, names: Iterable[str]) -> dict[str, Kind]:
    """Of the names of one folder's files. Every listing comes here, so most never meet a pattern."""
    prefix = f"{folder.lower()}/" if folder else ""
    if _PASSED_OVER.search(prefix):
        return {}
    sieve, found = _sieve(), {}
    takes_all = not sieve.folders.isdisjoint(prefix.split("/"))
    for name in names:
        plain = name.lower()
        if plain.endswith(_OF_A_COPY):
            plain = plain.removesuffix("~") if plain.endswith("~") else plain.rpartition(".")[0]
        if takes_all or sieve.passes(plain):
            kinds = (kind for kind in TABLE if _rules(kind).matches_name(prefix + plain, False))
            if kind := next(kinds, None):
                found[name] = kind
    return found
