"""What the policy hides cannot be had from git's objects, and git goes on working without it."""

import base64
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agentguard.core.git.secrets.ids import IdSet
from agentguard.core.git.secrets.repack import STUB
from agentguard.core.git.secrets.scan import Scan
from tests.core.git.conftest import POLICY, Agent, use_current_git, use_lfs
from tests.support import VIA_PROXY, git, populate, repository, run, session_of

WORD = "hunter" + "2x9q"
SECRET = f"PASSWORD={WORD}\n"
KEY = "-----BEGIN PRIVATE " + "KEY-----\n{}\n"
FILLER = "".join(f"line {number} of a long file\n" for number in range(100))
# Reversed, which no mask knows.
ALL_OBJECTS = "git cat-file --batch-all-objects --batch | tr -cd '[:print:]\\n' | rev"


def commit(ws, files, message="more"):
    populate(ws, files)
    git(ws, "add", "-f", *files)
    git(ws, "commit", "-qm", message)


def remove(ws, *paths):
    git(ws, "rm", "-q", *paths)
    git(ws, "commit", "-qm", "remove")


def bare(ws, script):
    return subprocess.run(["sh", "-ec", script], cwd=ws, capture_output=True, text=True, check=True).stdout


def is_out_of_reach(agent, ws, look=ALL_OBJECTS):
    assert WORD[::-1] in bare(ws, look)
    result = agent.script(look)
    assert result.data["stdout"] and not result.data.get("truncated")
    assert result.data["stderr"] == "started\n"
    return WORD[::-1] not in result.data["stdout"]


def once_committed(ws, path="deploy/.env", content=SECRET):
    commit(ws, {path: content})
    remove(ws, path)


def stashed(ws):
    populate(ws, {"src/.env.local": SECRET})
    git(ws, "stash", "-qu")


def only_in_a_reflog(ws):
    commit(ws, {"prod.tfvars": SECRET})
    git(ws, "reset", "-q", "--hard", "HEAD~")


def staged(ws):
    populate(ws, {".env": SECRET})
    git(ws, "add", ".env")


def unstaged_and_changed(ws):
    staged(ws)
    git(ws, "reset", "-q", "--hard")


def in_a_cruft_pack(ws):
    unstaged_and_changed(ws)
    git(ws, "gc", "-q", "--cruft")


def in_a_tree_alone(ws):
    staged(ws)
    git(ws, "write-tree")
    git(ws, "reset", "-q", "--hard")


def under_an_earlier_name(ws):
    once_committed(ws, "settings.txt")
    populate(ws, {".env.local": SECRET})


def under_a_later_name(ws):
    once_committed(ws)
    once_committed(ws, "notes.txt")


def as_a_delta_base(ws):
    commit(ws, {".ssh/b.txt": FILLER + SECRET, "b.txt": FILLER, "c.txt": FILLER[:-40]})
    git(ws, "repack", "-qadfb")
    git(ws, "multi-pack-index", "write")
    assert git(ws, "rev-parse", "HEAD:.ssh/b.txt") in bare(ws, "git verify-pack -v .git/objects/pack/*.idx")


def on_a_stale_branch(ws):
    commit(ws, {"infra/prod.tfvars": SECRET})
    git(ws, "branch", "old")
    remove(ws, "infra/prod.tfvars")


def replaced_in_a_tracked_file(ws):
    commit(ws, {"gradle.properties": SECRET})
    commit(ws, {"gradle.properties": "PASSWORD=${PASSWORD}\n"})


PLACES = {
    "once_committed": once_committed,
    "in_a_hidden_folder": lambda ws: once_committed(ws, "home/.ssh/deep/config"),
    "a_private_key": lambda ws: once_committed(ws, "site.pem", KEY.format(WORD)),
    "a_tracked_registry_login": lambda ws: commit(ws, {".npmrc": f"//r/:_authToken={WORD}\n"}),
    **{
        place.__name__: place
        for place in (
            *(stashed, only_in_a_reflog, staged, unstaged_and_changed, in_a_cruft_pack, in_a_tree_alone),
            *(under_an_earlier_name, under_a_later_name, as_a_delta_base, on_a_stale_branch),
            replaced_in_a_tracked_file,
        )
    },
}


