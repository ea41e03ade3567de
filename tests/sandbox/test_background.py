"""Jobs: commands in the background, on a snapshot of the plan and a loopback that they share."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from agentguard import Guard
from tests.cli.sessions import agentguard
from tests.support import approve, eventually, logged, need, populate, run, snapshot

SERVE = "exec python3 -u -m http.server -b 127.0.0.1 {}"
FETCH = "until curl -sf http://127.0.0.1:{}/page; do sleep 0.05; done"


@pytest.fixture
def dev(ws, tmp_path, monkeypatch):
    need("curl")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    populate(ws, {"page": "disk\n"})
    made = []

    def make(toml="", **options):
        (policy := tmp_path / f"jobs-{len(made)}.toml").write_text(f'extends = ["dev"]\n{toml}')
        made.append(Guard(ws, policy, **options))
        return made[-1]

    yield make
    for guard in made:
        guard.close()


def start(guard, command, **more):
    result = guard.call("run_command", {"command": command, "background": True, **more})
    assert result.error is None, result.output
    return result.data["job"]


def check(guard, job, **more):
    return guard.call("check_job", {"job": job, **more})


def edit(guard, old, new):
    assert guard.call("edit_file", {"path": "page", "old": old, "new": new}).error is None


def test_a_server_is_started_tested_restarted_and_stopped(dev, ws):
    guard = dev()
    edit(guard, "disk", "first")
    job = start(guard, SERVE.format(8000))
    assert run(guard, FETCH.format(8000)).data["stdout"] == "first\n"
    while not (seen := check(guard, job, wait_seconds=0.05)).data["stderr"]:  # another thread reads it
        assert seen.data["running"]
    assert seen.data["running"] and "GET /page" in seen.data["stderr"] and "has changed" not in seen.output
    assert check(guard, job).data["stderr"] == ""
    edit(guard, "first", "second")
    assert run(guard, FETCH.format(8000)).data["stdout"] == "second\n"
    assert approve(guard).status == "ok" and (ws / "page").read_text() == "second\n"
    assert "has changed" not in check(guard, job).output
    assert not check(guard, job, stop=True).data["running"]
    start(guard, SERVE.format(8000))
    assert run(guard, FETCH.format(8000)).data["stdout"] == "second\n"
    (ended,) = logged(guard, "job_ended")
    assert (ended["job"], ended["stopped"], ended["processes"][1][-1]) == (job, "cancelled", "8000")


def test_the_loopback_is_one_plans_and_outlasts_its_first_job(dev, ws, tmp_path):
    guard, other = dev(), dev(plan="other")
    first = start(guard, "sleep 100")
    start(guard, SERVE.format(80))
    check(guard, first, stop=True)
    assert run(guard, FETCH.format(80)).data["stdout"] == "disk\n"
    assert run(other, "curl -s http://127.0.0.1:80/page").data["exit_code"] == 7
    from_a_shell = [sys.executable, "-m", "agentguard", "-C", ws, "--policy", "dev", "run", FETCH.format(80)]
    assert subprocess.check_output(from_a_shell, text=True, timeout=60) == "disk\n"


def test_a_command_with_the_network_shares_no_loopback_with_a_job(dev):
    guard = dev('approvals.network = "allow"\n[commands.readlink]\nnetwork = true\nargs = ["text"]')
    where = ["python3", "-c", "import os; print(os.readlink('/proc/self/ns/net'))"]
    job = start(guard, "python3 -c \"import os; print(os.readlink('/proc/self/ns/net'))\"; sleep 100")
    shared = run(guard, where).data["stdout"]
    while not (jobs_own := check(guard, job, wait_seconds=0.05).data["stdout"]):
        pass
    assert shared == jobs_own != run(guard, "readlink /proc/self/ns/net").data["stdout"] != ""


def test_a_jobs_files_never_join_the_plan_but_its_scratch_lasts(dev, ws):
    guard, before = dev(), snapshot(ws)
    run(guard, "mkdir target; echo earlier > target/a")
    job = start(guard, "cat target/a; echo built > target/b; echo x > made; rm page; echo t > /tmp/t; exit 3")
    ended = check(guard, job, wait_seconds=60)
    assert (ended.data["running"], ended.data["exit_code"], ended.data["stdout"]) == (False, 3, "earlier\n")
    assert "2 paths did not join the plan" in ended.output and (ended.plan, snapshot(ws)) == (None, before)
    assert run(guard, "cat target/a target/b /tmp/t page").data["stdout"] == "earlier\nbuilt\nt\ndisk\n"


def test_what_a_job_built_from_older_files_is_dropped_and_is_no_evidence_for_these(dev):
    guard = dev()
    job = start(guard, "until [ -e /tmp/go ]; do sleep 0.02; done; mkdir target; cp page target/")
    edit(guard, "disk", "newer")
    run(guard, "touch /tmp/go")
    assert "scratch was dropped" in check(guard, job, wait_seconds=60).output
    assert run(guard, "cat target/page").data["exit_code"] == 1
    assert "cp page target/: exit 0, before 1 later edit" in guard.diff()


def test_an_edit_that_applies_at_once_reaches_a_job_too(dev):
    guard = dev('approvals.write = "allow"')
    start(guard, SERVE.format(8000))
    assert run(guard, FETCH.format(8000)).data["stdout"] == "disk\n"
    edit(guard, "disk", "applied")
    assert run(guard, FETCH.format(8000)).data["stdout"] == "applied\n"


def test_the_policy_judges_a_job_like_any_command(dev):
    guard = dev('[commands.rm]\ndecision = "deny"\n[commands.od]\ndecision = "ask"\nany_args = true')
    refused = [
        guard.call("run_command", {"command": it, "background": True}) for it in ("rm a", "od", "git push")
    ]
    assert [it.error.code for it in refused] == ["command_denied", "approval_required", "approval_required"]
    assert guard.call("run_command", {"command": "od page", "background": True}, approver=lambda _: True).data
    assert check(guard, start(guard, "x=rm; $x page"), wait_seconds=60).data["stopped"] == "refused"
    assert guard.status() is None


def test_the_limits_hold(dev):
    guard = dev("[limits]\njobs = 2\njob_seconds = 100\noutput_bytes = 1000000\nshown_bytes = 1000")
    flood = check(guard, start(guard, "yes"), wait_seconds=60)
    assert flood.data["stopped"] == "output_bytes" and len(flood.data["stdout"]) < 1100
    assert (
        check(guard, start(guard, "sleep 50", timeout_seconds=0.1), wait_seconds=60).data["exit_code"] == 124
    )
    too_long = guard.call("run_command", {"command": "true", "background": True, "timeout_seconds": 101})
    assert "job_seconds" in too_long.error.hint
    for _ in range(2):
        start(guard, "sleep 50")
    assert (
        dev("limits.jobs = 2").call("run_command", {"command": "true", "background": True}).error.code
        == "limit_exceeded"
    )


def test_the_person_lists_and_stops_a_job(dev, ws):
    guard = dev()
    job = start(guard, "sleep 100")
    assert [it["job"] for it in json.loads(agentguard("-C", ws, "jobs", "--json").output)] == [job]
    assert "[default] sleep 100" in agentguard("-C", ws, "status").output
    assert agentguard("-C", ws, "jobs", "--stop", job).output == f"Stopped the job {job}.\n"
    assert check(guard, job, wait_seconds=60).notices == [f"the person stopped your job {job}"]
    assert agentguard("-C", ws, "jobs", "--stop", job).exit_code == 1 and guard.jobs() == []


def test_where_no_job_can_run_it_is_refused_at_once(dev, ws):
    result = dev('sandbox.backend = "landlock"').call("run_command", {"command": "true", "background": True})
    assert result.error.code == "jobs_unavailable" and "landlock" in result.error.message
    assert "need a guard that lasts" in agentguard("-C", ws, "run", "--background", "true").output


def family():
    return {it.pid for it in psutil.Process().children(recursive=True)}


@pytest.mark.slow
def test_jobs_leave_no_process_mount_descriptor_or_folder_behind(dev, ws, state_dir):
    def held():
        mounts = [it.mountpoint for it in psutil.disk_partitions(all=True)]
        ours = [it for it in mounts if it.startswith((str(ws), str(state_dir)))]  # other tests mount too
        return family(), set(os.listdir("/proc/self/fd")), ours

    guard = dev()
    check(guard, start(guard, "true"), wait_seconds=60)
    before = held()
    for _ in range(int(os.environ.get("JOBS", "5"))):
        jobs = [start(guard, "setsid sleep 100 & sleep 100") for _ in range(2)]
        assert family() > before[0]
        for job in jobs:
            check(guard, job, stop=True)
    assert held() == before
    assert os.listdir(f"{guard._session.plan.folder}/jobs") == []


@pytest.mark.slow
def test_jobs_end_with_a_guard_that_is_killed(dev, ws):
    source = """
