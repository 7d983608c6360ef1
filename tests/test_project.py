"""The shape of the code, and the truth of the manual."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_the_public_api_is_as_the_reference_has_it():
    """If a change is meant, run scripts/api.py. A name or an argument that was released must stay."""
    assert runpy.run_path(str(ROOT / "scripts/api.py"))["reference"]() == (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_every_code_block_runs(page, demo_dataset, tmp_path):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    if "uniframe demo demo" not in page.read_text():
        (tmp_path / "demo").symlink_to(demo_dataset)
    assert {language for language, _ in blocks} <= {"sh", "python", "text"}
    for line in (line for language, code in blocks if language == "sh" for line in code.splitlines()):
        if match := re.search(r"(?:^|/)uniframe ([^#&]*)", line):  # CI checks the install commands.
            subprocess.run([sys.executable, "-m", "uniframe_data", *shlex.split(match[1])], cwd=tmp_path, check=True)
    run_python(
        "\n".join(["import os, sys", "os.chdir(sys.argv[1])", *(code for kind, code in blocks if kind == "python")]),
        tmp_path,
    )


def test_links_lead_somewhere():
    for page in PAGES:
        for name, _, section in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", page.read_text())):
            target = page.parent / name if name else page
            assert target.is_file(), (page, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if section else []
            anchors = [heading.lower().replace(" ", "-") for heading in headings]
            assert not section or section in anchors, (page, section)
