"""The manual builds, its code runs and prints what it shows, and its reference is complete."""

import doctest
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, run_python

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.storages._spec import NAMES

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
SURFACE = json.loads((FIXTURES / "api.json").read_text())
PUBLIC = [(module, name) for module in SURFACE if module != "flags" for name in SURFACE[module] if "." not in name]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```\n\n```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
pytestmark = pytest.mark.slow


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=name_of)
def test_every_code_block_runs_and_prints_what_is_shown_below_it(page, demo_dataset, tmp_path):
    text = page.read_text()
    blocks = BLOCK.findall(text)
    if not any("uniframe demo demo" in code for _, code in blocks):
        (tmp_path / "demo").symlink_to(demo_dataset)
    assert {language for language, _ in blocks} <= {"sh", "python", "text"}
    program = ["import os, subprocess, sys", "os.chdir(sys.argv[1])"]
    for language, code in blocks:
        if language == "python":
            program.append(code)
        elif language == "sh":  # CI checks the commands that install.
            commands = re.findall(r"(?:^|/)(uniframe [^#&\n]*)", code, re.MULTILINE)
            program += [f"subprocess.run({command!r}, shell=True, check=True)" for command in commands]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    printed = run_python("\n".join(program), tmp_path, env=os.environ | {"PATH": path})
    for shown in OUTPUT.findall(text):
        assert shown in printed


@pytest.mark.parametrize(("module_name", "name"), PUBLIC, ids=[name for _, name in PUBLIC])
def test_a_public_name_has_an_example_that_runs(module_name, name, demo_dataset, tmp_path, monkeypatch):
    value = getattr(pytest.importorskip(module_name, exc_type=ImportError), name)
    shutil.copytree(demo_dataset, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "ud": ud, "ui": ui, name: value, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    assert example.examples
    with warnings.catch_warnings(), mock.patch.dict(NAMES):  # An example may change either.
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


# These take the arguments of another class, and list only those that differ.
LIKE_ANOTHER = ("LeRobotDataset", "LeRobotDatasetMetadata", "RayReplayBuffer", "SB3ReplayBuffer", "SharedReplayBuffer")


def test_the_reference_explains_every_argument_and_result():
    for module_name, name in PUBLIC:
        value = getattr(importlib.import_module(module_name), name)
        listed = re.findall(r"^    \**(\w+): ", inspect.getdoc(value), re.MULTILINE)
        is_made_by_users = inspect.isfunction(value) or "__init__" in vars(value)
        if is_made_by_users and name not in (*LIKE_ANOTHER, "Batch", "Channels", "DatasetEdit"):
            assert {entry[0] for entry in SURFACE[module_name][name]} <= set(listed), name
        if inspect.isfunction(value) and inspect.signature(value).return_annotation is not None:
            assert "Returns:" in value.__doc__, name


def test_the_site_builds_strictly_and_has_every_public_name(tmp_path):
    pytest.importorskip("mkdocs")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=ROOT, check=True)
    pages = "".join(page.read_text() for page in (tmp_path / "api").rglob("*.html"))
    assert [name for module, name in PUBLIC if f'id="{module}.{name}"' not in pages] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_named_files_are_there(page):
    text = page.read_text()
    for name, _, section in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
        target = page.parent / name if name else page
        assert target.is_file(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if section else []
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not section or section in anchors, section
    for name in re.findall(r"`((?:benchmarks|examples|scripts|tests)/[\w./-]+)`", text):
        assert (ROOT / name).exists(), name