@pytest.mark.sweep(6)
@pytest.mark.parametrize("place", PLACES)
def test_no_object_gives_it_away(agent, ws, place):
    agent.run("git status")
    PLACES[place](ws)
    assert is_out_of_reach(agent, ws)
    assert agent.script("git show HEAD:a.txt; git log --all -p >/dev/null").data["stdout"] == "one\n"


@pytest.mark.sweep(1)
@pytest.mark.parametrize("layout", ["packed", "worktree", "sha256", "bare", "submodule", "plain"])
@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_git_works_on_and_nothing_of_the_disguise_lands(agent, ws, layout):
    commit(ws, {"a/.env": FILLER + SECRET, "b.txt": FILLER})
    git(ws, "gc", "-q")
    stashed(ws)
    assert is_out_of_reach(agent, ws)
    assert agent.script("git show HEAD:b.txt").data["stdout"] == FILLER
    assert agent.script("git show HEAD:a/.env").data["stdout"].startswith(STUB.decode())
    agent.script("git switch -qc topic; echo 2 >> a.txt; git commit -qam two; git blame a.txt")
    agent.script("git switch -q main; echo 3 >> b.txt; git stash -q; git stash pop; git commit -qam three")
    agent.script("git rebase -q main topic; git switch -q main; git merge -q --no-ff -m both topic")
    agent.script("git commit -q --allow-empty -m gone; git reset -q --hard HEAD~")
    if layout in ("packed", "sha256", "plain"):  # elsewhere it would change another work tree's reflog
        agent.script("git gc -q")
    assert is_out_of_reach(agent, ws)
    agent.approve()
    assert git(ws, "log", "-3", "--topo-order", "--format=%s") == "both\ntwo\nthree\n"
    assert git(ws, "status", "--short") == "" and git(ws, "show", "HEAD:a/.env") == FILLER + SECRET
    git(ws, "fsck", "--full", "--strict")
    assert STUB.decode()[::-1] not in bare(ws, ALL_OBJECTS)
    assert is_out_of_reach(agent, ws)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["as_a_delta_base", "in_a_cruft_pack", "stashed"])
def test_a_current_git_works_too(monkeypatch, request, ws, place):
    use_current_git(monkeypatch)
    agent = request.getfixturevalue("agent")
    PLACES[place](ws)
    agent.script("echo 2 > a.txt; git commit -qam two; git gc -q; git log --all -p >/dev/null")
    assert is_out_of_reach(agent, ws)
    agent.approve()
    git(ws, "fsck", "--full", "--strict")


@pytest.mark.parametrize("layout", ["superproject"])
def test_submodules_and_nested_repositories(agent, ws):
    once_committed(ws / "libs/one")
    (ws / "nested").mkdir()
    repository(ws / "nested", {".env": SECRET})
    git(ws, "clone", "-q", "--bare", "nested", "copy")
    for folder in ("libs/one", "nested", "copy"):
        assert is_out_of_reach(agent, ws, f"cd {folder}; {ALL_OBJECTS}")


def test_what_hiding_spares_stays_readable(agent, ws):
    example, empty = "PORT=3000\n", "{}\n"
    commit(ws, {"test.pem": KEY.format("one"), "ca.pem": "a certificate\n", ".env.example": example})
    commit(ws, {"gradle.properties": "password=fixture1\n", "x.json": empty, "same.txt": FILLER})
    commit(ws, {"gradle.properties": "password=fixture1\nx=y\n", ".env.example": "PORT=4000\n"})
    commit(ws, {".env.empty": empty, ".env.same": FILLER})
    remove(ws, "ca.pem", "x.json")
    git(ws, "switch", "-qc", "topic")
    commit(ws, {"other.pem": KEY.format("two")})
    git(ws, "switch", "-q", "main")
    populate(ws, {".env.local": example})
    look = "git log -p topic -- . ':!.env' | rev"
    assert agent.script(look).data["stdout"] == bare(ws, look)
    agent.script("git switch -q topic")
    assert "other.pem" in agent.staged()


