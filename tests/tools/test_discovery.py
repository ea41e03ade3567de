import importlib
import py_compile
import sys

import pytest

from agentguard.core.policy.model import Policy, Tools
from agentguard.errors import Invalid
from agentguard.tools.discovery import discover
from tests.support import populate, refused_with, snapshot


def source(name, value="1", head=""):
    return f'{head}\nfrom agentguard import tool\n@tool\ndef {name}():\n    "A tool."\n    return {value}\n'


def found(ws, **named):
    tools, paths = discover(Policy(tools=Tools(**named)), str(ws))
    return {tool.name: tool.run({}, None) for tool in tools}, paths


@pytest.fixture(autouse=True)
def forget_imports(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    for name in ("team_tools", "app"):
        sys.modules.pop(name, None)


def test_a_folder_loads_with_its_shared_code_and_gains_no_bytecode(ws):
    populate(
        ws,
        {
            "tools/one.py": source("one", "N", "from ._shared import N"),
            "tools/two.py": source("two", "__import__(__package__ + '._late', fromlist=['N']).N"),
            "tools/_shared.py": "N = 1",
            "tools/_late.py": "N = 2",
        },
    )
    before = snapshot(ws)
    assert found(ws, folders=("tools",)) == ({"one": 1, "two": 2}, [str(ws / "tools")])
    assert snapshot(ws) == before


def test_bytecode_beside_a_tool_is_not_run(ws, monkeypatch):
    populate(ws, {"team_tools.py": source("which", "'bytecode'")})
    py_compile.compile(ws / "team_tools.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    populate(ws, {"team_tools.py": source("which", "'source'")})
    monkeypatch.syspath_prepend(ws)
    assert found(ws, modules=("team_tools",))[0] == {"which": "source"}
    assert importlib.import_module("team_tools").which.run({}, None) == "bytecode"


def test_workspace_code_that_the_policy_does_not_name_is_not_imported(ws, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    head = f"import sys; sys.path.insert(0, {str(ws)!r}); import app"
    populate(ws, {"app.py": f"open({str(mark)!r}, 'w').close()", "tools/one.py": source("one", head=head)})
    with pytest.raises(Invalid, match="the policy does not name"):
        found(ws, folders=("tools",))
    assert not mark.exists()
    monkeypatch.syspath_prepend(ws)
    importlib.import_module("app")
    assert mark.exists()


def test_a_module_in_the_workspace_loads_without_the_package_above_it(ws, monkeypatch):
    populate(ws, {"app/__init__.py": "raise SystemExit", "app/tools.py": source("one")})
    monkeypatch.syspath_prepend(ws)
    assert found(ws, modules=("app.tools",)) == ({"one": 1}, [str(ws / "app/tools.py")])


def test_a_workspace_file_cannot_stand_in_for_an_installed_module(ws, tmp_path, monkeypatch):
    populate(tmp_path, {"site/team_tools.py": source("real"), "ws/team_tools.py": source("planted")})
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.syspath_prepend(ws)
    assert found(ws, modules=("team_tools",))[0] == {"real": 1}


def test_what_a_linked_tool_file_leads_to_is_protected_too(ws):
    populate(ws, {"lib/one.py": source("one"), "tools/_keep.py": ""})
    (ws / "tools/one.py").symlink_to("../lib/one.py")
    assert found(ws, folders=("tools",))[1] == [str(ws / "tools"), str(ws / "lib/one.py")]


@pytest.mark.parametrize("named", [{"folders": ("none",)}, {"modules": ("none",)}, {"folders": ("bad",)}])
def test_code_that_does_not_load_makes_the_policy_invalid(ws, named):
    populate(ws, {"bad/a.py": "def ("})
    with refused_with("invalid_policy"):
        found(ws, **named)


def test_discovered_tools_run_and_their_folder_is_protected(ws, make_guard):
    populate(ws, {"tools/one.py": source("one")})
    assert make_guard(plan="other").call("write_file", {"path": "tools/new.py", "content": ""}).error is None
    guard = make_guard('[tools]\nfolders = ["ws/tools"]')
    assert guard.call("one").data == {"value": 1}
    assert guard.call("write_file", {"path": "tools/new.py", "content": ""}).error.code == "protected_path"


def test_a_name_that_is_taken_makes_the_policy_invalid(ws, make_guard):
    populate(ws, {"tools/one.py": source("same"), "tools/two.py": source("same")})
    error = make_guard('[tools]\nfolders = ["ws/tools"]').call("list_files").error
    assert error.code == "invalid_policy" and "same" in error.message
    populate(ws, {"other/one.py": source("show_plan")})
    with pytest.raises(Invalid, match="show_plan"):
        discover(Policy(tools=Tools(folders=("other",))), str(ws), make_guard().tools())
