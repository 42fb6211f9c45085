"""The package as a whole."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]


def normal(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        project["optional-dependencies"][name] for name in ("dask", "envpool", "notebook", "tune")
    ]
    declared = {normal(line) for line in sum(extras, project["dependencies"])}
    imported = {
        name.partition(".")[0]
        for path in ROOT.glob("rl_lightning/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if hasattr(node, "module") else [n.name for n in node.names])
    }
    homes, outside = packages_distributions(), imported - {"rl_lightning", *sys.stdlib_module_names}
    assert "torch" in outside
    homes = {name: set(map(normal, homes.get(name, [name]))) for name in outside}
    assert [name for name in outside if not declared & homes[name]] == []
