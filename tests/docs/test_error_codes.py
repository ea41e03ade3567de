import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_error_code_is_in_the_docs():
    codes = {
        node.args[0].value
        for file in ROOT.glob("agentguard/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call)
        and getattr(node.func, "id", "") in ("Denied", "Invalid", "Conflict", "Failed")
        and isinstance(node.args[0], ast.Constant)
    }
    docs = (ROOT / "docs/tools.md").read_text()
    assert len(codes) > 40
    assert {code for code in codes if f"`{code}`" not in docs} == set()
