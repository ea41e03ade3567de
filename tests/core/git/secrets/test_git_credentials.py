"""No credential in a repository's settings or records reaches the agent, and none is lost to the person."""

import os

import pytest

from agentguard.core.git.formats import disk
from agentguard.core.git.secrets.credentials import settings_without_credentials
from tests.core.git.conftest import use_current_git
from tests.support import git, populate

WORD = "hunter" + "2x9q"
URL = f"https://me:{WORD}@example.org/r"
TOKEN = "0123abcd" * 5


@pytest.mark.parametrize(
    ("written", "key", "left"),
    [
        (f'[remote "a"]\nurl = {URL}', "remote.a.url", "https://example.org/r"),
        (f'[remote "a"]\nurl = https://me:a/{WORD}@b@example.org/r', "remote.a.url", "https://example.org/r"),
        (f'[remote "a"]\nurl = https://{TOKEN}@example.org/r', "remote.a.url", "https://example.org/r"),
        (
            f'[remote "a"]\nurl = https://me@corp.org:{WORD}@example.org/r',
            "remote.a.url",
            "https://example.org/r",
        ),
        (f'[remote "a"]\nurl = https://{WORD}:@example.org/r', "remote.a.url", "https://example.org/r"),
        (f"[core]\nsshCommand = sshpass -p {WORD} ssh", "core.sshcommand", "sshpass  ssh"),
        (f"[credential]\nhelper = !printf password=%s {WORD}", "credential.helper", ""),
        (f"[hooks]\nchat = https://x.org/services/T01/B02/{TOKEN}", "hooks.chat", "https://x.org/services/"),
        (f"[hooks]\nchat = https://x.org/webhooks/123/{TOKEN}", "hooks.chat", "https://x.org/webhooks/"),
        (f'[remote "a"]\nurl = https://me:a {WORD}@example.org/r', "remote.a.url", "https://example.org/r"),
        (f'[remote "a"]\nurl = me:{WORD}@example.org:r', "remote.a.url", "example.org:r"),
        (f"[gitcvs]\ndbPass = {WORD}", "gitcvs.dbpass", ""),
        (f"[lfs]\nurl = https://example.org/r?access_token={WORD}", "lfs.url", "https://example.org/r?"),
        (f'[url "{URL}"]\ninsteadOf = x:', "url.https://example.org/r.insteadof", "x:"),
        (f'[http "https://a/"]\nextraheader = "A: basic \\\n{WORD}"', "http.https://a/.extraheader", ""),
        (f"[http] proxy = me:{WORD}@proxy:8080", "http.proxy", "proxy:8080"),
        (f'[credential]\nhelper = "!f() {{ echo password={WORD}; }}; f"', "credential.helper", ""),
        (f"[sendemail]\nsmtpPass = {WORD}", "sendemail.smtppass", ""),
        (f"[forge]\ntoken = {WORD}\r\n", "forge.token", ""),
        (f"[alias]\nup = !curl -u me:{WORD} x", "alias.up", "!curl  x"),
        (f'[remote "a"]\n# url = {URL}\n;extraheader = {WORD}\nurl = x', "remote.a.url", "x"),
    ],
)
def test_a_credential_goes_and_its_key_stays(written, key, left):
    shown = settings_without_credentials(written.encode()).decode()
    assert WORD not in shown and TOKEN not in shown
    assert disk.parse(shown) == [(key, left)]


def test_ordinary_settings_stay_as_they_are():
    text = (
        b'# mine\r\n[remote "token"]\n\turl = ssh://git@example.org:22/r\n\turl = git@example.org:a/token\n'
        b"\turl = https://me@example.org/r\n\tfetch = +refs/heads/auth:refs/remotes/auth\n"
        b"[user]\n\tsigningkey = 0123ABCD4567\n[credential]\n\thelper = store\n[http]\n\temptyAuth\n"
        b"\tproxy = http://proxy:8080\n[alias]\n\tp = push -u origin\n"
    )
    assert settings_without_credentials(text) == text


@pytest.mark.parametrize(
    "helper",
    [
        r"""!f() { [ -z "$GIT_TOKEN" ] || printf "username=token\npassword=%s\n" "$GIT_TOKEN"; }; f""",
        '!f() { echo "password=$TOKEN"; }; f',
        '!f() { echo password="$(cat ~/token)"; }; f',
    ],
)
def test_a_helper_that_looks_its_password_up_stays(tmp_path, helper):
    git(tmp_path, "config", "-f", "config", "credential.https://example.org.helper", helper)
    written = (tmp_path / "config").read_bytes()
    assert settings_without_credentials(written) == written