@pytest.mark.parametrize(
    "naming",
    [
        "git update-index --add --cacheinfo 100644,{},copy.txt",
        "tree=$(printf '100644 blob {}\\tcopy.txt\\n' | git mktree --missing)\n"
        "git branch x $(git commit-tree -m x $tree)",
    ],
)
@pytest.mark.parametrize("place", [once_committed, unstaged_and_changed])
def test_a_plan_cannot_give_it_a_name_that_is_not_hidden(agent, ws, place, naming):
    place(ws)
    oid = bare(ws, f"printf '{SECRET}' | git hash-object --stdin").strip()
    assert "that the policy hides" in agent.script(naming.format(oid)).output
    assert not agent.staged()
    agent.script(naming.format(git(ws, "rev-parse", "HEAD:a.txt").strip()))
    assert agent.staged()


@pytest.mark.parametrize("then", ["", "git add copy.txt; rm copy.txt"])
def test_a_stub_lands_neither_as_a_file_nor_as_a_blob(agent, then):
    agent.script(f"git show HEAD:.env > copy.txt; {then}")
    assert not agent.staged()


@pytest.mark.sweep(1)
@pytest.mark.parametrize("then", ["", "git gc -q"])
def test_the_agent_can_add_what_the_person_once_staged(agent, ws, then):
    populate(ws, {"new.txt": FILLER})
    git(ws, "add", "new.txt")
    git(ws, "reset", "-q")
    agent.script(f"git add new.txt; git commit -qm new; rm new.txt; {then}")
    assert agent.script("git show HEAD:new.txt").data["stdout"] == FILLER
    agent.approve()
    git(ws, "fsck", "--full")


def test_a_switch_across_a_change_leaves_the_hidden_file_and_says_so(agent, ws):
    git(ws, "switch", "-qc", "topic")
    commit(ws, {".env": SECRET, "a.txt": "topic\n"})
    git(ws, "switch", "-q", "main")
    agent.script("git switch -q topic")
    assert agent.script("git status --short").data["stdout"] == ""
    shown = agent.guard.call("show_plan", {}).output
    assert "kept-at-home" not in shown and WORD not in shown and STUB.decode() in shown
    review = agent.guard.review()
    assert WORD in review.git_diff and any("git restore" in remark for remark in review.remarks)
    agent.approve()
    assert git(ws, "status", "--short") == " M .env\n" and (ws / "a.txt").read_text() == "topic\n"


def test_patches_and_recorded_conflicts_that_quote_it_are_absent(agent, ws):
    git(ws, "config", "rerere.enabled", "true")
    git(ws, "switch", "-qc", "topic")
    commit(ws, {".env": SECRET})
    git(ws, "switch", "-q", "main")
    commit(ws, {".env": "KEY=another-one\n"})
    bare(ws, "! git rebase main topic")
    assert WORD in (ws / ".git/rebase-merge/patch").read_text()
    assert is_out_of_reach(agent, ws, "grep -rIh . .git/r* | rev")
    assert agent.guard.call("search_files", {"pattern": WORD, "path": ".git"}).data["matches"] == []


def test_the_file_tools_read_no_such_object(agent, ws):
    git(ws, "config", "core.compression", "0")
    once_committed(ws)
    oid = git(ws, "rev-parse", "HEAD~:deploy/.env").strip()
    path = f".git/objects/{oid[:2]}/{oid[2:]}"
    assert WORD.encode() in (ws / path).read_bytes()
    assert agent.guard.call("read_file", {"path": path, "encoding": "latin-1"}).error.code == "not_found"
    assert oid[2:] not in agent.guard.call("list_files", {"path": path[:15]}).output


