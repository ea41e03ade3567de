"""What the package imports is what it declares. A library that another one brings along can go away."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from agentguard.core.policy.model import SERVICES

ROOT = Path(__file__).parent.parent


def normal(distribution):
    return re.sub(r"[-_.]+", "-", distribution).lower()


def imported_modules():
    for file in ROOT.glob("agentguard/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_dependencies_are_exactly_what_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    of_services = [line for name in SERVICES for line in project["optional-dependencies"][name]]
    requirements = project["dependencies"] + of_services
    declared = {normal(re.match(r"[\w.-]+", requirement)[0]) for requirement in requirements}
    packages = {module.partition(".")[0] for module in imported_modules()}
    packages -= {"agentguard", *sys.stdlib_module_names}
    providers = packages_distributions()
    assert {normal(providers.get(package, [package])[0]) for package in packages} == declared