import sys
from agentguard import Guard
guard = Guard(sys.argv[1], "dev")
for _ in range(2):
    guard.call("run_command", {"command": "sleep 100", "background": True})
print(flush=True)
input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", source, ws], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as host:
        host.stdout.readline()
        guard = dev()
        assert len(guard.jobs()) == 2
        process = psutil.Process(host.pid)
        eventually(lambda: [it.name() for it in process.children(recursive=True)].count("sleep") == 2)
        children = process.children(recursive=True)
        host.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(children, 30)
    assert [it for it in alive if it.status() != psutil.STATUS_ZOMBIE] == [] == guard.jobs()
    start(guard, "true")
    assert [it["stopped"] for it in logged(guard, "job_ended")[:2]] == ["lost"] * 2


HOLD = "until [ -e /tmp/go ]; do sleep 0.02; done"


def test_a_job_that_ends_leaves_alone_what_commands_built_meanwhile(dev):
    guard = dev()
    edit(guard, "disk", "planned")
    job = start(guard, f"{HOLD}; mkdir __pycache__; echo job > __pycache__/a")
    run(guard, "mkdir target; echo command > target/a")
    run(guard, "touch /tmp/go")
    check(guard, job, wait_seconds=60)
    assert run(guard, "cat target/a __pycache__/a page").data["stdout"] == "command\njob\nplanned\n"


