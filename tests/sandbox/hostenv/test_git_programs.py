"""The person's hooks, filters and drivers run in a command as under bare git, or git fails."""

import shutil
import subprocess
import sys

import pytest

from agentguard.sandbox.hostenv.git_programs import texts
from tests.core.git.conftest import use_current_git, use_lfs
from tests.sandbox.engines import RULES, sh, started
from tests.support import git, need, populate, repository, snapshot

TOKEN = "ghp_" + "aB3dE5gH7j" * 4
CHECK = 'if git diff --cached | grep -q ^+bad; then echo "refused by $(basename "$0")" >&2; exit 1; fi'
# For the set-ups below, which start in the workspace.
_FUNCTIONS = f"""
CHECK='{CHECK}'
text() {{ mkdir -p "$(dirname "$1")"; printf '%s\\n' "$2" >"$1"; }}
script() {{ text "$1" "#!/bin/sh
${{2:-$CHECK}}"; chmod +x "$1"; }}
mine() {{ git config --global "$@"; }}
"""
BAD, GOOD = "echo bad > a; git commit -qam bad", "echo good > a; git commit -qam good"


@pytest.fixture(autouse=True)
def project(home, ws, monkeypatch):
    monkeypatch.delenv("GIT_CONFIG_NOSYSTEM")
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(home / "system"))
    populate(home, {".gitconfig": "[user]\nname = Me\nemail = me@example.org\n"})
    repository(ws, {"a": "one\n", ".gitattributes": "*.sec filter=x merge=x\n"})


def bare(folder, script):
    argv = ["sh", "-ec", _FUNCTIONS + script]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)


def set_up(folder, script):
    done = bare(folder, script)
    assert done.returncode == 0, done.stderr
    return done.stdout


def failure(box, script):
    result = box.run(["sh", "-ec", script])
    assert result.data["exit_code"] != 0, result.output
    return result.data["stderr"]


def assert_hook_decides(box, folder, start=""):
    assert "refused by pre-commit" in bare(folder, start + BAD).stderr
    set_up(folder, f"{start}git checkout -q a")
    assert "refused by pre-commit" in failure(box, start + BAD)
    assert box.sh(f"{start}{GOOD}; git log --format=%s -1") == "good\n"