def git_folder(ws):
    return os.path.join(ws, git(ws, "rev-parse", "--git-common-dir").strip())


def plant(ws):
    git(ws, "remote", "add", "origin", URL)
    git(ws, "config", "extensions.worktreeConfig", "true")
    git(ws, "config", "--worktree", "http.extraHeader", f"Authorization: Basic {WORD}")
    included = "../more.inc" if (ws / ".git").is_dir() else "info/more.inc"
    populate(git_folder(ws), {included: f"[forge]\n\ttoken = {WORD}\n"})
    git(ws, "config", "include.path", included)
    git(ws, "update-ref", "-m", f"pull {URL}", "HEAD", git(ws, "commit-tree", "-mx", "HEAD^{tree}").strip())
    head = git(ws, "rev-parse", "HEAD").strip()
    populate(git_folder(ws), {"FETCH_HEAD": f"{head}\t\tbranch 'main' of {URL}\n"})


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("layout", "backend"),
    [("plain", "namespaces"), ("worktree", "landlock"), ("plain", "landlock"), ("worktree", "namespaces")],
)
def test_commands_get_none_and_the_person_keeps_all(agent, ws):
    for _ in range(5):  # so that what follows is noticed by the watches
        agent.run("git status")
    plant(ws)
    assert git(ws, "config", "-l").count(WORD) == 3 and WORD in git(ws, "reflog")
    look = 'git remote -v; git config -l; git reflog; grep -rh . more.inc "$(git rev-parse --git-common-dir)"'
    seen = agent.script(f"{{ {look}; }} | rev").data["stdout"]
    assert "https://example.org/r"[::-1] in seen and WORD[::-1] not in seen

    for number in range(2):
        agent.script(f"echo {number} > a.txt; git add -A; git commit -qm {number}")
    assert WORD[::-1] not in agent.script("git reflog | rev").data["stdout"]
    agent.approve()
    assert git(ws, "config", "-l").count(WORD) == 3 and WORD in git(ws, "reflog")
    assert git(ws, "status", "--short") in ("", "?? more.inc\n")


def test_a_reflog_that_a_command_rewrites_keeps_its_address(agent, ws):
    plant(ws)
    agent.script("git reflog delete --rewrite HEAD@{1}")
    agent.approve()
    assert git(ws, "reflog", "--format=%gs") == f"pull {URL}\n"


@pytest.mark.parametrize("layout", ["superproject"])
def test_the_file_tools_get_none(agent, ws):
    plant(ws)
    git(ws / "libs/one", "config", "remote.origin.url", URL)
    call = agent.guard.call
    for path in (".git/config", ".git/logs/HEAD", ".git/FETCH_HEAD", ".git/modules/libs/one/config"):
        assert "https://example.org/r" in call("read_file", {"path": path}).output
    assert "token = \n" in call("read_file", {"path": "more.inc"}).data["text"]
    for path in (".", ".git"):
        assert call("search_files", {"pattern": WORD[:6], "path": path}).data["matches"] == []
    guesses = (call("edit_file", {"path": ".git/config", "old": it, "new": ""}) for it in (WORD, WORD + "x"))
    assert len({guess.error.code for guess in guesses}) == 1


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("layout", "backend"), [("plain", "namespaces"), ("sha256", "landlock")])
def test_reflogs_in_reftables(monkeypatch, request, ws, layout, backend):
    use_current_git(monkeypatch)
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    agent = request.getfixturevalue("agent")
    git(ws, "config", "reftable.blockSize", "400")  # so that the logs get several blocks and an index
    for number in range(20):
        commit = git(ws, "commit-tree", f"-m{number}", "-pHEAD", "HEAD^{tree}").strip()
        git(ws, "update-ref", "-m", f"pull {URL}{number}" if number % 3 else "other", "HEAD", commit)
    look = "git reflog --format=%H%gs HEAD main"
    real = git(ws, *look.split()[1:])
    assert WORD in real
    assert agent.script(look).data["stdout"] == real.replace(f"me:{WORD}@", "")

    earlier = git(ws, "reflog", "--format=%H%gs", "main")
    agent.script("echo 2 > a.txt; git commit -qam two; git branch -m trunk; git pack-refs")
    assert WORD[::-1] not in agent.script("git reflog --all | rev").data["stdout"]
    assert WORD not in agent.guard.call("show_plan", {}).output
    agent.approve()
    assert git(ws, "reflog", "--format=%H%gs", "trunk").endswith(earlier)
    git(ws, "fsck")