def test_what_a_job_built_from_its_own_edits_is_dropped_with_them(dev):
    guard = dev()
    job = start(guard, "echo its own > page; mkdir target; cp page target/")
    assert "scratch was dropped" in check(guard, job, wait_seconds=60).output
    assert run(guard, "cat target/page").data["exit_code"] == 1


def test_a_job_does_not_bring_back_scratch_that_a_rejection_cleared(dev):
    guard = dev()
    run(guard, "mkdir target; echo unreviewed > target/a")
    job = start(
        guard, "python3 -c \"import socket; socket.create_server(('', 8000)).accept()\"; touch target/b"
    )
    edit(guard, "disk", "unwanted")
    assert guard.reject().status == "ok"
    run(guard, "until curl -s http://127.0.0.1:8000; [ $? != 7 ]; do sleep 0.05; done")
    assert "scratch was dropped" in check(guard, job, wait_seconds=60).output
    assert run(guard, "cat target/a").data["exit_code"] == 1


def test_a_secret_that_is_printed_across_two_checks_is_masked(dev, monkeypatch):
    secret = f"k{os.urandom(12).hex()}"
    monkeypatch.setenv("SHOP_TOKEN", secret)
    guard = dev()
    halves = (
        f"printf 'key %s%s' {secret[:6]} {secret[6:12]}; {HOLD}; printf %s%s {secret[12:18]} {secret[18:]}"
    )
    job = start(guard, halves)
    while not (first := check(guard, job, wait_seconds=0.05).data["stdout"]):
        pass
    run(guard, "touch /tmp/go")
    assert first + check(guard, job, wait_seconds=60).data["stdout"] == "key [REDACTED:agentguard]"


def test_a_job_does_not_keep_commands_from_filling_a_package_cache(dev, tmp_path, monkeypatch):
    (cache := tmp_path / "modules").mkdir()
    monkeypatch.setenv("GOMODCACHE", str(cache))
    guard = dev()
    start(guard, "sleep 100; go run .")
    assert run(guard, "echo fetched > $GOMODCACHE/a # go get").data["exit_code"] == 0
    assert run(guard, "cat $GOMODCACHE/a # go build").data["stdout"] == "fetched\n"