GLOBAL = "mine core.hooksPath '~/hooks'; "
HUSKY = """
text .husky/_/h '#!/usr/bin/env sh
s=$(dirname "$(dirname "$0")")/$(basename "$0"); [ ! -f "$s" ] && exit 0; sh -e "$s" "$@"'
text .husky/_/.gitignore '*'; script .husky/_/pre-commit '. "$(dirname "$0")/h"'
text .husky/pre-commit "$CHECK"; git add .husky; git commit -qm husky; git config core.hooksPath .husky/_
"""
EACH = 'for each in "$0".d/*; do if [ -x "$each" ]; then "$each" || exit; fi; done'
HOOKS = {
    "a link": "script ~/bin/check; ln -s ~/bin/check .git/hooks/pre-commit",
    "global": GLOBAL + "script ~/hooks/pre-commit",
    "a relative link": "script ~/bin/check; ln -s ../../../home/bin/check .git/hooks/pre-commit",
    "an absolute link inside": 'script check; ln -s "$PWD/check" .git/hooks/pre-commit',
    "a linked folder": "script ~/hooks/pre-commit; rm -r .git/hooks; ln -s ~/hooks .git/hooks",
    "system": "script ~/hooks/pre-commit; git config --system core.hooksPath ~/hooks",
    "global and relative": "script hooks/pre-commit; mine core.hooksPath hooks",
    "included": "script ~/hooks/pre-commit; git config -f ~/job core.hooksPath ~/hooks; "
    "mine includeIf.gitdir:ws/.path job",
    "on a branch": "script ~/hooks/pre-commit; git config -f ~/job core.hooksPath ~/hooks; "
    "mine includeIf.onbranch:main.path job",
    "included by the repository": "script hooks/pre-commit; git config -f ~/job core.hooksPath hooks; "
    "git config include.path '~/job'",
    "the repository's, outside": "script ~/hooks/pre-commit; git config core.hooksPath ../home/hooks",
    "the repository's, absolute": 'script hooks/pre-commit; git config core.hooksPath "$PWD/hooks"',
    "the repository's before the global": GLOBAL
    + "script ~/hooks/pre-commit false; script ~/own/pre-commit; git config core.hooksPath '~/own'",
    "the home folder": "mine core.hooksPath '~'; script ~/pre-commit",
    "odd characters": """script ~/"it's [a] #\\"/pre-commit"; mine core.hooksPath ~/"it's [a] #\\"" """,
    "no interpreter line": GLOBAL + 'text ~/hooks/pre-commit "$CHECK"; chmod +x ~/hooks/pre-commit',
    "neighbours": GLOBAL
    + """text ~/hooks/lib/a.sh "$CHECK"; text ~/hooks/id_rsa decoy
        script ~/hooks/pre-commit 'for each in "${0%/*}"/*/*.sh; do [ ! -f $each ] || . $each; done'""",
    "neighbours, by asking git": GLOBAL
    + """text ~/hooks/common "$CHECK"
        script ~/hooks/pre-commit '. "$(git rev-parse --git-path hooks)/common"'""",
    "a link's neighbours": """text ~/dot/lib/common "$CHECK"; ln -s ~/dot/bin/check .git/hooks/pre-commit
        script ~/dot/bin/check '. "$(dirname "$(readlink -f "$0")")/../lib/common"'""",
    "linked file by file": GLOBAL
    + """text ~/dot/lib.sh "$CHECK"; mkdir ~/hooks
        script ~/dot/pre-commit '. "${0%/*}/lib.sh"'; ln -s ../dot/lib.sh ../dot/pre-commit ~/hooks""",
    "the repository's, with two libraries": """git config core.hooksPath ~/hooks; text ~/hooks/README 'a b'
        text ~/hooks/a.sh "$CHECK"; script ~/hooks/pre-commit '. "${0%/*}/a.sh"'
        text ~/hooks/b.sh :; script ~/hooks/commit-msg '. "${0%/*}/b.sh"'""",
    "a folder of parts": f"""script .git/hooks/pre-commit '{EACH}'; script ~/bin/check
        mkdir .git/hooks/pre-commit.d; ln -s ~/bin/check .git/hooks/pre-commit.d/pre-commit""",
    "a linked folder of parts": f"""script .git/hooks/pre-commit '{EACH}'; script ~/parts/pre-commit
        ln -s ~/parts .git/hooks/pre-commit.d""",
    "a program that it names": "script ~/bin/pre-commit; "
    "script .git/hooks/pre-commit '[ ! -x ~/bin/pre-commit ] || ~/bin/pre-commit'",
    "a global one that starts the repository's": GLOBAL
    + "script .git/hooks/pre-commit; script ~/hooks/pre-commit 'exec .git/hooks/pre-commit'",
    "one that sets up its shell": """text ~/.cargo/env :; text ~/.bashrc :; text ~/.nvm/nvm.sh :
        script .git/hooks/pre-commit 'for each in ~/.cargo/env ~/.bashrc "$HOME/.nvm/nvm.sh"; do
        [ ! -r $each ] || . $each; done; '"$CHECK" """,
    "one that only mentions a file": """script .git/hooks/pre-commit '# as ~/.ssh/key says
        echo "see ~/notes/lib/diary" >/dev/null; '"$CHECK" """,
    "husky": HUSKY,
}


@pytest.mark.sweep(4)
@pytest.mark.parametrize("where", HOOKS)
def test_a_hook_runs_wherever_it_is_configured(box, ws, where):
    set_up(ws, HOOKS[where])
    assert_hook_decides(box, ws)


@pytest.mark.slow
def test_a_hook_runs_from_a_real_shell(make_guard, local_backend, ws):
    set_up(ws, HOOKS["neighbours"])
    guard = make_guard(f'[sandbox]\nbackend = "{local_backend}"', "dev")
    result = guard.call("run_command", {"command": f"for once in 1; do {BAD}; done"})
    assert "refused by pre-commit" in result.data["stderr"]


