import contextlib
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentguard.core.policy.script import Redirect
from agentguard.errors import GuardError
from tests.support import populate, refused_with
from tests.sweeps import rounds

PIECES = [
    *[
        "a",
        "b",
        "x y",
        " ",
        " ",
        "\t",
        "=",
        "-",
        "#",
        "!",
        "%",
        "{",
        "}",
        ",",
        "\u00e9",
        "\r",
        "2",
        "/",
        "d/",
    ],
    *[
        "'",
        '"',
        "\\",
        "$",
        "''",
        '""',
        "'a b'",
        '"a  b"',
        "'\\'",
        '"\\\\"',
        '"\\a"',
        '"\\$a"',
        '"a$"',
        "\\\n",
    ],
    *["*", "*", "?", "[ab]", "[!a]", "[", "]", "'*'", "\\*", "*.py", "~", "~/", "\\ ", '"\\\n"', "`"],
    *["; p ", " && p ", " || f ", "; f ", "\np ", " &&\n p ", ";", "\n", "&", "; V=", " p ", " 2>&1 "],
]


def test_what_is_accepted_means_what_it_means_to_sh(decider, ws, monkeypatch):
    populate(
        ws, dict.fromkeys(["a", "b", "ab.py", "x y.py", ".dot", "d/a", "d/b.py", "*", "-", "[", "a2"], "")
    )
    monkeypatch.setenv("HOME", str(ws / "d"))
    decide = decider("[commands.'p|f']\nany_args = true\nenv = ['V']", extends=())
    # p and f print their words; p succeeds and f fails. With an empty PATH, sh can start nothing else.
    functions = 'p() { printf \'%s\\0\' "$V" "$@" END; }; f() { p "$@"; return 1; }\n'
    accepted = []

    @settings(max_examples=rounds(1500))
    @example(["\\~/*"])
    @given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7))
    def agree(pieces):
        command = "p " + "".join(pieces)
        try:
            script = decide(command)
        except GuardError:
            return
        if any(word.startswith("/") and set(word) & set("*?[") for s in script.stages for word in s.argv):
            return  # sh would list what is outside the workspace
        expected, succeeded = [], True
        for pipeline in script.pipelines:
            if pipeline.after == ";" or succeeded == (pipeline.after == "&&"):
                (stage,) = pipeline.stages
                expected += [dict(stage.env).get("V", ""), *stage.argv[1:], "END"]
                succeeded = stage.argv[0] == "p"
        environment = {"HOME": str(ws / "d"), "PATH": "/nonexistent", "LC_ALL": "C"}
        done = subprocess.run(
            ["/bin/sh", "-c", functions + command], cwd=ws, env=environment, capture_output=True
        )
        assert (done.stdout.decode().split("\0")[:-1], done.stderr) == (expected, b"")
        accepted.append(command)

    agree()
    assert len(accepted) > rounds(300)


WORDS = (
    "git log -n -- -C find sed cd python -m uv run > < >> 2>&1 | ( ) <<EOF $( .. . --x=y - [[:a:]] [z-a] \0"
)


def test_no_command_crashes_the_decision(default):
    word = st.sampled_from([*PIECES, *WORDS.split(), "\udc80", "\ud800"]) | st.text(max_size=3)

    @settings(max_examples=rounds(1500))
    @given(st.sampled_from(["", "ls", "git", "grep", "cd"]), st.lists(word, max_size=6), st.booleans())
    def decides_or_refuses(program, words, spaced):
        for command in ([program, *words], f"{program} " + (" " * spaced).join(words)):
            with contextlib.suppress(GuardError):
                assert default(command).stages

    decides_or_refuses()


