import json

import pytest

from tests.cli.sessions import agentguard, transcript
from tests.support import git, repository

pytestmark = pytest.mark.usefixtures("project")


def test_edit_review_approve_undo_and_redo():
    transcript("""
        $ agentguard status
        Plan default is empty.
        $ agentguard status --json
        null
        $ agentguard edit a.txt one uno
        ...
        $ agentguard diff
        Plan default: 1 change
        Digest ...
        Changes:
          modify a.txt  +1 -1

        diff a/a.txt b/a.txt
        --- a/a.txt
        +++ b/a.txt
        @@ -1,2 +1,2 @@
        -one
        +uno
         two
        $ agentguard approve <<< y
        invalid: approve needs --digest when it is not at a terminal...
        [2]
        $ agentguard review <<< a
        invalid: review asks questions, and this is not a terminal...
        [2]
        $ agentguard approve --digest ''
        ...
        [2]
        $ head -1 a.txt
        one
        $ agentguard approve --digest $DIGEST
        ...
        $ head -1 a.txt
        uno
        $ agentguard undo
        ...
        $ head -1 a.txt
        one
        $ agentguard undo --redo
        ...
        $ head -1 a.txt
        uno
    """)


def test_a_digest_that_is_out_of_date_applies_nothing():
    transcript("""
        $ agentguard edit a.txt one uno
        ...
        $ agentguard status
        ...
        $ agentguard delete b.txt
        ...
        $ agentguard approve --digest $DIGEST
        conflict: ...
        [4]
        $ cat a.txt b.txt
        one
        two
        bee
    """)


def test_a_part_is_approved_and_the_rest_rejected_and_restored():
    transcript("""
        $ agentguard edit docs/c.md sea see
        ...
        $ agentguard delete b.txt
        ...
        $ agentguard status
        ...
        $ agentguard approve --digest $DIGEST --only 'docs/**'
        ...
        $ cat docs/c.md b.txt
        see
        bee
        $ agentguard reject -m 'keep the bee'
        ...
        $ agentguard read b.txt
        notice: ...keep the bee...
        $ agentguard restore
        ...
        $ agentguard status --json
        {"name": "default", ..."total": 1, "changes": [{"path": "b.txt", "kind": "delete"}], ...
    """)


def test_a_conflict_is_named_and_refresh_keeps_both_sides():
    transcript("""
        $ seq 9 > n.txt
        $ agentguard edit n.txt 1 first
        ...
        $ echo last >> n.txt
        $ agentguard status
        ...! in conflict (`agentguard refresh` merges): n.txt...
        $ agentguard approve --digest $DIGEST
        conflict: ...
        [4]
        $ agentguard refresh
        ...
        $ agentguard status
        ...
        $ agentguard approve --digest $DIGEST
        ...
        $ grep st n.txt
        first
        last
    """)


def test_a_clash_shows_both_sides_and_resolve_chooses():
    transcript("""
        $ seq 9 > n.txt
        $ agentguard edit n.txt 1 first
        ...
        $ agentguard edit n.txt 9 plan
        ...
        $ sed -i s/9/mine/ n.txt
        $ agentguard diff
        ...+plan...In the workspace since, and not yet merged into the plan:...+mine...
        $ agentguard refresh
        Still in conflict: n.txt. ...
        $ agentguard diff
        ...! in conflict (`agentguard resolve PATH --keep mine|plan` chooses): n.txt...
        +<<<<<<< mine
         mine
        +=======
        +plan
        +>>>>>>> plan
        $ agentguard approve --digest $DIGEST
        conflict: n.txt is still in conflict...
        [4]
        $ agentguard resolve a.txt --keep mine
        invalid: a.txt is not a file in conflict
        hint: these are: n.txt.
        [2]
        $ agentguard resolve n.txt --keep mine
        Kept your side of n.txt.
        Digest ...
        $ agentguard approve --digest $DIGEST
        ...
        $ grep '[a-z]' n.txt
        first
        mine
    """)


def test_a_plan_lands_as_a_branch(ws):
    repository(ws, {})
    transcript("""
        $ agentguard edit a.txt one uno
        ...
        $ agentguard submit 'Count in Spanish'
        ...
        $ agentguard diff
        ...
        $ agentguard approve --branch main --digest $DIGEST
        invalid: a branch main exists...
        [2]
        $ agentguard approve --branch spanish --digest $DIGEST
        The new branch spanish has 1 commit: Count in Spanish.
        Your files, index and HEAD are as they were. `agentguard undo` removes the branch.
        $ git status --short; git grep -h uno spanish
        uno
        $ agentguard undo
        Undid the branch spanish of the plan default. ...
        $ git branch
        * main
    """)


def test_export_writes_the_plans_view():
    transcript("""
        $ agentguard edit b.txt bee wasp
        ...
        $ agentguard export ../preview
        ...
        $ cat b.txt ../preview/b.txt
        bee
        wasp
    """)


def test_git_applies_the_patch_to_the_byte(project, tmp_path):
    repository(project, {"latin.txt": b"caf\xe9\r\nx=1\r\n\x1b[0m\n"})
    agentguard("edit", "latin.txt", "x=1", "x=2")
    (tmp_path / "plan.patch").write_bytes(agentguard("diff", "--patch").stdout_bytes)
    git(project, "apply", tmp_path / "plan.patch")
    assert (project / "latin.txt").read_bytes() == b"caf\xe9\r\nx=2\r\n\x1b[0m\n"


def test_the_only_waiting_plan_needs_no_name_and_a_digest_picks_among_several():
    transcript("""
        $ agentguard --plan one delete a.txt
        ...
        $ agentguard status
        Plan one: 1 change...
        $ agentguard reject
        This is the plan one, so restoring it takes --plan one...
        $ agentguard --plan one restore
        Restored 1 change.
        $ agentguard --plan two delete b.txt
        ...
        $ agentguard status
        Plan default is empty.
        Other plans (choose with --plan NAME): one, two
        $ agentguard --plan two status
        Plan two: ...
        Other plans (choose with --plan NAME): one
        $ agentguard approve --digest 0123456789ab
        conflict: ...
        [4]
        $ agentguard --plan one approve --digest $DIGEST
        conflict: ...
        [4]
        $ agentguard approve --digest $DIGEST
        ...
        $ ls *.txt
        a.txt
    """)


def test_status_json_carries_a_name_that_is_not_utf8():
    agentguard("write", "caf\udce9", stdin="x")
    assert json.loads(agentguard("status", "--json").stdout)["changes"][0]["path"] == "caf\udce9"


@pytest.mark.parametrize(
    "command", ["status", "status --json", "diff", "approve --digest 0123456789ab", "reject", "undo"]
)
def test_a_broken_policy_is_named(command):
    done = agentguard("--policy", "a.txt", *command.split())
    assert done.exit_code == 2
    assert "a.txt" in done.stderr


def test_a_missing_digest_is_asked_for_in_the_words_of_the_same_decision(project):
    transcript("""
        $ agentguard edit a.txt one 1
        ...
        $ agentguard approve --actions
        ...then repeat this command with `--digest DIGEST`.
        [2]
        $ agentguard approve --only a.txt
        ...then repeat this command with `--digest DIGEST`.
        [2]
        $ agentguard reject --hunk a.txt:1
        ...--hunk needs --digest...
        [2]
    """)
