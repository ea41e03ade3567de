import contextlib

import pytest

from tests.clients.room import Room


@pytest.fixture
def room(tmp_path, ws, state_dir):
    with contextlib.closing(Room(tmp_path / "room", ws, state_dir)) as made:
        yield made
