import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.core.files.draft import Draft
from agentguard.core.files.entries import Change, Entry, is_dir
from agentguard.core.files.view import Staged
from agentguard.core.files.workspace import Workspace
from agentguard.core.policy.model import Paths, Policy
from agentguard.core.review.summary import Review, _fold, render, summary
from agentguard.results import PlanAction
from tests.support import populate

TOKEN = "ghp_" + "aB3dE6gH9" * 4


def rendered(review):
    return "".join(render(review))


@pytest.fixture
def draft(ws, state_dir):
    workspace = Workspace(str(ws), Policy(paths=Paths(hidden=(".env",))), str(state_dir))
    yield Draft(workspace, Staged())
    workspace.close()


def review_of(draft, **fields):
    changes = [change for _, change in sorted(draft.edits.items()) if not is_dir(change.new)]
    return Review("default", "0" * 64, draft, changes, **fields)


def put(draft, path, type, mode, content):
    draft.put(path, Entry(type, mode, draft.blobs.put(content), len(content)))


def flags(draft, **fields):
    return re.findall(r"^  ! (.*)", summary(review_of(draft, **fields)), re.MULTILINE)


def test_the_summary_puts_risk_first_and_the_agents_words_last(ws, draft):
    populate(ws, {"old.py": "a\nb\n", "calc.py": "a - b\n"})
    draft.remove("old.py")
    draft.write("calc.py", b"a + b\n")
    review = review_of(
        draft,
        actions=[PlanAction("git fetch origin", "sub", "it uses the network")],
        conflicts=["calc.py"],
        summary="Fix add.\nTidy up.",
        reasons=["it read untrusted input"],
        git_lines=["1 new commit on main: Fix add"],
    )
    assert summary(review).splitlines() == [
        "Plan default: 2 changes, git data and 1 action",
        "Digest " + "0" * 64,
        "Look closely:",
        "  ! in conflict (`agentguard refresh` merges): calc.py",
        "  ! deleted: old.py",
        "  ! 1 action: effects outside the plan cannot be undone",
        "  ! needs review: it read untrusted input",
        "Actions (each runs once, after the files are applied):",
        "  $ git fetch origin",
        "    (in sub/; it uses the network)",
        "Changes:",
        "  modify calc.py  +1 -1",
        "  delete old.py  +0 -2",
        "Git:",
        "  * 1 new commit on main: Fix add",
        "The agent says:",
        "  > Fix add.",
        "  > Tidy up.",
    ]


def test_only_a_gained_execute_bit_is_flagged(ws, draft):
    populate(ws, {"was.sh": "a", "becomes.sh": "a"})
    (ws / "was.sh").chmod(0o755)
    draft.write("was.sh", b"b")
    put(draft, "becomes.sh", "file", 0o744, b"a")
    put(draft, "new.sh", "file", 0o755, b"a")
    assert flags(draft) == ["newly executable: becomes.sh, new.sh"]


def test_links_are_judged_by_where_the_whole_chain_leads(draft):
    targets = {"in": b"a.txt", "loop": b"loop", "out": b"../decoy", "via": b"out", "secret": b".env"}
    for name, target in targets.items():
        put(draft, name, "link", 0o777, target)
    assert flags(draft) == ["link that leads outside: out, via", "link to a hidden path: secret"]


def test_ci_and_build_files_are_flagged_at_any_depth_and_in_any_case(draft):
    for path in (".github/workflows/ci.yml", "lib/makefile", "web/package.json", "src/build_tools.py"):
        draft.write(path, b"x")
    assert flags(draft) == ["CI or build file: .github/workflows/ci.yml, lib/makefile, web/package.json"]


@pytest.mark.parametrize(
    "path", [".claude/settings.json", ".codex/config.toml", "app/.gemini/settings.json", "opencode.json"]
)
def test_the_settings_of_an_agents_client_are_flagged(guard, path):
    guard.call("write_file", {"path": path, "content": "{}"})
    assert f"! settings of an agent's client: {path}\n" in guard.diff()


