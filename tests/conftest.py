import gc
import itertools
import os
import signal
from collections import defaultdict
from contextlib import contextmanager, suppress

import pytest
from hypothesis import settings

from agentguard.base.storage import remove_tree
from tests.sweeps import representatives

settings.register_profile("slow", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("quick", settings.get_profile("slow"), max_examples=15)
NUMBERS = itertools.count()


def pytest_configure(config):
    settings.load_profile("slow" if config.getoption("--slow") else "quick")
    # Under nohup or `&`, children would inherit ignored signals. A handler is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the slow tests, those with a browser, and whole sweeps"
    )


@pytest.hookimpl(trylast=True)  # after -k, so that it chooses among the cases that were asked for
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        quick = quick_ones(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in quick])
        items[:] = [item for item in items if item in quick]


def quick_ones(items):
    by_test = defaultdict(list)
    for item in items:
        if not (item.get_closest_marker("slow") or "browser" in item.fixturenames):
            by_test[item.parent, item.originalname].append(item)
    quick = set()
    for cases in by_test.values():
        sweep = cases[0].get_closest_marker("sweep")
        quick.update(representatives(cases, *sweep.args) if sweep and len(cases) > 1 else cases)
    return quick


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and all that they import


@contextmanager
def temporary(request, kind):
    """A folder that stays only if its test fails.

    Left to pytest, a whole run's folders are removed by one process, at the end of a later run. No name
    comes twice, since agentguard remembers some things by path.
    """
    folder = request.getfixturevalue("tmp_path_factory").mktemp(f"{kind}{next(NUMBERS)}", numbered=False)
    failures = request.session.testsfailed
    yield folder
    if request.session.testsfailed == failures:
        with suppress(OSError):  # a guard that nobody closed may still be tidying
            remove_tree(str(folder))


@pytest.fixture
def tmp_path(request):
    with temporary(request, "test") as folder:
        yield folder


@pytest.fixture(autouse=True)
def state_dir(request, monkeypatch):
    """No test sees the real state folder or the developer's own settings."""
    for name in [name for name in os.environ if name.startswith("AGENTGUARD_")]:
        monkeypatch.delenv(name)
    with temporary(request, "state") as folder:
        monkeypatch.setenv("AGENTGUARD_STATE_DIR", str(folder))
        yield folder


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
