"""The user's git settings: read as git reads them, and then honoured or said not to be."""

import os
import re
import shutil
import subprocess

import pytest

from agentguard.core.git import settings_for
from agentguard.sandbox.shell import with_git
from tests.core.git.conftest import POLICY, Agent
from tests.sandbox.jobs import make_job
from tests.support import git, need, populate, repository

ME = "[user]\nname = Me\nemail = me@example.org\n"
LFS = """[filter "lfs"]
clean = git-lfs clean -- %f
smudge = git-lfs smudge -- %f
process = git-lfs filter-process
required = true
"""
DATES = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'; "
both_backends = pytest.mark.parametrize("backend", ["namespaces", "landlock"])


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The workspace is ~/ws."""
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "XDG_CONFIG_HOME"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(tmp_path / "system"))
    populate(tmp_path, {".gitconfig": ME, ".job": "[user]\nemail = job@example.org\n"})
    return tmp_path


@pytest.fixture
def start(make_guard, backend):
    return lambda: Agent(make_guard(f'{POLICY}[sandbox]\nbackend = "{backend}"\n'))


def project(folder):
    repository(folder, {"a": "one\n", "b": "one\n"})
    git(folder, "config", "--remove-section", "user")


def configure(file, text):
    with open(file, "a") as opened:
        opened.write(text + "\n")


def bare(folder, script):
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_read_as_git_does(folder):
    listed = [item.partition("\n") for item in git(folder, "config", "--list", "-z").split("\0")[:-1]]
    theirs = [(key, value if has_value else "true") for key, has_value, value in listed]
    branch = git(folder, "branch", "--show-current").strip()
    assert [(it.key, it.value) for it in settings_for(str(folder)).on(branch)] == theirs


FOLDERS = (
    *("~/job/", "job/", "~/job/**", "~/*/*/app/.git", "**/app/.git", "~/job/**/team/", "~/j[[:alpha:]]b/"),
    *("~/job/**/", "~/job", "~/job/*", "~/*/app/", "ob/", "~/JOB/", "app/.git/", "./job/", "./team/", "./"),
    *("~/linked/", "worktrees/", "/", ""),
)
CONDITIONS = (
    *(f"{kind}:{pattern}" for kind in ("gitdir", "gitdir/i") for pattern in FOLDERS),
    *(f"onbranch:{it}" for it in ("main", "Main", "ma*", "fix/", "fix", "*", "**", "fix/*", "**/b")),
    *(f"hasconfig:remote.*.url:{it}" for it in ("https://example.org/**", "https://example.org/*", "**")),
    *(f"hasconfig:remote.*.url:{it}" for it in ("**/app.git", "https://example.org/", "git@*:job/**")),
    "unknown:x",
)


def test_every_condition_holds_exactly_where_git_says(home):
    main = home / "job/team/app"
    project(main)
    git(main, "remote", "add", "origin", "https://example.org/job/app.git")
    git(main, "worktree", "add", "-q", "-b", "fix/a/b", str(home / "linked"))
    git(main, "worktree", "add", "-q", "--detach", str(home / "detached"))
    project(home / "other")
    git(home / "other", "remote", "add", "a.b", "git@example.org:job/x")
    for condition in CONDITIONS:
        configure(home / ".gitconfig", f'[includeIf "{condition}"]\npath = .job')
    for folder in ("job/team/app", "linked", "detached", "other"):
        assert_read_as_git_does(home / folder)


def test_files_are_read_in_gits_order_and_with_its_syntax(home, ws, monkeypatch):
    project(ws)
    syntax = '[A "Sub \\"x\\".y"]\nKey\nempty =\nq = " a;b " # c\n[Old.Style]\nk = a\\\n  b\n'
    files = {
        "system": "[s]\nk = 1\n[include]\npath = parts/one\npath = missing",
        "parts/one": '[includeIf "onbranch:main"]\npath = two\n[s]\nk = 3',
        "parts/two": "[s]\nk = 2\n[include]\npath = ~/.job",
        ".config/git/config": syntax,
        "ws/.git/config.worktree": "[w]\nk = 1",
        "ws/sub/file": "",
    }
    populate(home, files)
    assert_read_as_git_does(ws)
    git(ws, "config", "extensions.worktreeConfig", "true")
    assert_read_as_git_does(ws / "sub")
    variables = {
        "GLOBAL": str(home / ".job"),
        "NOSYSTEM": "1",
        "KEY_0": "A.B.C",
        "VALUE_0": "d",
        "COUNT": "1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
        assert_read_as_git_does(ws)


def test_a_file_that_includes_itself_is_read_to_an_end(home, ws):
    configure(home / ".gitconfig", "[include]\n" + "path = .gitconfig\n" * 9)
    assert settings_for(str(ws)).entries[0].value == "Me"


@pytest.mark.sweep(1)
@both_backends
@pytest.mark.parametrize(
    "condition",
    [
        "gitdir:~/outer/",
        "gitdir/i:~/OUTER/",
        "gitdir:./outer/",
        "onbranch:job/",
        "hasconfig:remote.*.url:/x/*",
    ],
)
def test_the_author_in_a_linked_worktree_is_bare_gits(home, ws, start, condition):
    project(home / "outer")
    git(home / "outer", "remote", "add", "origin", "/x/app")
    git(home / "outer", "worktree", "add", "-q", str(ws))
    configure(home / ".gitconfig", f'[includeIf "{condition}"]\npath = .job')
    agent = start()
    result = agent.run("git switch -c job/x && git commit --allow-empty -m guarded")
    assert "not honoured" not in result.output
    agent.approve()
    git(ws, "commit", "--allow-empty", "-m", "bare")
    assert git(ws, "log", "-2", "--format=%ae").split() == ["job@example.org"] * 2


COMMIT = "printf 'x\\r\\n' > a; git commit -qam 'one\n\n; two\n# three'"
FORK = "git switch -qc side; echo side > a; git commit -qam side; git switch -q main; "
DIVERGE = FORK + "echo main > b; git commit -qam main; "
CLASH = FORK + "echo main > a; git commit -qam main; "


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("setting", "script"),
    [
        ("[author]\nname = Other\n[committer]\nemail = c@example.org", COMMIT),
        ('[commit]\ncleanup = strip\n[core]\ncommentChar = ";"', COMMIT),
        ("[i18n]\ncommitEncoding = ISO-8859-1", COMMIT),
        ("[core]\nattributesFile = ~/attributes", COMMIT),
        ("[core]\nautocrlf = input\nsafecrlf", f"{COMMIT} || echo refused"),
        ('[trailer "r"]\nkey = Reviewed-by', "git commit -q --allow-empty -m x --trailer r:you"),
        ("[merge]\nff = false\nlog", FORK + "git merge -q --no-edit side"),
        ('[branch "main"]\nmergeOptions = --no-ff', FORK + "git merge -q --no-edit side"),
        ("[merge]\nverifySignatures", FORK + "git merge -q side || echo refused"),
        ("[merge]\nconflictStyle = diff3", CLASH + "git merge -q side >/dev/null || cat a"),
        ('[merge "ours"]\ndriver = true', CLASH + "echo 'a merge=ours' >.gitattributes; git merge side || :"),
        ("[rebase]\nautoStash", DIVERGE + "echo edit > b; git rebase -q side || :"),
        ("[pull]\nrebase", DIVERGE + "git pull -q . side || :"),
    ],
)
def test_a_setting_gives_the_commit_that_bare_git_makes(home, ws, start, setting, script):
    project(ws)
    populate(home, {"attributes": "a text\n"})
    script = f"{DATES}{script}; git rev-parse HEAD"
    without = bare(shutil.copytree(ws, home / "control"), script)
    configure(home / ".gitconfig", setting)
    expected = bare(shutil.copytree(ws, home / "twin"), script)
    result = start().script(script)
    assert result.data["stdout"] == expected != without
    assert "not honoured" not in result.output


def test_credentials_hosts_and_programs_that_shape_no_commit_stay_outside(home, ws, start):
    project(ws)
    keys = (
        *("credential.helper", "http.extraHeader", "user.signingKey", "url.decoy.insteadOf", "alias.x"),
        *("lfs.url", "core.sshCommand", "gpg.program", "github.token", "diff.external", "hook.x.token"),
    )
    for key in keys:
        git(ws, "config", "--global", key, "decoy")
    seen = start().script("git config --list; cat ~/.gitconfig*").data["stdout"]
    assert "me@example.org" in seen
    assert "decoy" not in seen


@pytest.mark.sweep(3)
@pytest.mark.parametrize(
    ("file", "setting", "key"),
    [
        ("ws/.git/config", "[core]\nattributesFile = ~/.job", "core.attributesfile"),
        ("ws/.git/config", "[user]\nemail = a@example.org\n[include]\npath = ~/.job", "user.email"),
        (".gitconfig", "[lfs]\nstorage = ~/store", "lfs.storage"),
        ("ws/.git/config", '[filter "used"]\nclean = cat\n[include]\npath = ~/.job', None),
    ],
)
def test_both_sides_are_told_of_a_setting_that_was_not_honoured(home, ws, start, file, setting, key):
    project(ws)
    populate(home, {"ws/.gitattributes": "a filter=used\n"})
    configure(home / file, setting)
    agent = start()
    assert "not honoured" not in agent.script("git log; echo two > a").output
    for text in (agent.run("git commit -am two").output, agent.guard.diff()):
        assert re.findall(r"setting (\S+) was not honoured", text) == ([key] if key else [])


def test_an_inner_repository_that_should_have_another_author_is_named(home, ws, start):
    project(ws / "inner")
    configure(home / ".gitconfig", '[includeIf "gitdir:inner/"]\npath = .job')
    agent = start()
    agent.run("git -C inner commit --allow-empty -m x")
    assert "in inner: the user's git setting user.email was not honoured" in agent.guard.diff()


@both_backends
@pytest.mark.parametrize("file", ["system", ".gitconfig", "ws/.git/config"])
def test_git_lfs_commits_the_pointer_that_bare_git_does(home, ws, start, file):
    need("git-lfs")
    project(ws)
    configure(home / file, LFS)
    populate(ws, {".gitattributes": "*.psd filter=lfs diff=lfs merge=lfs -text\n"})
    script = "echo art > logo.psd; git add logo.psd; git commit -qm logo; git cat-file -p HEAD:logo.psd"
    expected = bare(shutil.copytree(ws, home / "twin"), script)
    result = start().script(script)
    assert result.data["stdout"] == expected
    assert "oid sha256:" in expected


def test_another_host_gets_the_same_settings(home, ws):
    project(ws)
    populate(home, {".config/git/ignore": "*.swp\n", ".config/git/attributes": "a text\n", "far/x": ""})
    configure(home / ".gitconfig", '[includeIf "onbranch:main"]\npath = .job')
    script = "git config user.email; git check-ignore x.swp; git check-attr text a"
    lines = with_git(make_job(ws, argv=["sh", "-c", script]), {}, f"'{home}/far'", places={})
    assert bare(ws, f"export HOME={home}/nowhere\n{lines}") == bare(ws, script)


def test_a_warm_command_reads_no_settings_until_one_changes(home, ws, start, monkeypatch):
    project(ws)
    configure(home / ".gitconfig", "[include]\npath = .job")
    agent = start()
    for _ in range(6):  # until the repository's folders are watched
        agent.run("git config user.email")
    with monkeypatch.context() as patch:
        patch.setattr("agentguard.core.git.settings_for", None)
        assert agent.run("git config user.email").data["stdout"] == "job@example.org\n"
    configure(home / ".job", "email = new@example.org")
    assert agent.run("git config user.email").data["stdout"] == "new@example.org\n"
