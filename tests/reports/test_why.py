"""`audit why` on lines and commits, as a lead asks it."""

import json
import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentguard import Agent, AgentRunner, Guard, ScriptedAdapter, ToolCall
from agentguard.cli.main import cli
from agentguard.core.wrap.dialect import COMMANDS
from tests.sandbox.servers import web_server
from tests.support import all_bytes, approve, git, logged, need, populate, repository, run, write

CALC = "def add(a, b):\n    return a - b\n\n\ndef half(a):\n    return a / 2\n"
FIX = "sed -i 's/a - b/a + b/' calc.py"
ACCOUNT = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture
def why(audit):
    def why(subject):
        result = audit("why", subject, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return why


@pytest.fixture
def dev(ws, make_guard):
    repository(ws, {"calc.py": CALC})
    return make_guard("", preset="dev")


def ok(result):
    assert result.error is None and not result.data.get("exit_code"), result.output
    return result


def writers(answer):
    """Of a commit: by each writer's request, or its kind, the lines."""
    return {it.get("call", {}).get("request", it["written_by"]): it["lines"] for it in answer["writers"]}


def test_a_line_leads_to_its_command_its_tests_and_the_real_account(ws, make_guard, audit, why, monkeypatch):
    for name in ("USER", "LOGNAME"):
        monkeypatch.setenv(name, "someone-else")
    populate(ws, {"calc.py": CALC})
    guard = make_guard("", preset="dev")
    ok(run(guard, "python3 -B -c 'import calc'"))
    ok(run(guard, FIX))
    test = "python3 -B -c 'import calc; assert calc.add(1, 1) == 2'"
    ok(run(guard, test))
    run(guard, "python3 -c 'exit(3)'")
    digest = guard.status().digest
    ok(guard.approve(digest))
    populate(ws, {"calc.py": "# mine\n" + (ws / "calc.py").read_text()})
    answer = why("calc.py:3")
    assert (answer["written_by"], answer["call"]["request"]) == ("call", FIX)
    assert (answer["approval"]["by"], answer["approval"]["digest"]) == (ACCOUNT, digest)
    rows = [" ".join(row.split()) for row in audit("why", "calc.py:3").stdout.splitlines()]
    assert f"passed {test} (on the plan as approved)" in rows
    assert "failed python3 -c 'exit(3)' (exit 3, on the plan as approved)" in rows
    assert "passed python3 -B -c 'import calc' (before later edits)" in rows
    assert [why(f"calc.py:{line}")["written_by"] for line in (1, 2, 4)] == ["no_plan"] * 3
    assert "no plan" in audit("why", "calc.py:1").stdout


@pytest.mark.parametrize(
    "subject",
    [
        *("calc.py:7", "calc.py:0", "calc.py:-1", "gone.py:1", "gone.py", "calc.py:x", "calc.py/x:1", ""),
        *(
            "folder:1",
            "binary:1",
            "../outside:1",
            "../outside",
            "f" * 40,
            "abcdef012",
            "HEAD~1",
            "HEAD^2",
            "a..b",
        ),
    ],
)
def test_what_does_not_exist_is_an_error(ws, audit, subject):
    repository(ws, {"calc.py": CALC, "folder/a": "a\n", "binary": b"\0\1\xff\n"})
    populate(ws.parent, {"outside": "text\n"})
    for flags in ([], ["--json"]):
        result = audit("why", *flags, "--", subject)
        assert (result.exit_code, result.stdout) == (2, "") and "hint: " in result.stderr


def test_a_file_as_people_save_it_and_from_where_they_stand(ws, guard, why, monkeypatch):
    text = "first = 1\nsecond = 'é'\n"
    ok(write(guard, "pkg/a:b.py", text))
    ok(approve(guard))
    for saved in (text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16"), text[:-1].encode()):
        (ws / "pkg/a:b.py").write_bytes(saved)
        assert [why(f"pkg/a:b.py:{line}")["written_by"] for line in (1, 2)] == ["call"] * 2
    (ws / "link").symlink_to("pkg/a:b.py")
    assert why("link:2")["call"]["tool"] == "write_file"
    monkeypatch.chdir(ws / "pkg")
    answer = json.loads(CliRunner().invoke(cli, ["audit", "why", "a:b.py:1", "--json"]).stdout)
    assert (answer["path"], answer["written_by"]) == ("pkg/a:b.py", "call")


def test_what_is_kept_holds_no_text_and_nothing_is_taken_from_an_altered_record(ws, make_guard, why, folder):
    populate(ws, {"a": "an old line\n"})
    guard = make_guard('[approvals]\nwrite = "allow"')
    ok(guard.call("edit_file", {"path": "a", "old": "line\n", "new": "line\na new line\n"}))
    assert (why("a:2")["call"]["tool"], why("a:2")["approval"]["by"]) == ("edit_file", "policy")
    (approved,) = logged(guard, "plan_approved")
    record = folder.parent / "authorship" / approved["authorship"]
    assert b" line" not in all_bytes(record.parent)
    call = why("a:2")["call"]["id"]
    record.write_bytes(record.read_bytes().replace(call.encode(), b"0" * len(call)))
    assert why("a:2")["call"]["id"] == call  # by the log's own diff


def test_an_approval_repeats_no_secret_that_only_the_call_knew(ws, make_guard, why, folder):
    secret = f"Zq{os.urandom(9).hex()}"
    populate(ws, {".env": f"DB_PASSWORD={secret}\n"})
    with make_guard("", preset="dev") as guard:
        ok(write(guard, "a", "text\n"))
        ok(run(guard, f"python3 -c pass {secret}"))
    populate(ws, {".env": "DB_PASSWORD=\n"})
    ok(approve(make_guard("", preset="dev")))
    assert secret.encode() not in all_bytes(folder)
    (check,) = why("a:1")["approval"]["checks"]
    assert check["command"] == "python3 -c pass [REDACTED]"


def as_an_earlier_release_left_it(folder):
    for name in ("authorship", "blobs"):
        shutil.rmtree(folder.parent / name)


def test_by_the_diffs_a_common_line_goes_to_the_step_that_wrote_it(ws, guard, why, folder):
    populate(ws, {"a": "top\nold\n}\nolder\nend\n"})
    guard.call("read_file", {"path": "a"})
    ok(write(guard, "a", "top\nend\n"))
    ok(write(guard, "a", "top\nnew\n}\nnewer\nend\n"))
    ok(approve(guard))
    as_an_earlier_release_left_it(folder)
    assert why("a:3")["call"] == why("a:2")["call"]


def test_by_the_diffs_the_persons_line_is_not_taken_for_its_like_nearby(ws, guard, why, folder):
    ok(write(guard, "a", "one\ntwo\nreturn None\nthree\n"))
    ok(approve(guard))
    as_an_earlier_release_left_it(folder)
    populate(ws, {"a": "one\ntwo\nthree\nmine\nreturn None\n"})
    assert [why(f"a:{line}")["written_by"] for line in (2, 5)] == ["call", "unknown"]


def test_by_the_diffs_a_file_that_the_person_renamed_and_rewrote_is_not_ruled_out(ws, guard, why, folder):
    ok(write(guard, "a", "one\n}\ntwo\nthree\nfour\n"))
    ok(approve(guard))
    as_an_earlier_release_left_it(folder)
    (ws / "a").unlink()
    populate(ws, {"b": "one\n}\nmine\nmine too\nand this\n", "c": "unrelated\n}\n"})
    assert [why(place)["written_by"] for place in ("b:2", "b:3", "c:2")] == ["unknown", "no_plan", "no_plan"]


def test_by_the_diffs_a_renamed_file_is_known_by_lines_that_it_has_since_lost(ws, guard, why, folder):
    ok(write(guard, "a", "one\n}\ntwo\n"))
    ok(approve(guard))
    (ws / "a").rename(ws / "b")
    guard.call("read_file", {"path": "b"})
    ok(write(guard, "b", "one\n}\nsecond\n"))
    ok(approve(guard))
    as_an_earlier_release_left_it(folder)
    populate(ws, {"b": "first\n}\nsecond\n"})
    assert why("b:2")["written_by"] == "unknown"


def test_where_nobody_can_tell_the_answer_is_not_known(ws, guard, why, folder, monkeypatch):
    ok(write(guard, "a", "one\n\ntwo\n"))
    ok(approve(guard))
    populate(ws, {"a": "mine\n\nmine too\n"})
    assert [why(f"a:{line}")["written_by"] for line in (1, 2)] == ["no_plan", "unknown"]
    ok(write(guard, "b", "taken back\n"))
    ok(approve(guard))
    ok(guard.undo())
    populate(ws, {"b": "taken back\n"})
    assert why("b:1").keys() >= {"candidate", "reason"} and "call" not in why("b:1")
    monkeypatch.setattr("agentguard.core.log.append.ROTATE_AT", 3000)
    guard.call("list_files")
    assert why("a:1")["written_by"] == "no_plan"
    min(folder.glob("audit-*")).unlink()
    assert why("a:1")["written_by"] == "unknown"


def test_a_plan_with_more_steps_than_are_kept(guard, why, monkeypatch):
    monkeypatch.setattr("agentguard.core.plan.past.KEPT_STEPS", 2)
    for count in range(1, 6):
        ok(write(guard, "a", "".join(f"line {number}\n" for number in range(count))))
    ok(approve(guard))
    calls = [event["call"] for event in logged(guard, "tool_completed")]
    assert [why(f"a:{line}")["call"]["id"] for line in range(1, 6)] == calls


@pytest.mark.parametrize("saved", ["second\n", "mine\r\nsecond\r\n"])
def test_an_earlier_releases_approval_is_found_by_its_diffs(ws, folder, why, saved):
    shutil.copytree(Path(__file__).parents[1] / "formats/1/state/audit", folder)
    populate(ws, {"a.txt": saved})
    answer = why(f"a.txt:{len(saved.splitlines())}")
    assert (answer["call"]["id"], answer["approval"]["by"]) == ("5ba4241a707f", "example")


def test_a_plans_commit_is_found_when_signed_rebased_and_packed(ws, dev, why, audit, tmp_path, monkeypatch):
    need("ssh-keygen")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    for name, value in (
        ("gpg.format", "ssh"),
        ("user.signingKey", tmp_path / "key"),
        ("commit.gpgSign", "1"),
    ):
        git(ws, "config", "--file", tmp_path / "gitconfig", name, value)
    git(ws, "switch", "-qc", "topic")
    again = "sed -i 's/a + b/b + a/' calc.py"
    for command in (FIX, "git commit -qam 'Fix add'", again, "git commit -qam Swap"):
        ok(run(dev, command))
    digest = dev.status().digest
    ok(dev.approve(digest))
    assert "gpgsig" in git(ws, "cat-file", "commit", "HEAD")
    first = git(ws, "rev-parse", "HEAD~").strip()
    git(ws, "switch", "-q", "main")
    populate(ws, {"calc.py": f"# mine\n{CALC}"})
    git(ws, "commit", "-qam", "Mine")
    git(ws, "rebase", "-q", "main", "topic")
    git(ws, "tag", "-m", "v1", "v1")
    git(ws, "gc", "-q")
    for name, line in ((first[:7].upper(), 2), ("topic~", 3), ("v1^", 3)):
        answer = why(name)
        assert answer["landed"]["approval"]["digest"] == digest
        assert answer["landed"]["call"]["request"] == "git commit -qam 'Fix add'"
        assert writers(answer) == {FIX: {"calc.py": [[line, line]]}}
    assert writers(why("HEAD")) == {again: {"calc.py": [[3, 3]]}}
    assert (why("main")["landed"], writers(why("main"))) == (None, {"no_plan": {"calc.py": [[1, 1]]}})
    assert digest in audit("why", "HEAD").stdout


def test_the_persons_commit_of_approved_files_has_each_writer(ws, dev, why):
    populate(ws, {"old.txt": "old\n"})
    git(ws, "add", "-A")
    git(ws, "commit", "-qm", "More")
    binary = """python3 -c 'open("data.bin", "wb").write(bytes(range(256)))'"""
    for command in (FIX, "rm old.txt", binary):
        ok(run(dev, command))
    ok(dev.correct("calc.py", 6, 6, "    return a // 2", digest=dev.status().digest))
    ok(approve(dev))
    populate(ws, {"calc.py": (ws / "calc.py").read_text() + "# mine\n"})
    git(ws, "add", "-A")
    git(ws, "commit", "-qm", "All of it")
    assert writers(why("HEAD")) == {
        FIX: {"calc.py": [[2, 2]]},
        "review": {"calc.py": [[6, 6]]},
        "no_plan": {"calc.py": [[7, 7]]},
        binary: {"data.bin": []},
        "rm old.txt": {"old.txt": []},
    }
    assert writers(why("HEAD~")) == {"no_plan": {"old.txt": [[1, 1]]}}
    assert why("calc.py:6")["review"]["by"] == ACCOUNT


def test_a_commit_that_renames_and_edits_a_file_adds_only_the_edit(dev, why):
    for command in (FIX, "git mv calc.py sums.py", "git commit -qam Rename"):
        ok(run(dev, command))
    ok(approve(dev))
    assert writers(why("HEAD"))[FIX] == {"sums.py": [[2, 2]], "calc.py": []}
    assert "no_plan" not in writers(why("HEAD")) and why("sums.py:1")["written_by"] == "no_plan"


def test_a_plan_that_landed_on_a_branch(ws, dev, why):
    ok(run(dev, FIX))
    ok(approve(dev, branch="ready"))
    answer = why("ready")
    assert (answer["landed"]["approval"]["branch"], writers(answer)) == (
        "ready",
        {FIX: {"calc.py": [[2, 2]]}},
    )
    assert why("calc.py:2")["written_by"] == "no_plan"
    populate(ws, {"calc.py": f"{CALC}# mine\n"})
    git(ws, "commit", "-qam", "Mine")
    git(ws, "merge", "-q", "--no-edit", "ready")
    assert why("calc.py:2")["call"]["request"] == FIX
    assert why("HEAD")["writers"] == []  # a merge that adds nothing of its own


def test_plans_on_two_branches_of_one_work_tree(ws, dev, why):
    commands = {"one": "sed -i '2a\\    # one\\n' calc.py", "two": "sed -i '$a\\    # two' calc.py"}
    for branch, command in commands.items():
        git(ws, "switch", "-qc", branch, "main")
        ok(run(dev, command))
        ok(approve(dev))
        git(ws, "commit", "-qam", branch)
    git(ws, "merge", "-q", "--no-edit", "one")
    assert [why(f"calc.py:{line}")["call"]["request"] for line in (3, 9)] == list(commands.values())
    assert why("calc.py:2")["written_by"] == "no_plan"


def test_other_worktrees_are_asked_also_once_they_are_removed(ws, dev, why, audit, tmp_path):
    for name, extra in (("kept", "chosen = 1"), ("dropped", "other = 2"), ("twin", "chosen = 1")):
        git(ws, "worktree", "add", "-q", tmp_path / name)
        if name != "twin":
            with Guard(tmp_path / name) as guard:
                ok(write(guard, "new.py", f"import os\n{extra}\n"))
                ok(approve(guard))
    git(tmp_path / "kept", "add", "-A")
    git(tmp_path / "kept", "commit", "-qm", "New")
    git(ws, "merge", "-q", "kept")
    assert why("new.py:1")["approval"]["workspace"] == str(tmp_path / "kept")
    git(ws, "worktree", "remove", tmp_path / "kept")
    assert why("new.py:1")["approval"]["workspace"] == str(tmp_path / "kept")
    assert list(writers(why("HEAD"))) == ["new.py"]
    shown = audit("show", "--all", "--tool", "write_file").stdout.splitlines()
    assert shown[::2] == [f"== {tmp_path}/dropped", f"== {tmp_path}/kept (removed)"]
    events = map(json.loads, audit("show", "--all", "--json").stdout.splitlines())
    assert {event["workspace"] for event in events} == {f"{tmp_path}/dropped", f"{tmp_path}/kept"}
    assert "+chosen = 1" in audit("show", "--all", 1).stdout
    with Guard(tmp_path / "twin") as guard:
        ok(write(guard, "new.py", "import os\nchosen = 1\n"))
        ok(approve(guard))
    (ws / "new.py").touch()  # so either could have been merged
    assert why("new.py:2")["written_by"] == "unknown"
    shutil.rmtree(ws / ".git")
    assert why("new.py:2")["written_by"] == "no_plan"  # another project's plans are not asked


def test_each_run_of_the_agent_loop_is_named_with_its_model_and_task(guard, why):
    for name in ("a", "b"):
        model = ScriptedAdapter([ToolCall("write_file", {"path": name, "content": "text\n"}), "done"])
        model.model = f"model-{name}"
        assert AgentRunner(guard=guard).run(Agent(model, name="coder"), f"write {name}").success
    ok(approve(guard))
    first, second = (why(f"{name}:1")["call"] for name in ("a", "b"))
    assert (first["prompt"], first["prompt_claimed"], first["models"]) == ("write a", False, ["model-a"])
    assert (second["prompt"], second["client"]["name"]) == ("write b", "coder")
    assert [call["client"]["id"] for call in (first, second)] == [
        it["run"] for it in logged(guard, "run_started")
    ]


@pytest.mark.slow
def test_a_wrapped_clients_turns_have_its_word_apart_from_the_facts(ws, dev, why, audit, tmp_path):
    def hook(moment, report):
        return f"printf %s '{json.dumps(report)}' | {COMMANDS[moment]}"

    ask = "import os, urllib.request as u; u.urlopen(os.environ['OPENAI_BASE_URL'] + '/responses', b'%s')"
    populate(ws, {"ask.py": ask % json.dumps({"model": "m-1"})})
    script = []
    for word in ("one", "two"):
        script += [hook("prompt", {"prompt": f"add {word}"}), "python3 ask.py", f"echo {word} >> notes"]
        script += [
            hook("after", {"tool_name": "Edit", "tool_input": {"new": word}}),
            "echo x > agentguard.toml",
        ]
        script += [hook("end", {})]
    package = tmp_path / "node_modules/coder"
    populate(package, {"package.json": '{"version": "1.2.3"}', "coder": "\n".join(["#!/bin/bash", *script])})
    (package / "coder").chmod(0o755)
    with web_server() as model:
        variables = {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": f"http://127.0.0.1:{model.port}"}
        wrap = [sys.executable, "-m", "agentguard", "-C", ws, "wrap", package / "coder"]
        subprocess.run(wrap, input=b"", env=os.environ | variables, check=True, timeout=120)
    ok(approve(dev))
    calls = [why(f"notes:{line}")["call"] for line in (1, 2)]
    assert [(call["prompt"], call["prompt_claimed"]) for call in calls] == [
        ("add one", True),
        ("add two", True),
    ]
    assert (
        calls[0]["client"] == calls[1]["client"] == calls[0]["client"] | {"name": "coder", "version": "1.2.3"}
    )
    assert calls[1]["models"] == ["m-1"]
    shown = audit("why", "notes:2").stdout
    assert '[claimed] "add two"' in shown and '[claimed] Edit: {"new":' in shown
    (refused,) = audit("show", "--status", "denied", "--tool", "wrap").stdout.splitlines()
    assert "left out: agentguard.toml" in refused