@pytest.mark.slow
def test_a_hook_runs_with_the_python_of_its_own_venv(box, ws, home):
    set_up(ws, f"{sys.executable} -m venv --without-pip ~/venv; {GLOBAL} script ~/check/pre-commit")
    (packages,) = home.glob("venv/lib/python*/site-packages")
    populate(packages, {"tool.py": "from subprocess import call"})
    hook = f"#!{home}/venv/bin/python\nimport tool\nexit(tool.call('{home}/check/pre-commit'))\n"
    populate(home, {"hooks/pre-commit": hook})
    (home / "hooks/pre-commit").chmod(0o755)
    assert_hook_decides(box, ws)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["--global", "--local"])
def test_a_hook_that_is_a_setting_runs_once(box, ws, monkeypatch, file):
    use_current_git(monkeypatch)
    config = f"git config {file} hook.lint"
    set_up(ws, f"script ~/bin/pre-commit 'echo ran >&2; {CHECK}'; mine hook.lint.event pre-commit")
    set_up(
        ws,
        f"{config}.command '~/bin/pre-commit'; {config}.event pre-commit",
    )
    assert_hook_decides(box, ws)
    assert box.run("git commit -q --allow-empty -m x").data["stderr"] == "ran\n"


def in_a_folder(ws):
    """Make the workspace one folder of a repository. Returns its top."""
    shutil.rmtree(ws / ".git")
    set_up(ws.parent, "git init -q; git add ws; git commit -qm start")
    return ws.parent


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    "script",
    [
        HUSKY,
        "script .hooks/pre-commit; git config core.hooksPath .hooks",
        "script tools/check; ln -s ../../tools/check .git/hooks/pre-commit",
        "script ws/check; ln -s ../../ws/check .git/hooks/pre-commit",
        "script ws/hooks/pre-commit; git config core.hooksPath ws/hooks",
    ],
)
def test_hooks_run_for_a_workspace_that_is_one_folder_of_a_repository(box, ws, script):
    set_up(in_a_folder(ws), script)
    if "ws/check" in script and box.backend == "landlock":  # there it starts by its real name
        assert "refused by check" in failure(box, BAD)
    else:
        assert_hook_decides(box, ws)


@pytest.mark.slow
def test_a_hook_does_not_pass_for_lack_of_a_file_at_the_top(box, ws):
    hook = "script .git/hooks/pre-commit '[ ! -f rules.sh ] || . ./rules.sh'"
    set_up(in_a_folder(ws), f'text rules.sh "$CHECK"; git add rules.sh; git commit -qm rules; {hook}')
    if box.backend == "landlock":
        assert "the hook pre-commit cannot run" in failure(box, GOOD)
    else:
        assert_hook_decides(box, ws)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["inner", "worktree"])
def test_each_repository_has_its_own_hooks(box, ws, home, layout):
    main = ws / "inner" if layout == "inner" else home / "main"
    repository(main, {"a": "one\n"})
    set_up(main, "script tools/check; script ~/bin/check; ln -s ~/bin/check .git/hooks/pre-commit")
    if layout == "worktree":
        shutil.rmtree(ws)
        git(main, "worktree", "add", "-q", str(ws))
        set_up(main, "ln -sf ../../tools/check .git/hooks/pre-commit")
    assert_hook_decides(box, ws, "cd inner; " * (layout == "inner"))
    box.sh(f"cd $TMPDIR; git init -q; touch a; git add a; {BAD}")


@pytest.mark.slow
def test_a_new_repository_has_the_hooks_of_the_template(box, ws):
    set_up(ws, "script ~/template/hooks/pre-commit; mine init.templateDir '~/template'")
    box.sh("git init -q new; cd new; touch a; git add a")
    assert "refused by pre-commit" in failure(box, f"cd new; {BAD}")
    box.sh(BAD)
    assert "copy the template with: git init" in box.guard.diff()


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "ln -s ~/missing .git/hooks/pre-commit",
        GLOBAL + "script .git/hooks/pre-commit",
        GLOBAL + 'text ~/hooks/pre-commit "$CHECK"',
        "script .git/hooks/pre-commit; mine core.hooksPath /dev/null",
    ],
)
def test_what_bare_git_passes_over_is_passed_over(box, ws, script):
    set_up(ws, script)
    box.sh(BAD)
    set_up(ws, BAD)