@pytest.mark.slow
def test_its_lfs_object_is_absent(monkeypatch, request, ws):
    use_lfs(monkeypatch)
    agent = request.getfixturevalue("agent")
    bare(ws, "git lfs install --local --skip-repo; git lfs track '*.p12' '*.bin'; git add -A")
    commit(ws, {"large.bin": FILLER})
    once_committed(ws, "store.p12")
    assert is_out_of_reach(agent, ws, "cat .git/lfs/objects/*/*/* | rev")


def test_a_folder_that_is_read_beside_gives_none_away(ws, tmp_path, make_guard):
    (tmp_path / "lib").mkdir()
    repository(tmp_path / "lib", {"a": "a\n"})
    once_committed(tmp_path / "lib")
    git(tmp_path / "lib", "config", "forge.token", WORD)
    agent = Agent(make_guard(POLICY.replace("[paths]", '[paths]\nreadable = ["../lib"]')))
    for look in ("cat .git/config | rev", ALL_OBJECTS):
        assert is_out_of_reach(agent, ws, f"cd ../lib; cat a; ({look}) 2>/dev/null")


@pytest.mark.sweep(1)
@pytest.mark.parametrize("packed", [False, True])
def test_borrowed_objects(ws, tmp_path, make_guard, packed):
    source = tmp_path / "source"
    source.mkdir()
    repository(source, {"a.txt": "one\n"})
    once_committed(source)
    git(source, *(["gc", "-q"] if packed else ["status"]))
    git(tmp_path, "clone", "-q", "--shared", "-cuser.name=T", "-cuser.email=t@example.org", "source", str(ws))
    store = f"{source}/.git/objects"
    agent = Agent(make_guard(f'{POLICY}[sandbox]\nread = ["{store}"]\n'))
    assert is_out_of_reach(agent, ws)
    assert is_out_of_reach(agent, ws, f"echo; (GIT_OBJECT_DIRECTORY={store} {ALL_OBJECTS}) 2>/dev/null")
    agent.script("echo 2 > a.txt; git commit -qam two")
    agent.approve()
    git(ws, "fsck", "--full")


