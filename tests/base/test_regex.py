import importlib
import pkgutil
import re

import pytest

from agentguard import core
from agentguard.base.regex import on_first_use


def test_a_pattern_is_compiled_at_its_first_use_and_keeps_its_flags():
    broken = on_first_use("(")
    with pytest.raises(re.error):
        broken.match("")
    assert on_first_use("a+", re.IGNORECASE).findall("aA b A") == ["aA", "A"]


def test_every_deferred_pattern_compiles():
    kind = type(on_first_use(""))
    modules = [
        importlib.import_module(it.name) for it in pkgutil.walk_packages(core.__path__, "agentguard.core.")
    ]
    patterns = [value for module in modules for value in vars(module).values() if isinstance(value, kind)]
    assert patterns
    assert all(isinstance(it.pattern, str) for it in patterns)
