import os
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    """Under nohup or `&`, children would inherit ignored signals. A handler is not inherited."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the tests that are marked slow, or use a browser"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]


def is_slow(item):
    return item.get_closest_marker("slow") or "browser" in item.fixturenames


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch):
    """No test sees the real state folder or the developer's own settings."""
    for name in [name for name in os.environ if name.startswith("AGENTGUARD_")]:
        monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(folder))
    return folder


@pytest.fixture
def ws(tmp_path):
    """An empty workspace. Decoys and policies go beside it, in `tmp_path`."""
    folder = tmp_path / "ws"
    folder.mkdir()
    return folder


@pytest.fixture
def make_guard(ws, tmp_path):
    """Guards on `ws` under a preset plus the given TOML, closed when the test ends."""
    from agentguard import Guard

    made = []

    def make(toml=None, preset="default", folder=ws, **options):
        if toml is not None:
            policy = tmp_path / f"policy-{len(made)}.toml"
            policy.write_text(f'extends = ["{preset}"]\n{toml}')
            options["policy"] = str(policy)
        made.append(Guard(folder, **options))
        return made[-1]

    yield make
    for guard in made:
        guard.close()


@pytest.fixture
def guard(make_guard):
    return make_guard()