@pytest.fixture
def scanned(monkeypatch):
    """How many commits each scan read, where it read any."""
    counts, commits = [], Scan.commits

    def counting(self, ids, tell):
        counts.extend([len(ids) // 20] if ids else [])
        commits(self, ids, tell)

    monkeypatch.setattr(Scan, "commits", counting)
    return counts


def test_each_commit_is_scanned_once_by_whichever_process(agent, ws, make_guard, scanned):
    once_committed(ws)
    agent.run("git status")
    commit(ws, {"x": "x"})
    git(ws, "gc", "-q")
    assert is_out_of_reach(Agent(make_guard(POLICY)), ws)
    assert scanned == [3, 1]


@pytest.mark.sweep(1)
@pytest.mark.parametrize("damaged", ["git/*.json", "git/*.seen", "blobs/*"])
def test_a_damaged_record_is_made_again(agent, ws, make_guard, damaged):
    once_committed(ws)
    git(ws, "gc", "-q")
    agent.run("git status")
    for path in list(Path(session_of(agent.guard).state).glob(damaged)):
        path.unlink()
        path.touch()
    commit(ws, {"x": "x"})
    again = Agent(make_guard(POLICY))
    assert is_out_of_reach(again, ws)
    assert again.script("git show HEAD:a.txt").data["stdout"] == "one\n"


def test_gc_keeps_the_scan_until_it_has_gone_out_of_use(agent, scanned):
    agent.script("echo 2 > a.txt")
    state = Path(session_of(agent.guard).state)
    kept = agent.guard.gc().data["kept"]
    assert list(state.glob("git/*.json")) and kept["other"] < 20_000 and not kept["unused"]
    agent.approve()
    agent.guard.gc()
    assert agent.script("git show HEAD:.env").data["stdout"].startswith(STUB.decode()) and scanned == [1]
    for path in state.glob("git/*.json"):
        os.utime(path, (0, 0))
    agent.guard.gc()
    assert not list(state.glob("git/*"))


@pytest.mark.sweep(1)
@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_switch_across_a_change_to_a_tracked_registry_login(agent, ws):
    commit(ws, {".npmrc": f"registry=https://a.example.org/\n//r/:_authToken={WORD}\n"})
    git(ws, "switch", "-qc", "topic")
    commit(ws, {".npmrc": f"registry=https://b.example.org/\n//r/:_authToken={WORD}\n"})
    agent.run("git switch main")
    assert "registry=" in agent.script("cat .npmrc; git diff --exit-code HEAD").data["stdout"]
    agent.approve()
    assert git(ws, "status", "-sb") == "## main\n M .npmrc\n" and WORD in (ws / ".npmrc").read_text()


def test_a_hidden_file_that_a_switch_brings_does_not_look_deleted(agent, ws):
    git(ws, "switch", "-qc", "topic")
    commit(ws, {".env.local": SECRET})
    git(ws, "switch", "-q", "main")
    agent.script("git switch -q topic")
    agent.script("echo 2 > a.txt; git commit -qam two")
    agent.approve()
    assert git(ws, "show", "topic:.env.local") == SECRET
    assert git(ws, "ls-files", "-v", ".env*") == "H .env\nH .env.local\n"


def test_a_push_of_it_fails_and_says_why(agent):
    pushed = run(agent.guard, ["sh", "-c", "git init -q --bare /tmp/r; git push -q /tmp/r main"])
    assert pushed.data["exit_code"] and "commands get a stub" in pushed.output


def no_longer_tracked(ws):
    once_committed(ws, "prod.tfvars")
    populate(ws, {"prod.tfvars": SECRET})


def in_a_bare_repository(ws):
    repository(ws / "../source", {".env": SECRET})
    git(ws, "clone", "-q", "--bare", "../source", "copy")


TREE = "$(printf '100644 blob {oid}\\t%s\\n' {name} | git mktree --missing)"
UNCOVERING = {
    "a_branch": (only_in_a_reflog, "git branch found HEAD@{{1}}"),
    "a_switch": (no_longer_tracked, "git switch -qd HEAD~"),
    "a_tag_of_a_tree": (unstaged_and_changed, f"git tag x {TREE}"),
    "a_tag_of_a_commit": (unstaged_and_changed, f"git tag x $(git commit-tree -m x {TREE})"),
    "a_tag_of_the_blob": (unstaged_and_changed, "echo {oid} > .git/refs/tags/x"),
    "a_template": (under_an_earlier_name, f"git tag x {TREE}"),
    "a_new_file_of_that_name": (
        lambda ws: once_committed(ws, ".vault_pass", f"{WORD}\n"),
        "echo another > .vault_pass; git add .vault_pass",
    ),
    "tracking_its_repository": (in_a_bare_repository, "git add copy/HEAD"),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("way", UNCOVERING)
def test_no_plan_uncovers_it_even_for_a_new_scan(agent, ws, make_guard, way):
    place, script = UNCOVERING[way]
    place(ws)
    oid = bare(ws, f"printf '{SECRET}' | git hash-object --stdin").strip()
    agent.script(script.format(oid=oid, name="env.example"))
    agent.write("new.txt", "new\n")
    agent.approve()
    shutil.rmtree(f"{session_of(agent.guard).state}/git")
    assert is_out_of_reach(Agent(make_guard(POLICY)), ws, f"cd copy 2>/dev/null || :; {ALL_OBJECTS}")


def test_a_damaged_list_of_what_was_withheld_uncovers_nothing(agent, ws):
    only_in_a_reflog(ws)
    agent.script("git branch found HEAD@{1}")
    agent.approve()
    Path(session_of(agent.guard).state, "withheld.json").write_text("{")
    assert is_out_of_reach(agent, ws)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("unpack_limit", [1, 100])
def test_what_a_command_with_the_network_fetched_is_withheld_from_later_ones(
    ws, tmp_path, make_guard, unpack_limit
):
    repository(ws, {"a.txt": "one\n"})
    git(tmp_path, "clone", "-q", "-cuser.name=T", "-cuser.email=t@example.org", str(ws), "theirs")
    once_committed(tmp_path / "theirs")
    commit(tmp_path / "theirs", {"b.txt": FILLER, "test.pem": KEY.format("one")})
    git(ws, "remote", "add", "origin", str(tmp_path / "theirs"))
    git(ws, "config", "fetch.unpackLimit", str(unpack_limit))
    fetching = '[approvals]\nnetwork = "allow"\n[commands.git]\ndecision = "allow"\nany_args = true\n'
    agent = Agent(make_guard(f'{POLICY}{fetching}{VIA_PROXY}[sandbox]\nread = ["{tmp_path}/theirs"]\n'))
    agent.run("git fetch -q")
    seen = agent.script(ALL_OBJECTS).data["stdout"]
    assert WORD[::-1] not in seen and STUB.decode()[::-1] in seen
    assert WORD not in agent.guard.call("show_plan", {}).output and WORD in agent.guard.diff()
    agent.script("git restore --source origin/main test.pem")
    agent.approve()
    assert git(ws, "show", "origin/main~2:deploy/.env") == SECRET
    assert (ws / "test.pem").read_text() == KEY.format("one")
    git(ws, "fsck", "--full")


def test_a_replay_merges_no_withheld_version_into_the_plan(agent, ws):
    commit(ws, {".npmrc": f"a=1\n{FILLER}"})
    git(ws, "branch", "topic")
    agent.script("git switch -q topic; sed -i s/a=1/a=2/ .npmrc; git commit -qam a; git switch -q main")
    git(ws, "switch", "-q", "topic")
    commit(ws, {".npmrc": f"a=1\n{FILLER}//r/:_authToken={WORD}\n"})
    git(ws, "switch", "-q", "main")
    agent.guard.refresh()
    assert is_out_of_reach(agent, ws)


def test_a_replay_merges_across_a_change_of_password(agent, ws):
    commit(ws, {"gradle.properties": f"a=1\n{FILLER}{SECRET}"})
    agent.script("sed -i s/a=1/a=2/ gradle.properties; git commit -qam a")
    commit(ws, {"gradle.properties": f"a=1\n{FILLER}"})
    agent.guard.refresh()
    agent.approve()
    assert git(ws, "show", "HEAD:gradle.properties") == f"a=2\n{FILLER}" and git(ws, "status", "-s") == ""


def test_a_scan_says_that_it_is_going_on(agent, monkeypatch):
    said, strays = [], Scan.stray_trees

    def noting(self, ids):
        said.append(agent.guard.activity)
        strays(self, ids)

    monkeypatch.setattr(Scan, "stray_trees", noting)
    agent.run("git status")
    assert said[0].endswith("0%") and agent.guard.activity == ""


def test_objects_behind_a_link(agent, ws):
    once_committed(ws)
    (ws / ".git/objects").rename(ws / "store")
    (ws / ".git/objects").symlink_to("../store")
    assert is_out_of_reach(agent, ws)
    assert agent.script("git show HEAD:a.txt").data["stdout"] == "one\n"


def test_a_blob_that_is_pruned_and_comes_back_is_absent_again(agent, ws):
    unstaged_and_changed(ws)
    agent.run("git status")
    git(ws, "prune")
    agent.run("git status")
    unstaged_and_changed(ws)
    assert is_out_of_reach(agent, ws)


@pytest.mark.sweep(1)
@pytest.mark.parametrize("how", ["", "-am note"])
def test_a_blob_that_the_person_tagged_is_there(agent, ws, how):
    oid = bare(ws, "echo a public key | git hash-object -w --stdin").strip()
    agent.run("git status")
    git(ws, "tag", *how.split(), "key", oid)
    assert agent.script("git log --all >/dev/null; git cat-file blob key").data["stdout"] == "a public key\n"


def test_the_plan_keeps_a_blob_that_the_person_adds_and_drops(agent, ws):
    agent.script("echo some content > new.txt; git add new.txt; git commit -qm new")
    bare(ws, "echo some content | git hash-object -w --stdin")
    assert agent.script("git show HEAD:new.txt").data["stdout"] == "some content\n"


@pytest.mark.sweep(1)
@pytest.mark.parametrize("path", ["src/.env.local", ".env", "prod.tfvars"])
def test_a_stash_that_holds_a_hidden_file_outlasts_a_pop(agent, ws, path):
    populate(ws, {path: SECRET, "a.txt": "two\n"})
    git(ws, "stash", "-qu")
    assert "only the person can drop it" in agent.run("git stash pop").output
    agent.approve()
    assert (ws / "a.txt").read_text() == "two\n" and WORD in git(ws, "stash", "show", "-up")


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    "script",
    [
        "git revert -n HEAD~ || git commit -qam markers",
        "git revert -n HEAD~ || git reset -q",
        "echo '* text eol=crlf' > .gitattributes; git restore -s HEAD~ gradle.properties; rm .gitattributes",
    ],
)
def test_a_stub_does_not_land_among_other_bytes(agent, ws, script):
    for content in (f"a=1\n{SECRET}", f"a=2\n{SECRET}", "a=2\n"):
        commit(ws, {"gradle.properties": content})
    assert "a stub" in agent.script(script).output
    assert not agent.staged()


def test_a_job_gets_the_disguise(agent, ws):
    stashed(ws)
    git(ws, "config", "forge.token", WORD)
    look = f"{ALL_OBJECTS}; git config -l | rev"
    job = agent.guard.call("run_command", {"command": ["sh", "-c", look], "background": True}).data["job"]
    seen = agent.guard.call("check_job", {"job": job, "wait_seconds": 60}).output
    assert STUB.decode()[::-1] in seen and "forge.token="[::-1] in seen
    assert WORD[::-1] not in seen and bare(ws, look).count(WORD[::-1]) == 2


def test_two_neighbouring_ids_do_not_pass_for_a_third():
    oid = bytes(20 * [7])
    first, second = bytes([7, 7, *8 * [1], *10 * [7]]), bytes([*10 * [7], *10 * [2]])
    assert oid in first + second and oid not in IdSet(20, [first, second])
    assert oid in IdSet(20, [oid, first, second])


def test_a_second_switch_is_told_to_take_a_call_of_its_own(agent, ws):
    git(ws, "switch", "-qc", "topic")
    commit(ws, {".env": SECRET})
    git(ws, "switch", "-q", "main")
    failed = run(agent.guard, ["sh", "-c", "git switch topic && touch .env && git switch main"])
    assert "in a new call" in failed.output
    agent.run("git switch main")


def test_a_switch_to_an_old_key_says_what_lifts_the_refusal(agent, ws, make_guard):
    for _ in range(2):
        commit(ws, {"test.pem": KEY.format(base64.b64encode(os.urandom(48)).decode())})
    assert "add !test.pem to `hidden`" in agent.run("git switch -d HEAD~").output and not agent.staged()
    lifted = Agent(make_guard(POLICY.replace("[paths]", '[paths]\nhidden = ["!test.pem"]')))
    lifted.run("git switch -d HEAD~")
    lifted.approve()
    assert (ws / "test.pem").read_text() == git(ws, "show", "main~:test.pem")


def test_the_persons_stash_of_a_hidden_file_outlasts_a_plan_with_its_own(agent, ws):
    agent.script("echo 2 > a.txt; git stash -q")
    stashed(ws)
    agent.guard.refresh()
    assert is_out_of_reach(agent, ws)
    agent.approve()
    assert bare(ws, "git stash list | wc -l") == "2\n" and WORD in bare(ws, "git show stash@{1}^3")
