"""Which conversions git makes when it stages a file, as far as the disk shows them beyond doubt."""

from functools import cache

from agentguard.core.files import join, parents
from agentguard.core.git.formats import disk
from agentguard.core.git.setup.settings import is_true, matches, settings_for


class Conversions:
    """Of the work tree whose top is `tree`. Both folders are absolute."""

    def __init__(self, tree: str, common: str) -> None:
        self._tree, self._common = tree, common
        self._text_of = cache(disk.text_of)
        self._settings = {setting.key: setting.value for setting in settings_for(tree).on("")}

    def to_pointer(self, name: str) -> bool:
        has_filter = self._settings.get("filter.lfs.process") or self._settings.get("filter.lfs.clean")
        return bool(has_filter) and self._attributes(name).get("filter") == "filter=lfs"

    def to_lf(self, name: str) -> bool:
        words = self._attributes(name)
        if words.get("text", "!text") != "!text":
            return words["text"] != "-text"
        return words.get("eol", "").startswith("eol=") or is_true(self._settings.get("core.autocrlf", ""))

    def _attributes(self, name: str) -> dict[str, str]:
        """By attribute, the word that last names it for this file."""
        folders = ["", *reversed(parents(name))]
        files = [(folder, f"{self._tree}/{join(folder, '.gitattributes')}") for folder in folders]
        found = {}
        for folder, file in (*files, ("", f"{self._common}/info/attributes")):
            inner = name.removeprefix(join(folder, ""))
            for pattern, *words in filter(None, map(str.split, self._text_of(file).splitlines())):
                anchored = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
                if not pattern.startswith("#") and matches(anchored, inner):
                    for word in ("-text" if word == "binary" else word for word in words):
                        found[word.lstrip("-!").partition("=")[0]] = word
        return found
