"""The shape of the code and of the repository."""

import ast
import re
import tomllib

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

pytestmark = pytest.mark.slow


def imports(path):
    """Each module that a file imports, at any depth, by its absolute name."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


def test_a_folder_is_used_only_through_its_interface():
    """A private module is for its own folder and those in it. `lint-imports` checks the order of the folders."""
    for path in ROOT.glob("uniframe_*/**/*.py"):
        importer = path.relative_to(ROOT).parts[:-1]
        for name in imports(path):
            parts = tuple(name.split("."))
            private = [at for at, part in enumerate(parts) if part.startswith("_") and not part.endswith("__")]
            if parts[0].startswith("uniframe_") and private:
                assert importer[: private[0]] == parts[: private[0]], (path, name)


def test_the_architecture_lists_every_folder():
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert set(listed) == {path.parent.name for path in ROOT.glob("uniframe_*/*/__init__.py")}


def test_every_class_and_module_has_a_docstring():
    for path in ROOT.glob("uniframe_*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Module | ast.ClassDef):
                assert ast.get_docstring(node), (path, getattr(node, "name", ""))


def test_the_tests_are_laid_out_as_the_source_is():
    for package in ("data", "interface"):
        folders = {path.parent.name for path in ROOT.glob(f"tests/{package}_package/*/__init__.py")}
        assert folders and all((ROOT / f"uniframe_{package}" / name).is_dir() for name in folders)
    assert not list(ROOT.glob("tests/test_*.py"))


def test_the_lock_file_pins_every_tool_and_names_no_host():
    lock = (ROOT / "requirements-dev.txt").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {name: lines for name, lines in project["optional-dependencies"].items() if name != "benchmarks"}
    wanted = [Requirement(line) for lines in (project["dependencies"], *extras.values()) for line in lines]
    pinned = set(re.findall(r"^([\w-]+)==", lock, re.MULTILINE))
    assert {canonicalize_name(requirement.name) for requirement in wanted} - pinned == {"uniframe"}
    assert "://" not in lock