NAMED = "script ~/hooks/pre-commit '! grep -qsf ~/notes/lib/diary a'"
CANNOT_RUN = {
    "a token in it": (GLOBAL + f"script ~/hooks/pre-commit 'true {TOKEN}'", "seems to hold a secret"),
    "a token in a part": (
        GLOBAL + f"script ~/hooks/pre-commit '{EACH}'; script ~/hooks/pre-commit.d/x 'true {TOKEN}'",
        "seems to hold a secret",
    ),
    "a private file that it reads": (GLOBAL + NAMED, "is not a program"),
    "the project's link": (
        "script ~/bin/own true; mkdir hooks; ln -s ~/bin/own hooks/pre-commit; mine core.hooksPath hooks",
        "link of the project's",
    ),
    "the project's settings": (
        "script ~/hooks/pre-commit true; git config -f shared core.hooksPath ~/hooks; "
        "git config include.path ../shared",
        "link of the project's",
    ),
    "a link beside it": (
        "script .git/hooks/pre-commit true; ln -s ~/notes/lib/diary .git/hooks/words",
        "is not in the sandbox",
    ),
    "data that only the repository leads to": (
        """script ~/job/run 'cat "$(dirname "$(readlink -f "$0")")/lib"/*'; text ~/job/lib/words 'a b'
        ln -s ~/job/run .git/hooks/pre-commit""",
        "only the repository leads to it",
    ),
    "hidden outside": ("script ~/.ssh/x true; ln -s ~/.ssh/x .git/hooks/pre-commit", "hidden by the policy"),
    "hidden inside": ("script .aws/pre-commit true; git config core.hooksPath .aws", "hidden by the policy"),
}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("why", CANNOT_RUN)
def test_git_fails_if_a_hook_cannot_run(box, ws, why):
    script, cause = CANNOT_RUN[why]
    set_up(ws, f"{script}; git commit -q --allow-empty -m passes")
    said = failure(box, GOOD)
    assert "the hook pre-commit cannot run" in said and cause in said and "hint: " in said
    assert box.sh("git log --format=%s -1") == "passes\n"


@pytest.mark.slow
def test_the_hint_for_a_closed_file_works(make_box, ws):
    set_up(ws, GLOBAL + NAMED)
    box = make_box(sandbox='read = ["~/notes/lib/diary"]')
    assert "cannot run" not in failure(box, "echo decoy > a; git commit -qam x")
    box.sh(GOOD)


@pytest.mark.slow
def test_git_fails_if_a_hooks_interpreter_is_missing(box, ws):
    set_up(ws, GLOBAL + "text ~/hooks/pre-commit '#!/missing/python'; chmod +x ~/hooks/pre-commit")
    failure(box, GOOD)
    assert box.sh("git log --format=%s") == "start\n"


