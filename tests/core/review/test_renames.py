from agentguard.core.files import Blobs, Change, Entry
from agentguard.core.review.renames import renames

TEXT = "".join(f"line {number}\n" for number in range(10))


def found(tmp_path, gone, come):
    blobs = Blobs(str(tmp_path))

    def entry(text):
        return Entry("file", 0o644, blobs.put(text.encode()), len(text))

    changes = [Change(path, entry(text), None) for path, text in gone.items()]
    changes += [Change(path, None, entry(text)) for path, text in come.items()]
    return {path: source.path for path, source in renames(changes, blobs).items()}


def test_a_moved_file_is_found_also_when_edited(tmp_path):
    assert found(tmp_path, {"a": TEXT, "b": "b\n"}, {"c": TEXT + "more\n", "d": "b\n"}) == {
        "c": "a",
        "d": "b",
    }


def test_unlike_and_empty_files_are_no_renames(tmp_path):
    assert found(tmp_path, {"x/a": TEXT, "b": ""}, {"y/a": "line 1\nother\n", "c": ""}) == {}


def test_a_deletion_is_used_once_and_the_same_name_wins(tmp_path):
    assert found(tmp_path, {"x/a": TEXT}, {"copy": TEXT, "y/a": TEXT}) == {"y/a": "x/a"}


def test_a_large_folder_that_moved_is_paired_by_name(tmp_path):
    gone = {f"x/{n}": f"{TEXT}{n}\n" for n in range(100)}
    come = {f"y/{n}": f"{TEXT}{n} edited\n" for n in range(100)}
    assert found(tmp_path, gone, come) == {f"y/{n}": f"x/{n}" for n in range(100)}
