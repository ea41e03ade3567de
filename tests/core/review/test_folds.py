"""Running a plan's actions early, and folding what commands wrote in ignored folders."""

import pytest

from agentguard.core.decide.decision import Approval, Decision
from agentguard.core.review.editing import Correction
from tests.core.decide.test_revision import edit, read
from tests.support import PYTHON, approve, git, populate, repository, script, write

INSTALL = """
import json, os
for name in ('left', '@scope/right'):
    os.makedirs(f'node_modules/{name}', exist_ok=True)
    json.dump({'version': '1.2.3'}, open(f'node_modules/{name}/package.json', 'w'))
    open(f'node_modules/{name}/index.js', 'w').write('installed code')
os.makedirs('.venv/lib/site-packages/six-1.17.0.dist-info')
open('.venv/lib/site-packages/six-1.17.0.dist-info/METADATA', 'w')
open('.venv/pyvenv.cfg', 'w')
open('.venv/.gitignore', 'w').write('*')
open('src/hook.js', 'w').write('beside the sources' + open('src/app.js').read())
open('vendor/more.js', 'w').write('in a tracked folder')
"""


@pytest.fixture
def installing(make_guard, ws):
    repository(ws, {"src/app.js": "old", "vendor/kept.js": ""})
    populate(ws, {".gitignore": "node_modules\nvendor\n"})
    guard = make_guard(PYTHON + "network = true")
    edit(guard, "src/app.js", "old", "half done")
    assert script(guard, INSTALL).plan.actions
    return guard


def test_actions_run_on_the_plan_and_nothing_is_applied(installing, ws):
    digest = installing.status().digest
    result = installing.approve(digest, actions=True)
    assert result.data["actions"][0]["exit_code"] == 0 and not result.plan.actions
    assert git(ws, "status", "--porcelain") == "?? .gitignore\n"
    assert read(installing, "src/hook.js") == "beside the sourceshalf done"
    assert not installing.rewind(2).plan.actions
    assert installing.approve(digest, actions=True).error.code == "stale_digest"


def test_an_install_folds_to_its_meaning_and_hides_no_edit(installing):
    installing.approve(installing.status().digest, actions=True)
    edit(installing, "node_modules/left/index.js", "installed", "tampered")
    write(installing, "node_modules/planted.js", "planted code")
    diff = installing.diff()
    assert "  + node_modules: 2 packages added (@scope/right 1.2.3, left 1.2.3), 3 files\n" in diff
    assert "  + .venv: 1 package added (six 1.17.0), 3 files\n" in diff
    assert "not from the install: node_modules/left/index.js, node_modules/planted.js\n" in diff
    assert all(
        f"+{it}" in diff for it in ("tampered code", "planted code", "beside the", "in a tracked folder")
    )
    assert "installed code" not in diff
    assert "+installed code" in installing.diff(all=True) and "+installed code" in installing.diff(
        "node_modules"
    )


@pytest.fixture
def made_offline(make_guard, ws):
    repository(ws, {"src/app.js": "", "vendor/kept.js": "", ".gitignore": "node_modules\n"})
    guard = make_guard(PYTHON)
    script(guard, INSTALL)
    return guard


def test_a_new_ignored_folder_folds_to_a_line_that_says_what_is_not_known(made_offline):
    write(made_offline, "node_modules/planted.js", "planted code")
    diff, unknown = made_offline.diff(), "any of the agent's commands could have written there\n"
    assert f"  + .venv: 1 package added (six 1.17.0), 3 files; {unknown}" in diff
    assert f"left 1.2.3), 4 files; {unknown}" in diff
    assert "installed code" not in diff and "+planted code" in diff and "+in a tracked folder" in diff
    assert "+installed code" in made_offline.diff(all=True)


def test_a_new_folder_is_shown_where_git_would_show_it_or_the_person_has_files(make_guard, ws):
    repository(ws, {".gitignore": "data\n"})
    populate(ws, {"data/mine": ""})
    guard = make_guard(PYTHON)
    files = {"data/new": "one", "lib/.gitignore": "*\n!b\n", "lib/b": "two", "data/run/c": "three"}
    code = "import os\nos.mkdir('lib'); os.mkdir('data/run')\n"
    code += f"for path, text in {files}.items(): open(path, 'w').write(text)"
    script(
        guard,
        code,
    )
    diff = guard.diff()
    assert "+one" in diff and "+two" in diff and "+three" not in diff


@pytest.mark.parametrize("takes", [False, True])
def test_an_approver_is_asked_about_each_such_folder(made_offline, ws, takes):
    def approver(request):
        return bool(request.diff) or (takes and ".venv" in request.summary)

    made_offline.call("submit_plan", {"summary": "Install"}, approver=approver)
    assert (ws / "src/hook.js").exists() and not (ws / "node_modules").exists()
    assert (ws / ".venv").exists() == takes
    assert [it.folder for it in made_offline.review().folds] == [".venv"] * (not takes) + ["node_modules"]


def run(guard, line):
    assert guard.call("run_command", {"command": line}).data["exit_code"] == 0