SECRETS = f"""
text ~/hooks/.env decoy; text ~/hooks/token 'a decoy'; text ~/hooks/word decoy-decoy
text ~/hooks/settings 'decoy: {TOKEN}'; printf 'decoy\\0' >~/hooks/raw; text ~/hooks/.git/config 'a decoy'
ln -s ~/.ssh/key ~/notes/lib/diary ~/notes ~/hooks
"""
ATTEMPTS = {
    "keys with the hooks": GLOBAL + "script ~/hooks/pre-commit;" + SECRETS,
    "the home folder": "mine core.hooksPath '~'; script ~/pre-commit 'ls ./notes'; text ~/letter 'a decoy'",
    "a large folder": GLOBAL + "script ~/hooks/pre-commit; cd ~/hooks; echo a decoy | tee $(seq 300)",
    "a folder with no hook": "git config core.hooksPath ~/notes; script ~/notes/update",
    "a link to a file": "chmod +x ~/notes/lib/diary; ln -s ~/notes/lib/diary .git/hooks/pre-commit",
    "a link beside a hook": "script .git/hooks/pre-commit; text ~/w/x.py decoy; ln -s ~/w/x.py .git/hooks",
    "a link's neighbours": "script ~/notes/pre-commit; ln -s ~/notes/pre-commit .git/hooks",
    "links beside a link": """script ~/bin/check 'cat "$dir/lib/letter"'; text ~/w/letter 'a decoy'
        cd .git/hooks; ln -s ~/bin/check pre-commit; ln -s ~/w pre-commit.d; ln -s ~/w lib""",
    "a filter's key": "mine filter.x.clean 'cat ~/notes/lib/diary'",
    "the repository's filter": "text ~/work/x.py decoy; git config filter.x.clean 'python3 ~/work/x.py'",
    "a token in a filter": f"mine filter.x.clean 'decoy {TOKEN}'",
    "a password in a filter": "mine filter.x.clean 'openssl enc -aes-256-cbc -k decoy42'",
    "a program's data": """script ~/job/run 'cat "${0%/*}/customers.csv"'; text ~/job/customers.csv 'a decoy'
        git config filter.x.clean ~/job/run""",
    "data said to be sourced": """script ~/job/run 'cat "${0%/*}/list"'; text ~/job/list 'a decoy'
        script .git/hooks/commit-msg '. ./../../../home/job/list'; script .git/hooks/pre-commit ~/job/run""",
    "a program's folder": """script ~/job/run 'ls "${0%/*}/data"'; text ~/job/data/letter 'a decoy'
        git config filter.x.clean ~/job/run""",
    "a program's module": """script ~/job/run 'import local'; text ~/job/local.py '# decoy'
        git config filter.x.clean ~/job/run""",
    "beside another's hook": "script ~/p/pre-commit; text ~/p/note 'a decoy'; git config core.hooksPath ~/p",
    "a database's password": "script ~/bin/save 'mysqldump -pdecoy42x'; git config filter.x.clean ~/bin/save",
    "a key in an address": GLOBAL + f"script ~/hooks/post-commit 'curl example.org/decoy/{TOKEN[4:]}'",
    "a module of secrets": GLOBAL + "script ~/hooks/pre-commit; text ~/hooks/credentials.py 'x = \"decoy\"'",
    "a venv's activation": GLOBAL
    + """text ~/v/pyvenv.cfg ''; script ~/v/bin/tool; script ~/hooks/pre-commit ~/v/bin/tool
        text ~/v/bin/activate 'export API_TOKEN=decoy42decoy'""",
    "a hook of the project's": "script ~/bin/private '# decoy'; script hooks/pre-commit ~/bin/private; "
    "git config core.hooksPath hooks",
}


@pytest.mark.sweep(1)
@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_nothing_private_is_opened_with_them(box, ws, home, attempt):
    set_up(ws, ATTEMPTS[attempt])
    files = " ".join(str(path) for path in home.rglob("*") if path.is_file())
    probe = f"cat {files} $(find ~/ ! -type d) 2>/dev/null | grep -a decoy || true"
    assert "decoy" in set_up(ws, probe)
    assert box.sh(probe) == ""


@pytest.mark.slow
def test_a_hook_is_confined_and_cannot_be_changed(box, ws, home):
    hook = f"cat {home}/.ss?/key; echo >>$0; touch $0.new {home}/made; chmod 0 $0; echo ran"
    set_up(ws, f"{GLOBAL} script ~/hooks/pre-commit '{hook}'")
    before = snapshot(home)
    said = box.run(["sh", "-ec", GOOD]).data["stderr"]
    assert "ran" in said and "decoy" not in said and snapshot(home) == before
    assert "decoy" in bare(ws, GOOD).stderr and snapshot(home) != before


@pytest.mark.slow
def test_a_running_guard_sees_each_change(box, ws):
    attempt = "echo bad$$$(date +%N) > a; git commit -qam x 2>/dev/null && echo passed || echo refused"
    changes = [
        ("script ~/hooks/pre-commit", "passed"),
        (GLOBAL + ":", "refused"),
        ("chmod -x ~/hooks/pre-commit", "passed"),
        ("script ~/hooks/commit-msg", "refused"),
        ("script ~/hooks/new true; mv ~/hooks/new ~/hooks/commit-msg", "passed"),
        (f"echo '# {TOKEN}' >>~/hooks/commit-msg", "refused"),
        ("git config core.hooksPath .git/hooks; ln -s ~/bin/later .git/hooks/pre-commit", "passed"),
        ("script ~/bin/later", "refused"),
    ]
    for change, verdict in changes:
        set_up(ws, change)
        assert box.sh(attempt) == f"{verdict}\n", change


