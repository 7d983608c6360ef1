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
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_each_folder_imports_only_from_those_above_it():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert set(order) == {path.parent.name for path in ROOT.glob("uniframe_data/*/__init__.py")}
    for path in ROOT.glob("uniframe_*/**/*.py"):
        package, folder, *_ = path.relative_to(ROOT).parts
        for top, below, *_ in (f"{name}.".split(".") for name in imports(path)):
            assert top not in ("torch", "jax") or folder in ("backends", "integrations"), path
            if top == "uniframe_data":
                assert package == top, path
                is_above_all = folder in ("__init__.py", "__main__.py")
                assert (
                    below not in order
                    or is_above_all
                    or (folder in order and order.index(below) <= order.index(folder))
                ), (path, below)


def test_the_public_api_is_as_the_reference_has_it():
    """If a change is meant, run scripts/api.py. A name or an argument that was released must stay."""
    assert runpy.run_path(str(ROOT / "scripts/api.py"))["reference"]() == (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_every_code_block_runs(page, demo_dataset, tmp_path):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    if "uniframe demo demo" not in page.read_text():
        (tmp_path / "demo").symlink_to(demo_dataset)
    assert {language for language, _ in blocks} <= {"sh", "python"}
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
            assert (page.parent / name).is_file(), (page, name)
            headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.MULTILINE) if section else []
            assert not section or section in [heading.lower().replace(" ", "-") for heading in headings], (
                page,
                section,
            )
