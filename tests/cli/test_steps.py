import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentguard.cli.plan_file import parse_steps
from agentguard.errors import Invalid

WRITE = {"tool": "write_file", "arguments": {"path": "é.txt", "content": "a\nb\n"}}
SHOW = {"tool": "show_plan"}
TOML = '''\
# [[steps]] in a comment
[[steps]]
tool = "write_file"
[steps.arguments]
path = "é.txt"
content = """
a
b
"""

[[ steps ]]
tool = "show_plan"
'''
INLINE = """\
steps = [
  { tool = "write_file", arguments = { path = "é.txt", content = "a\\nb\\n" } },  # {
  { tool = 'show_plan' },
]
"""
FORMS = {
    "lines": (f"{json.dumps(WRITE, ensure_ascii=False)}\n\n{json.dumps(SHOW)}\n", [1, 3]),
    "indented objects": (json.dumps(WRITE, indent=1) + json.dumps(SHOW), [1, 7]),
    "array": (json.dumps([WRITE, SHOW], indent=1), [2, 9]),
    "toml": (TOML, [2, 11]),
    "inline toml": (INLINE, [2, 3]),
}


@pytest.mark.parametrize("ends", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_saved_gives_the_same_steps_and_their_lines(form, encoding, ends):
    text, lines = FORMS[form]
    assert parse_steps(text.replace("\n", ends).encode(encoding), "steps") == [
        (1, lines[0], "write_file", WRITE["arguments"], True),
        (2, lines[1], "show_plan", {}, True),
    ]


@pytest.mark.parametrize("quote", ['"""', "'''"])
def test_a_header_inside_a_toml_string_is_not_a_step(quote):
    text = f'[[steps]]\ntool = "a"\narguments.content = {quote}\n[[steps]]\n{quote}\n[[steps]]\ntool = "b"\n'
    assert [step.line for step in parse_steps(text.encode(), "steps")] == [1, 6]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            '{"tool": "a"}\n{"tool": "a", "args": {}}',
            'step 2 (line 2): unknown key "args"\nhint: did you mean',
        ),
        ('{"Tool": "a"}', 'did you mean "tool"?'),
        ('[[step]]\ntool = "a"', 'did you mean "steps"?'),
        ('[steps]\ntool = "a"', "write [[steps]]"),
        ('{"tool": "a"}\n{"tool": }', "line 2, column 10: not valid JSON"),
        ('{"tool": "a"}\n{"tool": "a", "tool": "b"}', 'line 2: the key "tool" is given twice'),
        ('{"tool": "a", "arguments": {"n": NaN}}', "NaN is not a JSON number"),
        ('[{"tool": "a"}\n{"tool": "a"}]', "line 2, column 1: not valid JSON: Expecting ','"),
        ('[{"tool": "a"},]', "not valid JSON"),
        ('[{"tool": "a"}', "not valid JSON"),
        ('[{"tool": "a"}]\n[{"tool": "b"}]', "line 2, column 1: not valid JSON: Extra data"),
        ('[{"tool": "a"},\n3]', "step 2 (line 2): this is not an object"),
        ('{"arguments": {}}', '"tool" must name a tool'),
        ("[[steps]]\ntool = ", "not valid TOML"),
        ("[]", "holds no steps"),
        ("\n", "holds no steps"),
        pytest.param('{"tool": ' + "[" * 100_000, "nested too deeply", id="deep JSON"),
        pytest.param("steps = " + "[" * 100_000, "nested too deeply", id="deep TOML"),
        pytest.param('{"tool": "a"}\n' * 100_001, "over 100,000 steps", id="many"),
    ],
)
def test_a_faulty_file_is_refused_with_the_place_and_the_cause(text, said):
    with pytest.raises(Invalid) as refusal:
        parse_steps(text.encode(), "steps")
    assert said in str(refusal.value)


@given(
    st.sampled_from(sorted(FORMS)),
    st.integers(0, 200),
    st.integers(0, 9),
    st.text("[]{}\"',\n\\=#a", max_size=4),
)
def test_damage_gives_steps_or_a_refusal_and_never_a_crash(form, at, cut, junk):
    text = FORMS[form][0]
    with suppress(Invalid):
        assert parse_steps((text[:at] + junk + text[at + cut :]).encode(), "steps")