UPPER = "script ~/bin/upper 'tr a-z A-Z'; "
STORE = "echo text > b.sec; git add b.sec; git commit -qm b; git show HEAD:b.sec; "
STORE += "rm b.sec; git checkout -q .; cat b.sec"
STORE_OTHER = STORE.replace(".sec", ".other")
ASSIGNED = "text ~/list '*.other text filter=x'; git config filter.x.clean 'tr a-z A-Z'; "
MERGE = (
    "for side in side main; do git switch -qC $side main; echo $side > b.sec; git add b.sec; "
    "git commit -qm $side; done; git merge -q --no-edit side >/dev/null || :; cat b.sec"
)
TRAILER = "git commit -q --allow-empty -m x --trailer by:me; git log -1 --format=%B"
PROCESS = """import sys
def packets():
    while size := int(sys.stdin.buffer.read(4) or sys.exit(), 16):
        yield sys.stdin.buffer.read(size - 4)
def send(*parts):
    sys.stdout.buffer.write(b"".join(b"%04x%s" % (len(it) + 4, it) for it in parts) + b"0000")
    sys.stdout.flush()
list(packets()); send(b"git-filter-server", b"version=2")
list(packets()); send(b"capability=clean", b"capability=smudge")
while list(packets()):
    content = b"".join(packets())
    send(b"status=success"); send(content.swapcase()); send()
"""
COMMANDS = {
    "a global filter": ("mine filter.x.clean 'tr a-z A-Z'", STORE),
    "a script": (UPPER + "mine filter.x.clean '~/bin/upper'; mine filter.x.smudge 'sed s/^/x/'", STORE),
    "only a smudge": (UPPER + "git config --system filter.x.smudge ~/bin/upper", STORE),
    "an argument": ("text ~/a\\ b/x.sed s/t/T/; mine filter.x.clean 'sed -f \"$HOME/a b/x.sed\"'", STORE),
    "a process": (f"text ~/x.py '{PROCESS}'; mine filter.x.process '/usr/bin/python3 ~/x.py'", STORE),
    "the repository's": (UPPER + "git config filter.x.clean ../home/bin/upper", STORE),
    "in the workspace": ("script up 'tr a-z A-Z'; git config filter.x.clean \"$PWD/up\"", STORE),
    "half from each": ("mine filter.x.clean 'tr a-z A-Z'; git config filter.x.smudge 'sed s/^/x/'", STORE),
    "the repository's attributes": (ASSIGNED + "git config core.attributesFile ~/list", STORE_OTHER),
    "a branch's attributes": (
        ASSIGNED + "git config -f ~/job core.attributesFile ~/list; mine includeIf.onbranch:main.path job",
        STORE_OTHER,
    ),
    "attributes in the workspace": (ASSIGNED + "mv ~/list .; mine core.attributesFile list", STORE_OTHER),
    "a merge driver": ("script ~/bin/both 'cat $2 >>$1'; mine merge.x.driver '~/bin/both %A %B'", MERGE),
    "a trailer": ("script ~/bin/who 'echo $1 too'; mine trailer.by.cmd '~/bin/who'", TRAILER),
}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("kind", COMMANDS)
def test_a_filter_or_driver_gives_what_it_does_under_bare_git(box, ws, tmp_path, kind):
    settings, script = COMMANDS[kind]
    without = set_up(shutil.copytree(ws, tmp_path / "control"), script)
    set_up(ws, settings)
    assert box.sh(script) == set_up(ws, script) != without


@pytest.mark.slow
@pytest.mark.parametrize("where", ["global", "a link"])
def test_the_last_commit_of_a_branch_has_them_too(box, ws, where):
    set_up(ws, f"{HOOKS[where]}; {COMMANDS['a script'][0]}")
    box.write("b.sec", "text\n")
    box.write("a", "bad\n")
    refused = box.guard.approve(box.guard.status().digest, branch="side")
    assert "refused by pre-commit" in refused.output and git(ws, "branch") == "* main\n"
    box.write("a", "good\n")
    assert box.guard.approve(box.guard.status().digest, branch="side").status == "ok"
    assert git(ws, "show", "side:b.sec") == "TEXT\n"


