"""The contributors' page names real files, and what is really in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "agentguard"
PAGE = (ROOT / "CONTRIBUTING.md").read_text()


def test_each_file_and_folder_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not ((PACKAGE / path).exists() or (ROOT / path).exists())] == []


def test_each_function_and_class_is_where_it_is_said_to_be():
    places = re.findall(r"`(\w+)` in `([\w/]+\.py)`", PAGE)
    assert len(places) > 10
    for name, path in places:
        assert re.search(rf"\b(def|class) {name}\b", (PACKAGE / path).read_text()), (name, path)
