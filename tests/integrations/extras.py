import importlib
import os

import pytest


def need_module(name):
    """Skip where an extra is not installed. CI installs them all, so there it is a failure."""
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)