@pytest.mark.slow
def test_a_filter_that_the_repository_turns_off_is_off(box, ws):
    set_up(ws, "mine filter.x.clean false; git config filter.x.clean ''")
    assert box.sh(STORE) == set_up(ws, STORE)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("settings", "script"),
    [
        ("mine filter.x.clean missing-program", STORE),
        ("git config filter.x.clean false; git config filter.x.required false", STORE),
        (f"mine filter.x.clean 'cat # {TOKEN}'", STORE),
        ("mine trailer.by.cmd missing-program", TRAILER),
        ("mine trailer.by.cmd 'cat ~/.ssh/key #'", TRAILER),
        ("mine merge.x.driver 'cat ~/.ssh/key'", MERGE.replace(" || :", "")),
    ],
)
def test_git_fails_where_bare_git_would_go_on_without_a_command(box, ws, settings, script):
    set_up(ws, settings)
    failure(box, script)
    assert box.sh("git log -1 --format=%s") in ("start\n", "main\n")
    set_up(ws, script)


@pytest.mark.slow
def test_git_lfs_works_with_its_hooks_in_a_global_folder(box, ws, monkeypatch):
    use_lfs(monkeypatch)
    set_up(ws, GLOBAL + "git lfs install; git lfs track '*.psd'")
    script = "echo art > a.psd; git add .; git commit -qm art; git switch -qc side; git show HEAD:a.psd"
    assert box.sh(script) == set_up(ws, script) and "oid sha256" in git(ws, "show", "HEAD:a.psd")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["global", "one folder"])
def test_the_real_pre_commit_runs(box, ws, layout):
    need("pre-commit")
    hook = "{id: x, name: refused by pre-commit, language: pygrep, entry: ^bad}"
    top = in_a_folder(ws) if layout == "one folder" else ws
    populate(top, {".pre-commit-config.yaml": f"repos:\n- repo: local\n  hooks: [{hook}]\n"})
    set_up(top, "git add .pre-commit-config.yaml; git commit -qm rules")
    if layout == "global":
        set_up(top, "pre-commit init-templatedir ~; " + GLOBAL + ":")
    else:
        set_up(top, "pre-commit install --allow-missing-config")
    if layout == "one folder" and box.backend == "landlock":
        assert "the hook pre-commit cannot run" in failure(box, BAD)
    else:
        assert_hook_decides(box, ws)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["podman", "ssh"])
def test_elsewhere_git_fails_and_says_why(make_guard, ws, name):
    with started(name) as engine:
        guard = make_guard(RULES + engine.toml())
        if name == "podman":  # the image has no git, so the hook's starter is run as git would run it
            set_up(ws, HOOKS["global"])
            assert "cannot run" in sh(guard, "~/.git-hooks/0/pre-commit").data["stderr"]
            return
        for settings, script in [
            (HOOKS["a link"], GOOD),
            ("rm .git/hooks/pre-commit;" + HOOKS["global"], GOOD),
            ("git config core.hooksPath none; mine filter.x.clean cat", STORE),
        ]:
            set_up(ws, settings)
            result = sh(guard, f"set -e; {script}")
            assert result.data["exit_code"] and 'backend = "auto"' in result.data["stderr"], result.output
        set_up(ws, HOOKS["the repository's, absolute"] + "; git config filter.x.clean 'tr a-z A-Z'")
        assert "refused by pre-commit" in sh(guard, BAD).data["stderr"]
        assert sh(guard, f"git checkout -q a; {STORE}").data["stdout"] == "TEXT\nTEXT\n"


def test_ordinary_hooks_are_not_taken_for_secrets(ws):
    samples = [path.read_text() for path in (ws / ".git/hooks").iterdir()]
    lines = [
        "TOKEN=$(security find-generic-password -w)",
        'curl -H "Authorization: Bearer $TOKEN" --api-key "$KEY"',
        "password = options.password",
        "grep -E 'BEGIN RSA PRIVATE KEY|AKIA[0-9A-Z]{16}'",
        "sort -k 2 | pytest -k something_long",
    ]
    assert samples and not any(map(texts.code_has_secret, [*samples, *lines]))
    assert all(
        map(texts.code_has_secret, ["PASSWORD='hunter22'", "x --token hunter22", "curl -u a:hunter22"])
    )
