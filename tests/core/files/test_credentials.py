"""Files that hold credentials by convention are hidden by default, and the project still builds."""

import base64
import json
import os
import shutil
import subprocess

import pytest

from agentguard.core.policy import credentials
from agentguard.core.policy.paths import PathRules
from tests.keys import private_key
from tests.support import all_bytes, approve, git, need, populate, repository, run, snapshot, write

WORD = "mauve" + "heron"
BACKENDS = ["namespaces", "landlock"]
BODY = base64.encodebytes(bytes(range(200))).decode()
CERTIFICATE = f"-----BEGIN CERTIFICATE-----\n{BODY}-----END CERTIFICATE-----\n"
REGISTRY = "registry=http://127.0.0.1:9/main/\n@team:registry=http://127.0.0.1:9/team/\n"
TOKEN = f"//127.0.0.1:9/main/:_authToken={WORD}\n"
HOLDERS = {
    ".envrc": f"export DB={WORD}\n",
    "prod.env": f"DB={WORD}\n",
    "infra/terraform.tfvars": f'db = "{WORD}"\n',
    "infra/terraform.tfstate": json.dumps({"outputs": {"db": WORD}}),
    "config/master.key": WORD,
    ".kube/config": f"users:\n- user:\n    token: {WORD}\n",
    "web/.dev.vars": f"DB={WORD}\n",
    ".env~": f"DB={WORD}\n",
    "infra/terraform.tfvars.bak": f'db = "{WORD}"\n',
    "secrets/db_password": WORD,
    "sample-app.env": f"DB={WORD}\n",
    "src/application.properties": f"spring.datasource.password={WORD}\n",
    "android/Release.JKS": f"\0\1{WORD}",
    ".npmrc": REGISTRY + TOKEN,
    "web/.yarnrc.yml": f'nodeLinker: node-modules\nnpmAuthIdent: "me:{WORD}"\n',
    "pip.conf": f"[global]\nindex-url = http://me:{WORD}@127.0.0.1:9/simple\n",
    "gradle.properties": f"org.gradle.caching=true\n# old: {WORD}\nnexusPassword={WORD}\n",
    "NuGet.Config": f'<add key="ClearTextPassword" value="{WORD}" />',
    "settings.xml": f"<server><password>{WORD}</password></server>",
    ".bundle/config": f'BUNDLE_GEMS__EXAMPLE__ORG: "me:{WORD}"\n',
    "config/database.yml": f"test:\n  password: {WORD}  # mine\n",
    "appsettings.Local.json": json.dumps({"Db": f"Server=a;Password={WORD};"}),
    "profiles.yml": f"a:\n  password: |\n    {WORD}\n",
}


@pytest.fixture
def dev(make_guard):
    def make(toml="", backend="auto"):
        return make_guard(f'[sandbox]\nbackend = "{backend}"\n{toml}', preset="dev")

    return make


def is_hidden(guard, path):
    result = guard.call("read_file", {"path": path})
    assert result.status == "ok" or result.error.code == "hidden_path", result
    is_listed = path in guard.hidden_files()
    assert is_listed == (result.status != "ok")
    return is_listed


def read_by_a_command(guard, path):
    """In another encoding, since masking would hide a leak from the test."""
    return bytes.fromhex(run(guard, f"for f in {path}; do od -An -v -tx1 $f; done").data["stdout"]).decode()


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_tool_or_command_reads_a_credential(ws, dev, state_dir, backend):
    repository(ws, {"a.txt": "a\n", ".gitignore": ".envrc\n*.env\n/infra/\n.npmrc\n"})
    populate(ws, HOLDERS)
    opened = dev(f"[paths]\nhidden = {[f'!{name}' for name in HOLDERS]}", backend)
    for name in HOLDERS:
        assert WORD in read_by_a_command(opened, name), name
    opened.close()
    shutil.rmtree(state_dir)

    guard = dev(backend=backend)
    assert set(guard.hidden_files()) == set(HOLDERS)
    for name in HOLDERS:
        assert is_hidden(guard, name)
        assert WORD not in read_by_a_command(guard, name), name
    assert guard.call("search_files", {"pattern": "mauve"}).data["matches"] == []
    assert guard.status() is None
    assert WORD.encode() not in all_bytes(state_dir)