def test_stages_redirections_and_folders(default, ws):
    populate(ws, {"sub/a.py": ""})
    script = default("cd sub && CI=1 pytest *.py 2>&1 | tail -5 >>../log || echo 'no good' 2>/dev/null")
    assert [(p.after, len(p.stages)) for p in script.pipelines] == [(";", 1), ("&&", 2), ("||", 1)]
    _, test, tail, _ = script.stages
    assert (test.argv, test.cwd, test.env) == (("pytest", "a.py"), "sub", (("CI", "1"),))
    assert test.redirects + tail.redirects == (Redirect(2, "dup", "1"), Redirect(1, "append", "log"))
    assert script.text == "cd sub && CI=1 pytest a.py 2>&1 | tail -5 >>../log || echo 'no good' 2>/dev/null"


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("echo $(pwd)", "run the inner command first"),
        ('echo "`pwd`"', "run the inner command first"),
        ("echo $?", "exit code is in the result"),
        ("sleep 9 &", "foreground"),
        ("cat <<END\n$x\nEND", "<<'EOF'"),
        ("ls &>out", "2>&1"),
        ("ls {a,b}", "write each name out"),
        ("ls 3>x", "redirection"),
        ("ls >", "no file after it"),
        ("ls > | wc", "no file after it"),
        ("ls |", "no command beside it"),
        ("echo 'a", "not closed"),
        ("CI=1", "before the command"),
        ("if true; then ls; fi", "keyword"),
        ("false && cd .; ls", "put it first"),
        ("cd . | ls", "put it first"),
        ("cd", "one folder"),
    ],
)
def test_what_needs_a_shell_is_refused_with_a_way_forward(default, command, says):
    with pytest.raises(GuardError) as caught:
        default(command)
    assert caught.value.code == "unsupported_syntax" and says in str(caught.value)


@pytest.mark.parametrize(
    "command", ["echo " + "a" * 2_000_000, "ls;" * 101, ["echo"] * 20_001], ids=["text", "stages", "words"]
)
def test_limits(default, command):
    with pytest.raises(GuardError) as caught:
        default(command)
    assert caught.value.code == "limit_exceeded"


@pytest.mark.slow
def test_globs_share_one_budget(default, ws):
    populate(ws, dict.fromkeys(map(str, range(2000)), ""))
    assert default("ls" + " x*" * 10).stages
    with refused_with("limit_exceeded"):
        default("ls" + " x*" * 1000)


DOCUMENT_PIECES = ["a", " ", "\n", "\t", "$", "$x", "\\", "`", "'", '"', ")", "xEOF", "#", "~", "*", ";"]
DOCUMENT_FORMS = [
    "cat <<{mark}\n{text}\nEOF",
    "cat <<-{mark} | cat && echo after # note\n{text}\n\tEOF\necho last",
    "cat <<{mark}; cat <<'TWO'\n{text}\nEOF\nsecond\nTWO\n",
    'printf %s. --message="$(cat <<{mark}\n{text}\nEOF\n)" next',
]


def test_a_constant_here_document_means_what_it_means_to_bash(guard, ws):
    accepted = set()

    @given(
        st.sampled_from(DOCUMENT_FORMS),
        st.sampled_from(["'EOF'", '"EOF"', "\\EOF", "EOF", " 'EOF'"]),
        st.lists(st.sampled_from(DOCUMENT_PIECES), max_size=8).map("".join),
    )
    @settings(max_examples=max(rounds(150), 30))  # enough to meet each form
    def compare(form, mark, text):
        command = form.format(mark=mark, text=text)
        result = guard.call("run_command", {"command": command})
        if result.error is None:
            accepted.add(form)
            bare = subprocess.run(["bash", "-c", command], cwd=ws, capture_output=True, text=True)
            assert result.data["stdout"] == bare.stdout
        else:
            assert mark == "EOF", result.output

    compare()
    assert accepted == set(DOCUMENT_FORMS)


@pytest.mark.parametrize("line", ['EOF)"', "EOF (end of file) is handled"])
def test_a_line_at_which_bash_would_end_a_substituted_document_is_refused(default, line):
    assert default(f"cat <<'EOF'\n{line}\nEOF").stages
    with pytest.raises(GuardError, match="another mark"):
        default(f"echo \"$(cat <<'EOF'\n{line}\nEOF\n)\"")
