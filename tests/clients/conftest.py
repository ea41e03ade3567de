import contextlib

import pytest

from tests.clients.room import Room
from tests.clients.users import VERSIONS, choose


@pytest.fixture
def room(tmp_path, ws, state_dir):
    with contextlib.closing(Room(tmp_path / "room", ws, state_dir)) as made:
        yield made


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def client(room, version):
    return choose(room, version)