def test_a_secret_is_flagged_where_it_is_added_and_shown_unredacted(ws, draft):
    populate(ws, {"had.txt": f"{TOKEN}\nold\n"})
    draft.write("had.txt", f"{TOKEN}\nnew\n".encode())
    draft.write("new.txt", f"{TOKEN}\n".encode())
    draft.write("wide.txt", f"key: {TOKEN}\n".encode("utf-16"))
    assert flags(draft, git_diff=f"+{TOKEN}\n") == ["looks like a secret: new.txt, wide.txt, git's data"]
    assert f"\n+{TOKEN}\n" in rendered(review_of(draft))


def test_a_split_hard_link_is_flagged(ws, draft):
    populate(ws, {"a.md": "a", "single.md": "a"})
    os.link(ws / "a.md", ws / "b.md")
    draft.write("a.md", b"b")
    draft.write("single.md", b"b")
    assert flags(draft) == ["hard link is split (its other names keep the old content): a.md"]


def test_big_folders_fold_small_ones_stay_and_no_diff_is_left_out(draft):
    paths = [f"gen/{n % 2}/{n}.txt" for n in range(200)] + ["README.md", "src/a.py", "src/b.py"]
    for path in paths:
        draft.write(path, b"x\n")
    review = review_of(draft)
    assert summary(review).splitlines()[3:] == [
        "  add    README.md  +1 -0",
        "  folder gen/0/*  (add 100)",
        "  folder gen/1/*  (add 100)",
        "  add    src/a.py  +1 -0",
        "  add    src/b.py  +1 -0",
        "  (folded by folder; `agentguard status --all` lists every path)",
    ]
    assert re.findall(r"add    (\S+)", summary(review, all=True)) == sorted(paths)
    assert re.findall(r"\+\+\+ b/(\S+)", rendered(review)) == sorted(paths)


@given(
    st.sets(st.lists(st.sampled_from(["a", "ab", "c"]), min_size=1, max_size=5).map("/".join)),
    st.integers(4, 12),
)
def test_folding_counts_each_change_once_under_a_label_that_covers_it(paths, room):
    rows = _fold([Change(path, None, None) for path in paths], room, top=True)
    assert len(rows) <= room
    assert sorted(change.path for _, group in rows for change in group) == sorted(paths)
    assert all(change.path.startswith(label.rstrip("*")) for label, group in rows for change in group)


def test_nothing_the_agent_writes_can_start_a_line_or_move_the_cursor(draft):
    forgery = "x\nDigest forged\rDigest forged\u2028Digest forged\x1b[2J\u202e"
    draft.write(f"{forgery}/Makefile", forgery.encode())
    text = rendered(
        review_of(
            draft,
            actions=[PlanAction(forgery, forgery, forgery)],
            conflicts=[forgery],
            summary=forgery,
            reasons=[forgery],
            git_lines=[forgery],
        )
    )
    assert [line for line in text.splitlines() if line.lstrip().startswith("Digest")] == [
        "Digest " + "0" * 64
    ]
    assert text.isascii() and "\x1b" not in text
    assert "\\u202e/Makefile" in text and "\n+Digest forged\\r" in text


def test_the_agents_words_cannot_scroll_the_risks_away(draft):
    draft.write("a", b"x")
    for words in ("x\n" * 500 + "end", "x" * 50_000 + "end"):
        review = review_of(draft, summary=words)
        assert len(summary(review)) < 2000 and summary(review).count("\n") < 24
        assert "cut short" in summary(review)
        assert summary(review, all=True).endswith("end\n")


@pytest.mark.parametrize("path", ["a\nb/Makefile", "\udce9/MAKEFILE", ".github/workflows/a.yml"])
def test_no_folder_or_case_hides_a_build_file(draft, path):
    draft.write(path, b"x\n")
    assert [flag.partition(":")[0] for flag in flags(draft)] == ["CI or build file"]


def test_a_program_dressed_as_a_binary_is_flagged(ws, draft):
    disguised = b"/*\0" + b"\1" * 30 + b"*/run()\n"
    populate(ws, {"old.bin": disguised})
    draft.remove("old.bin")
    draft.write("a.js", disguised)
    assert flags(draft) == ["deleted: old.bin", "binary (the diff cannot show what it does): a.js"]
