import os

import pytest

from agentguard.base.storage import Ledger, remove_tree
from agentguard.errors import GuardError
from tests.support import populate


def test_ledgers_on_one_file_agree_across_compaction(tmp_path):
    first, second = Ledger(str(tmp_path / "l")), Ledger(str(tmp_path / "l"))
    for number in range(700):
        (first if number % 3 else second).update({"n": number, "odd\udcff": number % 2 or None})
        assert first.load() == second.load() == {"n": number, **({"odd\udcff": 1} if number % 2 else {})}
    assert (tmp_path / "l").read_bytes().count(b"\n") < 200


def test_a_torn_update_is_absent_and_writing_goes_on(tmp_path):
    Ledger(str(tmp_path / "l")).update({"a": 1})
    with open(tmp_path / "l", "ab") as file:
        file.write(b'{"a":2,"b":')
    assert Ledger(str(tmp_path / "l")).load() == {"a": 1}
    Ledger(str(tmp_path / "l")).update({"c": 3})
    assert Ledger(str(tmp_path / "l")).load() == {"a": 1, "c": 3}


@pytest.mark.parametrize(("text", "words"), [('{"v":2}\n', "upgrade"), ('{"v":1}\nnonsense\n', "damaged")])
def test_a_ledger_that_cannot_be_read_says_why(tmp_path, text, words):
    (tmp_path / "l").write_text(text)
    with pytest.raises(GuardError, match=words):
        Ledger(str(tmp_path / "l")).load()


def test_remove_tree_takes_any_depth_and_follows_no_link(tmp_path):
    populate(tmp_path, {"decoy/a": "", "tree/locked/a": ""})
    (tmp_path / "tree/link").symlink_to(tmp_path / "decoy")
    (tmp_path / "tree/locked").chmod(0)
    fd = os.open(tmp_path / "tree", os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deep", dir_fd=fd)
        fd, outer = os.open("deep", os.O_RDONLY, dir_fd=fd), fd
        os.close(outer)
    os.close(fd)
    remove_tree(str(tmp_path / "tree"))
    assert os.listdir(tmp_path) == ["decoy"]
    assert (tmp_path / "decoy/a").exists()
