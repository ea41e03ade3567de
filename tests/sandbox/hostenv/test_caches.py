"""Real tools work from the user's caches, change nothing there, and see no credential."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from agentguard.sandbox.launcher import landlock
from tests.support import git, need, populate, repository, snapshot

only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])
DEBIAN = Path("/usr/share/maven-repo")


def outside(folder, *argv):
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_credential_beside_a_cache_can_be_read(box, home):
    shared = [
        *(".m2/repository/a.jar", ".m2/wrapper/dists/a", ".gradle/caches/modules-2/a", ".cargo/registry/a"),
        *(".cache/ms-playwright/chromium-1/a", ".cache/puppeteer/a", ".cache/Cypress/a", "go/pkg/mod/a"),
        *(
            ".cache/node/corepack/a",
            ".yarn/berry/cache/a",
            ".gem/ruby/a",
            ".gradle/wrapper/dists/a/b/gradle-9/a",
        ),
    ]
    withheld = [
        *(".m2/settings-security.xml", ".gradle/gradle.properties", ".gradle/init.d/a.gradle", ".npmrc"),
        *(".gradle/caches/9.0/scripts/a", ".npm/_logs/a", ".cargo/credentials.toml", ".gem/credentials"),
        *(".yarnrc.yml", ".cache/ms-playwright/mcp-chrome-1/Cookies", ".cache/go-build/a", ".mavenrc"),
        *(
            ".config/pnpm/rc",
            ".config/uv/uv.toml",
            ".local/share/uv/credentials/a",
            ".cache/pre-commit/patch1",
        ),
    ]
    mirror = "<mirror><id>own</id><url>https://example.org/decoy</url></mirror>"
    server = "<server><id>own</id><password>decoy</password></server>"
    files = dict.fromkeys(shared, "shared\n") | dict.fromkeys(withheld, "decoy\n")
    files[".m2/settings.xml"] = f"<settings><mirrors>{mirror}</mirrors><servers>{server}</servers></settings>"
    files[".config/go/env"] = "GOPROXY=https://me:decoy@example.org\nCGO_ENABLED=0\n"
    populate(home, files)
    paths = " ".join(f"{home}/{name}" for name in files)
    script = f": mvn npm npx pnpm yarn uv go cargo; cat {paths}; grep -Rhs decoy ~ $XDG_CACHE_HOME"
    output = box.run(["sh", "-c", script]).data["stdout"]
    assert output == "shared\n" * len(shared)


def test_a_maven_installations_own_settings_are_withheld_if_they_hold_a_login(make_box, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{home}/maven/bin:{os.environ['PATH']}")
    for text, seen in (("<!-- <password>a</password> -->", True), ("<password>a</password>", False)):
        populate(home / "maven", {"bin/m2.conf": "", "conf/settings.xml": text})
        assert (text in make_box().run(["sh", "-c", f"cat {home}/maven/conf/settings.xml"]).output) == seen


@only_namespaces
@pytest.mark.parametrize("filled", [True, False])
def test_what_a_command_adds_to_a_cache_lasts_and_never_reaches_the_host(box, home, filled):
    if filled:
        populate(home, {".cargo/registry/old": "old", ".cargo/registry/gone": ""})
    before = snapshot(home)
    box.sh(": cargo; cd $CARGO_HOME/registry; echo new >> old; rm -f gone; chmod 0 .")
    assert box.sh("cat $CARGO_HOME/registry/*") == ("oldnew\n" if filled else "new\n")
    assert snapshot(home) == before
    assert box.changes() == {}


@only_namespaces
def test_what_later_commands_delete_and_replace_in_a_cache_stays_so(box, home):
    populate(home, {".cargo/registry/hosts/a": "", ".cargo/registry/redone/a": ""})
    enter = ": cargo; cd $CARGO_HOME/registry; "
    box.sh(enter + "mkdir -p own/closed; touch own/a own/b own/closed/a hosts/b redone/b; chmod 555 own/*d")
    box.sh(enter + "rm own/a hosts/*; rm -r redone; mkdir redone; touch redone/c; ln -s / link")
    box.sh(enter + "rm link; mkdir -p link/etc")
    listed = ". ./hosts ./link ./link/etc ./own ./own/b ./own/closed ./own/closed/a ./redone ./redone/c"
    assert sorted(box.sh(enter + "find .").split()) == listed.split()


@only_namespaces
@pytest.mark.parametrize("folder", ["", "..", "../ws/cache"])
def test_a_caches_variable_cannot_open_the_home_folder_or_the_workspace(box, home, ws, monkeypatch, folder):
    populate(ws, {"cache/.env": "decoy"})
    monkeypatch.setenv("UV_CACHE_DIR", str(home / folder))
    probe = ["sh", "-c", f": uv; cat {home}/.ssh/key {ws}/cache/.env"]
    assert subprocess.check_output(probe) == b"decoydecoy"
    assert "decoy" not in box.run(probe).output


@pytest.mark.parametrize("local_backend", ["landlock"])
def test_a_cache_that_must_stay_read_only_says_why(box, home):
    populate(home, {".m2/repository/a": ""})
    assert "copy-on-write" in box.run(["sh", "-c", "touch ~/.m2/repository/b"]).output


@pytest.mark.slow
def test_pre_commits_hooks_run_from_its_store(box, home, ws, tmp_path):
    need("pre-commit")
    manifest = "- {id: check, name: check, entry: check.sh, language: script}\n"
    configs = {}
    for name in ("ours", "theirs"):
        populate(tmp_path / name, {"check.sh": f'#!/bin/sh\n! grep bad "$@" # {name}\n'})
        (tmp_path / name / "check.sh").chmod(0o755)
        repository(tmp_path / name, {".pre-commit-hooks.yaml": manifest})
        rev = git(tmp_path / name, "rev-parse", "HEAD").strip()
        configs[name] = f"repos:\n- repo: {tmp_path / name}\n  rev: '{rev}'\n  hooks: [{{id: check}}]\n"
    repository(ws, {"a": "old", "b": "old", ".pre-commit-config.yaml": configs["ours"]})
    populate(tmp_path, {"theirs.yaml": configs["theirs"]})
    outside(ws, "pre-commit", "install-hooks", "-c", tmp_path / "theirs.yaml")
    outside(ws, "pre-commit", "install", "--install-hooks")
    before = snapshot(home)
    box.write("a", "bad")
    assert "Failed" in box.run("git commit -am refused").data["stderr"]
    box.write("a", "good")
    box.write("b", "unstaged, so pre-commit puts it aside in its store")
    assert "Passed" in box.run("git commit -m accepted a").data["stderr"]
    scripts = " ".join(map(str, home.glob(".cache/pre-commit/repo*/check.sh")))
    seen = box.run(["sh", "-c", f"cat {scripts}; grep -a theirs $PRE_COMMIT_HOME/db.db"]).data["stdout"]
    assert ("ours" in seen, "theirs" in seen) == (True, False)
    assert snapshot(home) == before
    box.approve()
    assert git(ws, "log", "--format=%s") == "accepted\nstart\n"


@pytest.mark.sweep(1)
@pytest.mark.parametrize("place", ["ws/.venv", "home/tools"])
def test_a_hook_starts_pre_commit_from_a_venv_that_is_not_on_the_path(box, home, ws, tmp_path, place):
    repository(ws, {".pre-commit-config.yaml": "", ".gitignore": ".venv"})
    outside(ws, sys.executable, "-m", "venv", "--without-pip", tmp_path / place)
    (packages,) = (tmp_path / place).glob("lib/python*/site-packages")
    populate(packages, {"other.py": "print('ran')"})
    hook = f"#!/bin/sh\nINSTALL_PYTHON={tmp_path / place}/bin/python\nexec $INSTALL_PYTHON -m other\n"
    populate(ws, {".git/hooks/pre-commit": hook})
    (ws / ".git/hooks/pre-commit").chmod(0o755)
    if place == "home/tools":
        assert box.run("git commit --allow-empty -m refused").data["exit_code"] != 0
        populate(packages, {"pre_commit/__init__.py": ""})
        (ws / ".pre-commit-config.yaml").touch()
    assert box.run("git commit --allow-empty -m x").data["stderr"] == "ran\n"
    assert ".git/hooks/pre-commit" not in box.changes()


@pytest.mark.slow
def test_playwright_finds_its_browser(box, home, ws):
    need("chromium", "playwright")
    if box.backend == "landlock" and landlock.abi() < landlock.UNIX_ABI:
        pytest.skip("Chromium needs a Unix socket")
    start = "from playwright.sync_api import sync_playwright\nwith sync_playwright() as it:\n"
    browser = Path(outside(ws, sys.executable, "-c", start + " print(it.chromium.executable_path)").strip())
    assert browser.is_relative_to(home / ".cache/ms-playwright")
    populate(browser.parent, {browser.name: f'#!/bin/sh\nexec {shutil.which("chromium")} "$@"\n'})
    browser.chmod(0o755)
    steps = "page = it.chromium.launch(channel='chromium').new_page(); page.set_content('<p>seen')"
    before = snapshot(home)
    assert box.out([sys.executable, "-c", f"{start} {steps}; print(page.inner_text('p'))"]) == "seen\n"
    assert snapshot(home) == before


def pom():
    def newest(name):
        return max(path.name for path in (DEBIAN / name).glob("[0-9]*.*[0-9]"))

    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId>"
        f"<version>{newest(f'org/apache/maven/plugins/{name}')}</version></plugin>"
        for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin")
    )
    return f"""<project><modelVersion>4.0.0</modelVersion>
    <groupId>example</groupId><artifactId>calc</artifactId><version>1</version>
    <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target>
    </properties><build><plugins>{plugins}</plugins></build>
    <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>
    </dependency></dependencies></project>"""


@pytest.fixture(scope="module")
def maven_user(tmp_path_factory):
    """A home folder whose repository a mirror filled, with the project that it was filled for."""
    need("mvn", "javac")
    if not (DEBIAN / "org/apache/maven/plugins/maven-surefire-plugin").is_dir():
        need("libsurefire-java")
    home = tmp_path_factory.mktemp("maven")
    mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>{DEBIAN.as_uri()}</url></mirror>"
    folder = "<localRepository>${user.home}/jars</localRepository>"
    populate(home, {".m2/settings.xml": f"<settings>{folder}<mirrors>{mirror}</mirrors></settings>"})
    test = "public class CalcTest { @org.junit.Test public void adds() { assert 2 + 5 == 7; } }"
    project = {"pom.xml": pom(), "src/test/java/CalcTest.java": test}
    populate(home / "calc", project)
    outside(home / "calc", "env", f"MAVEN_OPTS=-Duser.home={home}", "mvn", "-q", "test")
    return home, project


@pytest.mark.slow
def test_maven_builds_from_a_repository_that_a_mirror_filled(box, maven_user, ws, monkeypatch):
    home, project = maven_user
    monkeypatch.setenv("HOME", str(home))
    populate(ws / "module", project)
    before = snapshot(home)
    assert "Tests run: 1, Failures: 0" in box.sh("cd module; mvn -B test")
    assert snapshot(home) == before
    assert set(box.changes()) <= {"module/target"}  # the folder itself is not scratch


@only_namespaces
@pytest.mark.slow
def test_npm_installs_from_the_users_cache(box, home, ws, tmp_path):
    need("npm")
    populate(tmp_path / "dep", {"package.json": '{"name": "dep", "version": "1.0.0"}', "index.js": "cached"})
    (packed,) = json.loads(outside(tmp_path / "dep", "npm", "pack", "--json", "--offline"))
    outside(tmp_path / "dep", "npm", "cache", "add", "--offline", f"./{packed['filename']}")
    root = {"dependencies": {"dep": "1.0.0"}}
    dep = {
        "version": "1.0.0",
        "resolved": "https://example.invalid/dep.tgz",
        "integrity": packed["integrity"],
    }
    lock = {"lockfileVersion": 3, "packages": {"": root, "node_modules/dep": dep}}
    populate(ws, {"package.json": json.dumps(root), "package-lock.json": json.dumps(lock)})
    before = snapshot(home)
    assert box.sh("npm ci --silent --no-audit; cat node_modules/dep/index.js") == "cached"
    assert snapshot(home) == before


@pytest.mark.slow
def test_go_builds_from_the_module_cache_that_its_settings_name(box, home, ws, tmp_path):
    need("go")
    module = tmp_path / "proxy/example.org/dep/@v"
    populate(module, {"v1.0.0.mod": "module example.org/dep\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(module / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.org/dep@v1.0.0/dep.go", "package dep\n")
    settings = f"GOPATH={home}/code\nGOPROXY=file://{tmp_path}/proxy\nGOSUMDB=off\nGOFLAGS=-modcacherw\n"
    populate(home, {".config/go/env": settings})
    populate(
        ws, {"go.mod": "module calc\n\ngo 1.19\n", "calc.go": 'package calc\nimport _ "example.org/dep"\n'}
    )
    outside(ws, "go", "get", "example.org/dep@v1.0.0")
    before = snapshot(home / "code")
    box.out("go build ./...")
    assert snapshot(home / "code") == before
