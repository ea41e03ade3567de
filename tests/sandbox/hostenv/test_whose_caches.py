"""Who finds what a command left in the stores that no review shows, and for how long."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentguard.core.call.atomic import atomic
from agentguard.core.plan.store import PlanStore
from agentguard.sandbox.overlay import caches as overlays
from tests.cli.sessions import AGENTGUARD, agentguard
from tests.support import approve, need, populate, run, session_of, write

pytestmark = pytest.mark.sweep(1)
POLICY = """
[approvals]
shell = "allow"
unlisted = "allow"
{approvals}
[paths]
scratch = ["build/"]
[sandbox]
backend = "{backend}"
keep_tmp = true
[commands.ordinary]
any_args = true
[commands.reader]
any_args = true
read_only = true
[commands.secret]
any_args = true
secrets = ["SHOP_TOKEN"]
[commands.network]
any_args = true
network = true
"""
STORES = {
    "private": "$XDG_CACHE_HOME",
    "layer": "$CARGO_HOME/registry",
    "tmp": "$TMPDIR",
    "scratch": "build",
}
CACHES = {"private", "layer"}
only_namespaces = pytest.mark.parametrize("local_backend", ["namespaces"])


def leaving(name):
    """A script. It names Cargo, so as to get that layer."""
    folders = " ".join(STORES.values())
    return f": cargo; for it in {folders}; do [ -d $it ] || mkdir -p $it; echo > $it/{name}; done"


def looking(name):
    tests = (f"[ ! -e {folder}/{name} ] || echo {store}" for store, folder in STORES.items())
    return f": cargo; {'; '.join(tests)}"


class Plan:
    def __init__(self, guard):
        self.guard = guard

    def run(self, kind, script):
        """Standard output. An action is let run, and nothing is applied."""
        result = run(self.guard, [kind, script])
        assert result.error is None, result.output
        data = result.data
        if "exit_code" not in data:
            (data,) = approve(self.guard, actions=True).data["actions"]
        assert data["exit_code"] == 0, data
        return data["stdout"]

    def start(self, kind, script):
        result = self.guard.call("run_command", {"command": [kind, script], "background": True})
        assert result.error is None, result.output
        return result.data["job"]

    def finish(self, job):
        data = self.guard.call("check_job", {"job": job, "wait_seconds": 60}).data
        assert data["exit_code"] == 0, data
        return data["stdout"]

    def finds(self, kind, name):
        return set(self.run(kind, looking(name)).split())


@pytest.fixture
def plan(make_guard, local_backend, home, tmp_path, monkeypatch):
    """Each kind of command is a program of that name, which runs a script."""
    for kind in ("ordinary", "reader", "secret", "network"):
        populate(tmp_path / "bin", {kind: '#!/bin/sh\nexec /bin/sh -ec "$1"\n'})
        (tmp_path / "bin" / kind).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("SHOP_TOKEN", os.urandom(12).hex())

    def make(name="default", approvals="", **options):
        toml = POLICY.format(backend=local_backend, approvals=approvals)
        return Plan(make_guard(toml, plan=name, **options))

    return make


@pytest.fixture
def everywhere(local_backend):
    return set(STORES) if local_backend == "namespaces" else set(STORES) - {"layer"}


@pytest.mark.parametrize(
    ("local_backend", "kind", "network"),
    [
        ("namespaces", "network", "ask"),
        ("namespaces", "network", "allow"),
        ("namespaces", "secret", "ask"),
        ("landlock", "secret", "ask"),
    ],
)
@pytest.mark.sweep
def test_a_privileged_command_finds_nothing_that_an_ordinary_one_left(plan, everywhere, kind, network):
    own = plan(approvals=f'network = "{network}"')
    own.run("ordinary", leaving("planted"))
    assert own.finds("ordinary", "planted") == everywhere
    assert own.finds(kind, "planted") == set()
    assert own.finds("ordinary", "planted") == everywhere & CACHES


def test_commands_with_a_secret_build_on_each_other_and_not_on_a_readers_files(plan, everywhere):
    own = plan()
    own.run("secret", leaving("built"))
    assert own.finds("secret", "built") == everywhere
    own.run("reader", "touch $TMPDIR/planted $XDG_CACHE_HOME/planted")
    assert own.finds("reader", "planted") == {"tmp", "private"}
    assert own.finds("secret", "planted") == set()
    assert own.finds("secret", "built") == everywhere - {"tmp"}


@only_namespaces
def test_an_action_finds_nothing_of_the_action_before_it(plan):
    own = plan(approvals='command = "ask"')
    for kind, script in [("ordinary", leaving("a")), ("ordinary", looking("a")), ("network", looking("a"))]:
        run(own.guard, [kind, script])
    found = [set(action["stdout"].split()) for action in approve(own.guard).data["actions"]]
    assert found[1:] == [set(STORES), set()]


@pytest.mark.parametrize("kind", ["ordinary", "secret"])
def test_a_plans_caches_outlive_its_approval_and_no_other_plan_sees_them(plan, everywhere, kind):
    own, other = plan("own"), plan("other")
    own.run(kind, f"{leaving('built')}; touch file")
    assert other.finds(kind, "built") == set()
    approve(own.guard)
    assert own.finds(kind, "built") == everywhere
    assert other.finds(kind, "built") == set()


ENDINGS = {
    "reject": lambda guard: guard.reject(),
    "reject a part": lambda guard: guard.reject(only=["unwanted"]),
    "rewind": lambda guard: guard.rewind(1),
    "discard": lambda guard: guard.call("discard_changes", {"path": "unwanted"}),
}


@pytest.mark.sweep
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("local_backend", "kind"),
    [
        ("namespaces", "ordinary"),
        ("namespaces", "secret"),
        ("namespaces", "network"),
        ("landlock", "ordinary"),
    ],
)
def test_what_ran_on_a_change_goes_with_it(plan, everywhere, kind, ending):
    own = plan()
    write(own.guard, "wanted", "")
    write(own.guard, "unwanted", "")
    own.run(kind, leaving("planted"))
    assert own.finds(kind, "planted") >= everywhere & CACHES
    assert ENDINGS[ending](own.guard).error is None
    assert own.finds(kind, "planted") == set()
    write(own.guard, "next", "")
    approve(own.guard)
    assert plan("other").finds(kind, "planted") == set()


class Killed(BaseException):
    pass


@only_namespaces
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", ["ordinary", "network"])
def test_a_kill_right_after_a_change_left_the_plan_spares_nothing(plan, monkeypatch, kind, ending):
    own = plan()
    write(own.guard, "wanted", "")
    write(own.guard, "unwanted", "")
    own.run(kind, leaving("planted"))
    assert own.finds("ordinary", "planted") >= CACHES
    unpatched = PlanStore.change

    def write_and_die(store, *arguments, **keywords):
        if "unwanted" not in (state := unpatched(store, *arguments, **keywords)).staged:
            raise Killed
        return state

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(PlanStore, "change", write_and_die)
        ENDINGS[ending](own.guard)
    assert own.finds("ordinary", "planted") == set()


def test_a_failed_plan_file_leaves_nothing_even_if_it_had_removed_its_own_files(plan, everywhere):
    own = plan()
    with pytest.raises(Killed), atomic(session_of(own.guard)):
        write(own.guard, "unwanted", "")
        own.run("ordinary", f"{leaving('planted')}; rm unwanted")
        assert own.finds("ordinary", "planted") == everywhere
        raise Killed
    assert own.finds("ordinary", "planted") == set()


@only_namespaces
def test_downloads_go_with_the_code_that_ran_under_whatever_name_it_is_rejected(plan):
    own = plan()
    write(own.guard, "wanted", "")
    write(own.guard, "script", "code")
    own.run("network", leaving("planted"))
    own.run("ordinary", "mv script unwanted")
    assert own.finds("ordinary", "planted") >= CACHES
    own.guard.reject(only=["unwanted"])
    assert own.finds("network", "planted") == set()


@only_namespaces
@pytest.mark.parametrize(
    ("afterwards", "privileged"),
    [("touch another", CACHES), ("rm lockfile", CACHES), ("echo tame > script", set()), ("rm script", set())],
)
def test_what_was_downloaded_on_code_that_never_landed_serves_only_ordinary_commands(
    plan, afterwards, privileged
):
    own, other = plan("own"), plan("other")
    write(own.guard, "wanted", "")
    write(own.guard, "script", "code")
    own.run("network", f"{leaving('fetched')}; echo 1 > lockfile")
    own.run("network", "echo 2 > lockfile")
    own.run("ordinary", afterwards)
    assert other.finds("ordinary", "fetched") == set()
    approve(own.guard)
    for it in (own, other):
        assert it.finds("ordinary", "fetched") & CACHES == CACHES
        assert it.finds("network", "fetched") == it.finds("secret", "fetched") == privileged


@only_namespaces
@pytest.mark.parametrize("first", ["link", "folder"])
@pytest.mark.parametrize("alternating", [False, True])
def test_merging_follows_no_link_and_is_stopped_by_no_mode(plan, tmp_path, first, alternating):
    decoy = tmp_path / "decoy"
    populate(decoy, {"file": "decoy"})
    scripts = {"link": f"ln -s {decoy} it", "folder": "mkdir it; echo > it/file; echo > it/new; chmod 0 it"}
    own = plan()
    shapes = sorted(scripts, key=lambda shape: shape != first)
    for turn, (kind, lands) in enumerate([("network", False), ("ordinary", True), ("network", True)]):
        for shape in shapes[::-1] if turn and not alternating else shapes:
            write(own.guard, "script", f"{turn} {shape}")
            clear = "cd $XDG_CACHE_HOME; [ -L it ] || chmod 700 it || true; rm -rf it"
            own.run(kind, f"{clear}; {scripts[shape]}; touch {turn}-{shape}")
            if not lands:
                write(own.guard, "script", f"tame {shape}")
            approve(own.guard)
    assert {path.name: path.read_text() for path in decoy.iterdir()} == {"file": "decoy"}
    found = plan("other").run("ordinary", "cd $XDG_CACHE_HOME; echo *")
    assert found == "0-folder 0-link 2-folder 2-link it\n"


@pytest.mark.slow
@only_namespaces
def test_each_command_finds_the_newest_download_that_it_may_however_many_were_approved(plan):
    own, other = plan("own"), plan("other")
    for turn in range(12):
        is_vouched = turn % 3 == 1
        write(own.guard, "script", f"ran {turn}")
        own.run("network", f"echo {turn} | tee $XDG_CACHE_HOME/index > $XDG_CACHE_HOME/{turn}")
        if not is_vouched:
            write(own.guard, "script", f"landed {turn}")
        approve(own.guard)
        assert other.run("ordinary", "cat $XDG_CACHE_HOME/index") == f"{turn}\n"
    assert len(other.run("ordinary", "ls $XDG_CACHE_HOME").split()) == 13
    assert other.run("secret", "cd $XDG_CACHE_HOME; echo * $(cat index)") == "1 10 4 7 index 10\n"


@only_namespaces
def test_an_install_that_was_approved_alone_outlives_the_rejection_of_the_rest(plan):
    own = plan()
    own.run("network", f"{leaving('fetched')}; touch lockfile")
    write(own.guard, "unwanted", "")
    approve(own.guard, only=["lockfile"])
    own.guard.reject()
    assert own.finds("ordinary", "fetched") == own.finds("network", "fetched") == CACHES


@only_namespaces
def test_a_refresh_keeps_the_downloads(plan, ws):
    def git(*arguments):
        subprocess.run(["git", "-C", ws, *arguments], check=True, capture_output=True)

    git("init")
    populate(ws, {"ours": "", "theirs": ""})
    own = plan()
    own.run("ordinary", "git add ours")
    own.run("network", f"{leaving('fetched')}; touch lockfile")
    git("add", "theirs")
    before = own.guard.status().digest
    assert own.guard.refresh().plan.digest != before
    assert own.finds("network", "fetched") >= CACHES


@only_namespaces
def test_undo_takes_what_was_built_and_leaves_downloads_to_ordinary_commands(plan):
    own = plan()
    write(own.guard, "unwanted", "code")
    own.run("network", leaving("fetched"))
    own.run("ordinary", leaving("built"))
    approve(own.guard)
    assert own.finds("ordinary", "built") == set(STORES)
    assert plan("other").finds("network", "fetched") == CACHES
    assert own.guard.undo().error is None
    assert own.finds("ordinary", "built") == own.finds("network", "fetched") == set()
    assert own.finds("ordinary", "fetched") == CACHES


@only_namespaces
def test_a_job_whose_overlay_fails_cannot_write_where_the_host_merges(plan, monkeypatch):
    own = plan()
    own.run("ordinary", leaving("built"))
    unpatched = overlays._overlay
    monkeypatch.setattr(overlays, "_overlay", lambda *given: unpatched(*given)._replace(work="/missing"))
    own.start("ordinary", f"touch $XDG_CACHE_HOME/planted; {WAIT}; sleep 600")
    own.run("ordinary", RELEASE)
    folder = Path(session_of(own.guard).plan.caches.folder)
    assert list(folder.rglob("built")) and not list(folder.rglob("planted"))


@pytest.mark.sweep
def test_what_a_command_left_goes_when_the_person_says_no_to_its_effects(plan, everywhere):
    own = plan(approvals='write = "ask"', approver=lambda request: False)
    own.run("ordinary", leaving("planted"))
    assert own.finds("ordinary", "planted") == everywhere
    assert run(own.guard, ["ordinary", "touch unwanted"]).error.code == "declined"
    assert own.finds("ordinary", "planted") == set()


@only_namespaces
def test_downloads_are_the_plans_until_it_is_approved_and_then_the_workspaces(plan):
    own, other = plan("own"), plan("other")
    own.run("network", f"{leaving('fetched')}; touch lockfile")
    assert own.finds("ordinary", "fetched") == set(STORES)
    write(own.guard, "later", "")
    own.guard.reject(only=["later"])
    assert own.finds("ordinary", "fetched") == CACHES
    assert other.finds("ordinary", "fetched") == other.finds("network", "fetched") == set()
    approve(own.guard)
    write(own.guard, "unwanted", "")
    own.guard.reject()
    for it in (own, other):
        assert [it.finds(kind, "fetched") for kind in ("ordinary", "secret", "network")] == [CACHES] * 3


@only_namespaces
def test_downloads_that_leave_nothing_to_review_are_shared_at_once_and_add_up(plan):
    for name in "abc":
        plan(name).run("network", leaving(name))
    assert [plan().finds("ordinary", name) for name in "abc"] == [CACHES] * 3


@only_namespaces
def test_an_offline_command_changes_no_download_and_hides_no_new_one(plan):
    own = plan()
    own.run("network", leaving("fetched"))
    own.run("ordinary", ": cargo; rm $XDG_CACHE_HOME/fetched; echo planted > $CARGO_HOME/registry/fetched")
    both = ": cargo; cat $XDG_CACHE_HOME/fetched $CARGO_HOME/registry/fetched"
    assert own.run("ordinary", f"({both}) || true") == "planted\n"
    assert own.run("network", both) == "\n\n"
    own.run("network", leaving("fetched"))
    assert own.run("ordinary", both) == "\n\n"


WAIT = """perl -MIO::Socket -e 'IO::Socket::INET->new(LocalPort => 8000, Listen => 1)->accept'"""
RELEASE = "until bash -c ': < /dev/tcp/127.0.0.1/8000'; do sleep 0.02; done"


@only_namespaces
@pytest.mark.parametrize("rejected", [False, True])
def test_a_job_adds_to_the_caches_unless_its_plan_was_rejected_meanwhile(plan, rejected):
    own = plan()
    write(own.guard, "unwanted", "")
    job = own.start("ordinary", f"{WAIT}; {leaving('late')}")
    own.run("ordinary", leaving("beside"))
    if rejected:
        own.guard.reject()
    own.run("ordinary", RELEASE)
    own.finish(job)
    assert own.finds("ordinary", "late") == (set() if rejected else set(STORES))
    assert own.finds("ordinary", "beside") & CACHES == (set() if rejected else CACHES)
    assert own.finds("network", "late") == set()


@only_namespaces
@pytest.mark.parametrize(("kind", "found"), [("ordinary", "tmp"), ("secret", ""), ("network", "")])
def test_a_privileged_job_finds_nothing_that_a_later_command_leaves(plan, ws, kind, found):
    populate(ws, {"signal": ""})
    own = plan(approvals='network = "allow"')
    job = own.start(kind, "until [ -s signal ]; do sleep 0.02; done; [ ! -e /tmp/planted ] || printf tmp")
    own.run("ordinary", leaving("planted"))
    (ws / "signal").write_text("go")
    assert own.finish(job) == found


@pytest.mark.slow
@only_namespaces
def test_a_job_keeps_finding_downloads_while_more_are_approved(plan):
    own = plan()
    plan("first").run("network", leaving("first"))
    own.run("network", f"{leaving('pending')}; touch lockfile")
    job = own.start("ordinary", f"{WAIT}; ls $XDG_CACHE_HOME; ls $CARGO_HOME/registry")
    approve(own.guard)
    plan("later").run("network", leaving("later"))
    own.run("ordinary", RELEASE)
    assert own.finish(job).split() == ["first", "pending"] * 2
    assert own.finds("ordinary", "later") == CACHES


@only_namespaces
def test_a_jobs_downloads_reach_other_plans(plan):
    own = plan("own", approvals='network = "allow"')
    own.finish(own.start("network", leaving("fetched")))
    assert plan().finds("ordinary", "fetched") == CACHES


@pytest.mark.parametrize(
    ("local_backend", "way"),
    [("namespaces", "try"), ("landlock", "try"), ("namespaces", "wrap")],
)
def test_try_and_a_wrapped_client_count_as_ordinary_commands(plan, ws, everywhere, way):
    own, other = plan(), plan("other")
    privileged = "network" if "layer" in everywhere else "secret"
    own.run(privileged, "true")
    write(own.guard, "unwanted", "")
    program = ["try", "--", "sh"] if way == "try" else ["wrap", "sh", "--"]
    options = ["-C", ws, "--policy", session_of(own.guard).policy_name]
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "AGENTGUARD_STATE_DIR")}
    argv = [*AGENTGUARD, *options, *program, "-c", leaving("planted")]
    subprocess.run(argv, stdin=subprocess.DEVNULL, env=environment, check=True)
    assert own.finds(privileged, "planted") == other.finds("ordinary", "planted") == set()
    assert own.finds("ordinary", "planted") == everywhere & CACHES
    own.guard.reject()
    assert own.finds("ordinary", "planted") == set()


@only_namespaces
def test_caches_that_every_command_could_write_are_given_to_none_and_gc_frees_them(plan, ws):
    own = plan()
    write(own.guard, "waiting", "")
    state = Path(session_of(own.guard).state)
    earlier = ["cache/planted", "cache.layers/cargo/planted", "cache.podman/planted"]
    populate(state, dict.fromkeys([*earlier, "plans/default/sandbox/tmp/planted"], "x"))
    assert own.finds("secret", "planted") == own.finds("ordinary", "planted") == set()
    assert own.guard.gc().data["freed"]
    assert not any("planted" in files for _, _, files in os.walk(state))  # the next sandbox is being prepared


@only_namespaces
def test_gc_counts_downloads_and_frees_them_once_no_plan_waits(plan, ws):
    own, other = plan(), plan("other")
    own.run("network", "head -c 1M /dev/urandom > $XDG_CACHE_HOME/fetched")
    write(other.guard, "waiting", "")
    other.run("ordinary", "head -c 1M /dev/urandom > $XDG_CACHE_HOME/built")
    assert "2.0 MB  caches" in agentguard("-C", ws, "gc").stdout
    approve(other.guard)
    assert own.guard.gc().data["freed"] >= 2 << 20
    assert own.finds("network", "fetched") == set()


WITH_NO_LAYERS = """
import sys
from agentguard import Guard
from tests.sandbox.hostenv.test_whose_caches import CACHES, Plan, leaving

own, other = (Plan(Guard(sys.argv[1], sys.argv[2], plan=name)) for name in ("own", "other"))
own.run("ordinary", leaving("planted"))
assert own.finds("ordinary", "planted") >= CACHES and not own.finds("network", "planted")
other.start("ordinary", "sleep 600")
for name in ("first", "second"):
    own.run("network", leaving(name))
    assert other.finds("ordinary", name) == other.finds("network", name) == CACHES
other.guard.close()
"""


@pytest.mark.slow
@only_namespaces
def test_all_this_holds_where_the_state_folder_cannot_hold_a_layer(plan, ws, tmp_path):
    """As in a container with no volume, whose files lie on an overlay."""
    need("unshare")
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    mount = "mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work overlay merged"
    script = f'(cd {tmp_path} && {mount}) && AGENTGUARD_STATE_DIR={tmp_path}/merged exec "$@"'
    python = [sys.executable, "-c", WITH_NO_LAYERS, ws, session_of(plan().guard).policy_name]
    root = Path(__file__).parents[3]
    subprocess.run(["unshare", "-Urm", "sh", "-c", script, "sh", *python], cwd=root, check=True)