def approve_without(guard, folder, **verdicts):
    approval = Approval(leave_out=[folder])
    result = guard.decide(Decision(digest=guard.status().digest, approval=approval, **verdicts))
    assert result.status == "ok", result.output
    return result.output


@pytest.fixture
def dev(make_guard, ws):
    repository(ws, {".gitignore": "lib/\ndist\nnode_modules\n"})
    return make_guard(policy="dev")


def test_a_folder_stays_out_although_an_edit_makes_git_see_it(dev, ws):
    run(dev, "echo env > .gitignore; mkdir -p env/site-packages; echo 1 > env/site-packages/a")
    assert "plan: env." in approve_without(dev, "env", corrections=[Correction(".gitignore", 1, 1, "other")])
    assert (ws / ".gitignore").read_text() == "other\n" and not (ws / "env").exists()


def test_a_repository_in_a_folder_stays_out_with_it(dev, ws):
    identity = "-c user.name=a -c user.email=a@example.com"
    run(dev, f"touch new; git add new; git {identity} commit -qm outer; git init -q dist/r")
    run(dev, f"cd dist/r; echo 1 > f; git add f; git {identity} commit -qm inner")
    approve_without(dev, "dist")
    assert not (ws / "dist").exists() and git(ws, "log", "-1", "--format=%s") == "outer\n"
    assert approve(dev).status == "ok"
    assert git(ws / "dist/r", "log", "--format=%s") == "inner\n" and not git(ws / "dist/r", "status", "-s")


def test_of_a_venv_that_git_would_track_only_the_ignored_part_is_named(dev):
    run(dev, "mkdir -p env/lib; touch env/pyvenv.cfg env/lib/a")
    assert [it.folder for it in dev.review().folds] == ["env/lib"]


@pytest.mark.parametrize("verdict", ["reject", "edit"])
def test_a_folded_product_goes_with_its_source_and_packages_stay(dev, ws, verdict):
    write(dev, "app.js", "unwanted\n")
    run(
        dev,
        "mkdir -p dist/js lib node_modules; cp app.js dist/js/b; tee lib/pyvenv.cfg node_modules/a < app.js",
    )
    assert "dist: 1 file" in dev.diff()
    if verdict == "edit":
        result = dev.correct("app.js", 1, 1, "mine", digest=dev.status().digest)
    else:
        result = dev.reject(only=["app.js"])
    assert "dist/js/b" in result.output
    approve(dev)
    assert (ws / "lib").exists() and (ws / "node_modules").exists() and not (ws / "dist").exists()


def test_to_reject_one_folded_folder_leaves_another(dev):
    run(dev, "mkdir dist lib; echo a long line | tee dist/a lib/a.c")
    dev.reject(only=["lib"])
    assert [it.path for it in dev.status().changes] == ["dist/a"]


@pytest.mark.parametrize("everything", [False, True])
def test_the_agent_can_withdraw_an_action(installing, everything):
    command = installing.status().actions[0].command
    result = installing.call("discard_changes", {"path": "." if everything else command})
    assert result.output.startswith("Withdrew 1 action")
    assert result.plan is None if everything else (result.plan.actions, result.plan.total) == ([], 1)


def install(guard, code):
    assert script(guard, code).plan.actions
    assert guard.approve(guard.status().digest, actions=True).data["actions"][0]["exit_code"] == 0
    return guard.diff()


@pytest.mark.parametrize("touch", ["chmod(it, 0o755)", "rename(it, 'node_modules/b/cli.js')"])
def test_an_install_that_only_moves_or_marks_an_edit_does_not_fold_it(make_guard, ws, touch):
    repository(ws, {".gitignore": "node_modules\n"})
    guard = make_guard(PYTHON + "network = true")
    write(guard, "node_modules/b/planted.js", "planted code")
    assert "+planted code" in install(guard, f"import os; it = 'node_modules/b/planted.js'; os.{touch}")


def test_a_folder_that_only_the_plan_ignores_is_not_folded_if_it_is_there_already(make_guard, ws):
    populate(ws, {"src/app.js": "old"})
    guard = make_guard(PYTHON + "network = true")
    write(guard, ".gitignore", "src\nnode_modules\n")
    code = (
        "import os; os.mkdir('node_modules')\nfor it in 'src', 'node_modules': open(it + '/x', 'w').write(it)"
    )
    diff = install(guard, code)
    assert "\n+src\n\\ No newline" in diff and "  + node_modules: 1 file\n" in diff


def test_a_fold_hides_no_loss_of_ignored_files(make_guard, ws):
    repository(ws, {".gitignore": "data\nnode_modules\n"})
    manifest = "node_modules/old/package.json"
    populate(ws, {"data/a.csv": "1", "data/b.csv": "2", manifest: '{"version": "1"}', "node_modules/x": "1"})
    guard = make_guard(PYTHON + "network = true")
    code = f"import os; os.remove('data/a.csv'); os.remove('{manifest}')"
    diff = install(guard, f"{code}; open('data/b.csv', 'w'); open('node_modules/x', 'w')")
    assert "! deleted: data/a.csv\n" in diff and "modify data/b.csv" in diff
    assert "node_modules: 1 package removed (old 1), 2 files (1 changed, 1 deleted)\n" in diff