@pytest.mark.parametrize(
    "name", ["server.pem", "deploy_key", "id_work", "shop-0a1b2c3d4e5f.json", "example.com.key"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_private_key_is_hidden_and_a_certificate_of_that_name_is_not(ws, guard, name, encoding):
    populate(ws, {name: CERTIFICATE.encode(encoding)})
    assert not is_hidden(guard, name)
    populate(ws, {name: (CERTIFICATE + private_key()).replace("\n", "\r\n").encode(encoding)})
    assert is_hidden(guard, name)


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_a_project_needs_stays_usable(ws, dev, backend):
    key = private_key()
    needed = {
        "tests/key.pem": key,
        "tests/test.env": f"DB_PASSWORD={WORD}\n",
        ".npmrc": REGISTRY + "//127.0.0.1:9/:_authToken=${NPM_TOKEN}\nalways-auth=true\n",
    }
    repository(ws, needed)
    untracked = {
        ".venv/lib/python3.11/site-packages/certifi/cacert.pem": CERTIFICATE,
        "node_modules/server/ssl/server.key": private_key(),
        "build/resources/key.pem": key,
        "prod.example.env": "DB=\n",
        "locales/en/auth.json": '{"password": "Mot de passe"}',
        "src/secrets/store.py": "",
        "android/debug.keystore": "\1\2",
        "config/database.yml": "test:\n  password: postgres\nproduction:\n  password: <%= ENV['DB'] %>\n",
        "gradle.properties": "org.gradle.caching=true\n",
    }
    populate(ws, untracked)
    git(ws, "branch", "prod.env")
    guard = dev(backend=backend)
    assert guard.hidden_files() == {}
    for name, content in (needed | untracked).items():
        assert read_by_a_command(guard, name).strip() == content.strip(), name


@pytest.mark.sweep
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("in_git", ["tracked", "ignored", "untracked"])
@pytest.mark.slow
def test_npm_has_the_registry_lines_and_git_never_takes_the_copy(ws, dev, backend, in_git):
    need("npm")
    files = {"web/package.json": "{}", ".gitignore": ".npmrc\n" * (in_git == "ignored")}
    repository(ws, files | ({"web/.npmrc": REGISTRY} if in_git == "tracked" else {}))
    shutil.rmtree(ws / ".git/info", ignore_errors=True)
    populate(ws, {"web/.npmrc": REGISTRY + TOKEN})
    guard = dev(backend=backend)
    asked = run(guard, "cd web && npm config get @team:registry")
    assert asked.data["stdout"] == "http://127.0.0.1:9/team/\n", asked.output
    assert run(guard, "git status --short").data["stdout"] == ""
    done = run(guard, "echo b > b.txt; git add -A; git commit -qm b; f=web/.npm; echo x >> ${f}rc")
    assert done.data["exit_code"] == 0
    assert approve(guard).status == "ok"
    assert git(ws, "show", "--name-only", "--format=").split() == ["b.txt"]
    assert (ws / "web/.npmrc").read_text() == REGISTRY + TOKEN
    assert not (ws / ".git/info").exists()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_file_is_hidden_from_the_call_after_it_gains_a_secret(ws, dev, backend):
    fixture = "DB_PASSWORD=only-for-tests-1\n"
    repository(ws, {"deep/test.env": fixture})
    guard = dev(backend=backend)

    def seen_after(content):
        (ws / "deep/test.env").write_text(content)  # in place, so the folder does not change
        return [read_by_a_command(guard, "deep/test.env").strip() for _ in range(3)]

    edited, with_secret = fixture + "POOL=5", fixture + f"API_TOKEN={WORD}"
    assert seen_after(edited) == [edited] * 3
    assert seen_after(with_secret) == [""] * 3
    git(ws, "add", "-A")
    assert not is_hidden(guard, "deep/test.env")
    assert WORD in read_by_a_command(guard, "deep/test.env")


def test_refresh_brings_no_secret_into_the_plan(ws, guard, state_dir):
    text = "port: 1\n" + "a: b\n" * 9
    repository(ws, {"application-dev.yml": text})
    guard.call("edit_file", {"path": "application-dev.yml", "old": "port: 1", "new": "port: 2"})
    populate(ws, {"application-dev.yml": f"{text}pool: 5\n"})
    assert guard.refresh().data["paths"] == ["application-dev.yml"]
    populate(ws, {"application-dev.yml": f"{text}pool: 5\npassword: {WORD}\n"})
    assert guard.refresh().data["paths"] == []
    assert approve(guard).error.code == "changed_on_disk"
    assert WORD.encode() not in all_bytes(state_dir)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stand_in_does_not_land_when_its_folder_moves(ws, dev, backend):
    populate(ws, {"web/a.js": "", "web/.npmrc": REGISTRY + TOKEN})
    guard = dev(backend=backend)
    assert "app/.npmrc" in run(guard, "mv web app").output
    approve(guard)
    assert sorted(snapshot(ws)) == ["app", "app/a.js", "web", "web/.npmrc"]


def test_a_failure_over_a_stand_in_says_what_it_is(ws, dev):
    repository(ws, {".npmrc": TOKEN})
    git(ws, "branch", "other")
    populate(ws, {".npmrc": REGISTRY + TOKEN})
    git(ws, "commit", "-qam", "more")
    assert "hint: .npmrc is hidden" in run(dev(), "git switch other && ls").output


def test_tracked_files_with_no_new_secret_stay_in_view(ws, guard):
    repository(ws, {"src/en/auth.json": "{}", "fixture.pem": private_key()})
    populate(ws, {"src/en/auth.json": '{"password": "Enter password"}', "a": ""})
    assert guard.hidden_files() == {}
    git(ws, "update-index", "--split-index")
    git(ws, "add", "-A")
    assert guard.hidden_files() == {}


def test_a_file_that_git_holds_only_encrypted_is_hidden(ws, guard):
    repository(ws, {"prod.env": b"\0GITCRYPT\0" + os.urandom(20)})
    populate(ws, {"prod.env": "DB=plain\n"})
    assert is_hidden(guard, "prod.env")


def test_a_fixture_that_the_agent_made_stays_in_its_view_and_can_be_undone(ws, guard):
    before = snapshot(ws)
    assert write(guard, "tests/ci.env", "MODE=ci\n").status == "pending"
    approve(guard)
    assert not is_hidden(guard, "tests/ci.env")
    populate(ws, {"tests/ci.env": f"DB={WORD}\n"})
    assert is_hidden(guard, "tests/ci.env")
    assert write(guard, "tests/ci.env", "x").error.code == "hidden_path"
    populate(ws, {"tests/ci.env": "MODE=ci\n"})
    assert guard.undo().status == "ok"
    assert snapshot(ws) == before


def test_the_line_in_the_hint_opens_that_file_alone(ws, guard, make_guard):
    populate(ws, {"certs/a [1].pem": private_key(), "certs/b.pem": private_key()})
    line = guard.call("read_file", {"path": "certs/a [1].pem"}).error.hint.split("`")[1]
    assert list(make_guard(f"[paths]\n{line}").hidden_files()) == ["certs/b.pem"]


def test_a_readable_folder_hides_them_too(tmp_path, dev):
    populate(tmp_path, {"lib/prod.env": WORD, "lib/a.txt": WORD})
    guard = dev('[paths]\nreadable = ["../lib"]')
    assert read_by_a_command(guard, "../lib/a.txt") == WORD
    assert read_by_a_command(guard, "../lib/prod.env") == ""
    assert guard.call("read_file", {"path": "../lib/prod.env"}).error.code == "hidden_path"


@pytest.mark.slow
def test_doctor_and_policy_show_list_what_is_hidden(ws):
    populate(ws, {"prod.env": WORD, ".env": WORD, "a.txt": ""})

    def said(*argv):
        return subprocess.run(["agentguard", "-C", ws, *argv], capture_output=True, text=True).stdout

    assert list(json.loads(said("doctor", "--json"))["hidden"]) == [".env", "prod.env"]
    for text in (said("doctor"), said("policy", "show")):
        assert "prod.env" in text and "a.txt" not in text


@pytest.mark.parametrize("kind", credentials.TABLE)
def test_the_shortcut_passes_over_no_name_of_the_table(kind):
    for pattern in credentials._patterns(kind):
        if not pattern.startswith("!"):
            path = pattern.replace("[0-9a-f]", "a").replace("[0-9]", "0").replace("**", "x").replace("*", "x")
            assert PathRules([pattern]).matches(path)
            folder, _, name = f"deep/{path}".rpartition("/")
            assert credentials.suspects(folder, [name]), pattern
