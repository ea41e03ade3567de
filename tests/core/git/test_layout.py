from types import SimpleNamespace

import pytest

from agentguard.core.git.formats import disk
from agentguard.core.git.layout import head, lock_for, outside_folder, place, role
from tests.support import git, repository

FOLDERS = [
    ".git",
    "vendor/lib/.git",
    ".git/modules/libs/one",
    ".git/modules/a/modules/b",
    ".git/worktrees/topic",
    "/srv/main/.git",
    "/srv/main/.git/worktrees/topic",
]
DATA = {
    "objects/ab/" + "c" * 38: "object",
    "objects/ab/" + "c" * 62: "object",
    f"objects/pack/pack-{'d' * 40}.idx": "object",
    "index": "index",
    "HEAD": "ref",
    "packed-refs": "ref",
    "refs/heads/feature/caf\u00e9": "ref",
    "refs/stash": "ref",
    "refs/jj/keep/one": "ref",
    "config": "config",
    "logs/refs/heads/main": "data",
    "COMMIT_EDITMSG": "data",
    "rebase-merge/git-rebase-todo": "data",
}
SETTINGS = [
    *["CONFIG", "config.worktree", "commondir", "gitdir", "hooks/pre-commit"],
    *["info/attributes", "info/grafts", "info/sparse-checkout", "objects/info/alternates"],
    *["objects/info/commit-graph", "objects/pack/multi-pack-index", "refs/replace/" + "a" * 40],
    *["refs/Replace/a", "refs/notes/textconv/pdf", "refs/heads"],
    *["rebase-merge/other", "sequencer/other", "remotes/origin", "index.lock", "refs/heads/main.lock"],
    *["refs/heads/.git/config", "HEAD\n", "anything-new"],
]


@pytest.mark.parametrize("folder", FOLDERS)
def test_only_listed_data_may_change_in_any_git_folder(folder):
    assert {name: role(f"{folder}/{name}", False) for name in DATA} == DATA
    assert {role(f"{folder}/{name}", False) for name in SETTINGS} == {"protected"}
    assert [role(f"{folder}/{name}", True) for name in ("objects/ab", "refs/heads/a", "hooks", "HEAD")] == [
        *["object", "ref", "protected", "protected"]
    ]


def test_a_submodule_may_be_called_refs():
    folder = ".git/modules/docs/refs"
    assert {place(f"{folder}/{name}", False).folder for name in ("HEAD", "index", "refs/heads/a")} == {folder}


def test_a_git_folder_outside_may_have_any_name(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "store")
    assert {name: role(f"{tmp_path}/store/{name}", False) for name in DATA} == DATA
    assert {role(f"{tmp_path}/store/{name}", False) for name in (*SETTINGS, "x/.git/HEAD")} == {"protected"}


@pytest.mark.parametrize("name", [".GIT", ".Git", ".g\u200cit", ".git.", ".git ", "GIT~1"])
def test_other_spellings_of_the_folder_are_protected_whole(name):
    assert role(f"a/{name}/HEAD", False) == role(name, True) == "protected"


def test_a_pointer_is_protected_and_lookalikes_are_ordinary():
    assert role("sub/.git", False) == role("/srv/unknown/HEAD", False) == "protected"
    assert {role(path, False) for path in (".gitignore", ".github/config", "a.git/HEAD", "git/HEAD")} == {
        None
    }


def test_refs_and_the_index_have_locks():
    paths = [".git/index", ".git/refs/heads/a", ".git/logs/HEAD", "index"]
    assert list(map(lock_for, paths)) == [".git/index.lock", ".git/refs/heads/a.lock", None, None]


def test_the_second_root_needs_a_pointer_back(tmp_path, ws):
    main = tmp_path / "main"
    repository(main, {"a": "a"})
    git(main, "worktree", "add", "-q", str(tmp_path / "linked"))
    assert outside_folder(str(tmp_path / "linked")) == f"{main}/.git"
    assert outside_folder(str(main)) is None
    for target in (".git", ".git/worktrees/linked"):
        (ws / ".git").write_text(f"gitdir: {main}/{target}\n")
        assert outside_folder(str(ws)) is None


def test_a_forged_worktree_folder_cannot_name_another_repository(tmp_path, ws):
    repository(tmp_path / "main", {"a": "a"})
    forged = tmp_path / "forged"
    forged.mkdir()
    (forged / "gitdir").write_text(f"{ws}/.git\n")
    (forged / "commondir").write_text(f"{tmp_path}/main/.git\n")
    (ws / ".git").write_text(f"gitdir: {forged}\n")
    assert (disk.work_tree(str(forged)), disk.common_folder(str(forged))) == (
        str(ws),
        f"{tmp_path}/main/.git",
    )
    assert outside_folder(str(ws)) is None


def test_head_names_the_branch_also_from_a_subfolder(ws):
    repository(ws, {"src/a": "a"})
    inner = SimpleNamespace(path=str(ws / "src"))
    assert head(inner) == "main"
    git(ws, "switch", "-q", "--detach")
    assert head(inner) == git(ws, "rev-parse", "HEAD").strip()


@pytest.mark.parametrize(
    "text",
    [
        "[core]\n\thooksPath = a/b\n",
        '\ufeff[CORE] HOOKSPATH="a #b" ; why\r\n',
        "[core]\nbare\n# hooksPath = no\nhooksPath = a\\\nb\n",
        '[alias]\nx = "[core] hooksPath = no"\n[core "sub]"]\nhooksPath = no\n[core]\nhooksPath=a\\\\b\\"c',
    ],
)
def test_configuration_is_read_as_git_reads_it(tmp_path, text):
    file = tmp_path / "config"
    file.write_bytes(text.encode())
    ours = [value for key, value in disk.settings(str(file)) if key == "core.hookspath"]
    assert ours == git(tmp_path, "config", "-f", str(file), "--get-all", "core.hooksPath").splitlines()
