import re

import pytest

from tests.docs.manual import BESIDE_THE_CODE, FENCE, PAGES, ROOT


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCE.sub("", page.read_text())


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("page", [*PAGES, *BESIDE_THE_CODE, ROOT / "CHANGELOG.md"], ids=name_of)
def test_every_link_leads_to_one_place(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page_with_the_daily_loop_first():
    listed = re.findall(r"(?m)^\| \[[^]]+\]\((docs/[^)]+)\)", (ROOT / "README.md").read_text())
    assert listed[0] == "docs/guide.md"
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


def test_the_pages_that_the_source_names_exist():
    patterns = ("agentguard/**/*.py", "bench/*.py", "policies/**/*.toml", "scripts/**/*")
    text = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern) if file.is_file())
    named = set(re.findall(r"docs/[\w-]+\.md", text))
    assert "docs/policy.md" in named
    assert [path for path in named if not (ROOT / path).exists()] == []
