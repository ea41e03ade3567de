from pathlib import Path

import pytest

from tests.support import approve, write

PATHS = [
    "a\nb/c.md",
    "app/[user-id]/p.ts",
    "app/[x].ts",
    "build",
    "docs/a.md",
    "docs/s.txt",
    "s.txt",
    "\udce9\r",
]


@pytest.fixture(params=["approve", "reject"])
def choose(request, guard):
    for path in PATHS:
        write(guard, path, "x")
    return lambda only: approve(guard, only=only) if request.param == "approve" else guard.reject(only=only)


@pytest.mark.parametrize(
    ("only", "chosen"),
    [
        (["*.md"], ["a\nb/c.md", "docs/a.md"]),
        (["./s.txt"], ["s.txt"]),
        (["docs/", "build/"], ["docs/a.md", "docs/s.txt"]),
        (["docs", "!s.txt"], ["docs/a.md"]),
        (["app/[user-id]"], ["app/[user-id]/p.ts"]),
        (["app", "!app/[x].ts"], ["app/[user-id]/p.ts"]),
        (["a\nb/c.md", "\udce9\r"], ["a\nb/c.md", "\udce9\r"]),
    ],
)
def test_only_takes_what_it_names_and_no_more(choose, only, chosen):
    assert choose(only).data["paths"] == chosen


@pytest.mark.parametrize("pattern", ["!", "![z-a]", "!a\\", "![[:digit:]]"])
def test_a_bad_pattern_is_refused_and_not_passed_over(choose, pattern):
    result = choose(["docs", pattern])
    assert (result.status, result.plan.total) == ("invalid", len(PATHS))


@pytest.mark.parametrize(
    ("only", "chosen"),
    [
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"]),
        ("app/[id]", ["app/[id]/page.tsx"]),
        ("[id]", ["app/[id]/page.tsx"]),
        (["app", "!app/[id]/"], ["app/d/page.tsx"]),
        ("app/[cd]/page.tsx", ["app/d/page.tsx"]),
    ],
)
def test_a_name_that_exists_as_spelt_means_itself(guard, only, chosen):
    for path in ("app/[id]/page.tsx", "app/d/page.tsx"):
        write(guard, path, "x")
    assert approve(guard, only=only).data["paths"] == chosen


@pytest.mark.parametrize(("key", "code"), [("hidden", "hidden_path"), ("protected", "protected_path")])
def test_a_rule_that_refuses_covers_the_name_that_it_spells(make_guard, key, code):
    guard = make_guard(f'[paths]\n{key} = ["app/[id]/"]')
    assert [write(guard, f"app/{name}/a", "").error.code for name in ("[id]", "d")] == [code, code]
    assert write(guard, "app/x/a", "").status == "pending"


def test_a_path_object_serves_as_a_pattern(choose):
    assert choose([Path("docs/a.md")]).data["paths"] == ["docs/a.md"]
