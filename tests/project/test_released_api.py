"""A program that was written against a release keeps working: its names, arguments and flags are all still there.

Run as a script, this file writes the present surface to `fixtures/api.json`. A release keeps a copy of that.
"""

import argparse
import importlib
import inspect
import json
import re
from pathlib import Path
from unittest import mock

import pytest

INTEGRATIONS = ("gymnasium", "huggingface", "jax", "lerobot", "ray", "sb3", "torch")
MODULES = ["uniframe_data", "uniframe_interface", "uniframe_data.testing"]
MODULES += [f"uniframe_data.integrations.{name}" for name in INTEGRATIONS]
ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "fixtures" / "api-0.1.json"
PRESENT = RELEASED.with_name("api.json")
REQUIRED = "required"
# These defaults have become None, so that a call which passes the old value can be told from one which passes none.
NOW_NONE = {
    *(("Loader", name) for name in ("rank", "workers", "prefetch")),
    ("SB3ReplayBuffer", "gamma"),
    *((name, "seed") for name in ("ColorJitter", "RandomCrop", "RandomShift")),
}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("uniframe_")


def parameters(function):
    """The name, kind and default of each. An argument with an underscore was never public."""
    listed = inspect.signature(function).parameters.values()
    return [
        [entry.name, entry.kind.name, REQUIRED if entry.default is entry.empty else repr(entry.default)]
        for entry in listed
        if entry.name != "self" and not entry.name.startswith("_")
    ]


def surface(module_name):
    """The parameters of each public function, class and method, and None for a property."""
    module = importlib.import_module(module_name)
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        function = value.__init__ if inspect.isclass(value) else value
        found[name] = parameters(function) if is_ours(function) else []
        for member_name in dir(value) if inspect.isclass(value) else ():
            member = getattr(value, member_name)
            if member_name.startswith("_"):
                continue
            if isinstance(member, property):
                found[f"{name}.{member_name}"] = None
            elif inspect.isroutine(member) and is_ours(member):
                found[f"{name}.{member_name}"] = parameters(member)
    return found


def flags():
    from uniframe_data.cli import main

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit) as parse:
        with pytest.raises(SystemExit):
            main([])
        parser = parse.call_args.args[0]
    commands = next(action.choices for action in parser._actions if isinstance(action.choices, dict))
    return {name: sorted(command._option_string_actions) for name, command in commands.items()}


def check_that_old_calls_work(name, old, new):
    by_name = {entry[0]: entry for entry in new}
    positional = [entry[0] for entry in new if entry[1].startswith("POSITIONAL")]
    for position, (parameter, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            assert kind in [entry[1] for entry in new], (name, parameter)
            continue
        assert parameter in by_name, (name, parameter)
        expected = "None" if (name, parameter) in NOW_NONE else default
        assert expected in (REQUIRED, by_name[parameter][2]), (name, parameter)
        assert kind == "KEYWORD_ONLY" or positional[position] == parameter, (name, parameter)
        assert kind == "POSITIONAL_ONLY" or by_name[parameter][1] != "POSITIONAL_ONLY", (name, parameter)
    known = {entry[0] for entry in old}
    for parameter, kind, default in new:
        assert parameter in known or default != REQUIRED or kind.startswith("VAR_"), (name, parameter)


def listed_surface(module_name):
    """Without the members that the reference leaves out."""
    hidden = re.compile("|".join(re.findall(r'- "!(.*)"', (ROOT / "mkdocs.yml").read_text())))
    return {name: entry for name, entry in surface(module_name).items() if not hidden.search(name.split(".")[-1])}


@pytest.mark.parametrize("module", MODULES)
def test_the_public_surface_changes_only_on_purpose(module):
    """If a name or an argument is meant to be new, run this file as a script."""
    pytest.importorskip(module, exc_type=ImportError)
    assert listed_surface(module) == json.loads(PRESENT.read_text())[module]


@pytest.mark.parametrize("module", sorted(json.loads(RELEASED.read_text()).keys() - {"flags"}))
def test_every_released_name_takes_its_released_arguments(module):
    pytest.importorskip(module, exc_type=ImportError)
    current = surface(module)
    for name, old in json.loads(RELEASED.read_text())[module].items():
        assert name in current, name
        if old is None:
            assert current[name] is None, name
        elif old or "." in name:
            check_that_old_calls_work(name, old, current[name])


def test_every_released_flag_is_there():
    current = flags()
    for fixture in (RELEASED, PRESENT):
        for command, old in json.loads(fixture.read_text())["flags"].items():
            assert set(old) <= set(current[command]), command


if __name__ == "__main__":
    modules = {module: listed_surface(module) for module in MODULES} | {"flags": flags()}
    text = json.dumps(modules, sort_keys=True)
    PRESENT.write_text(re.sub(r' (?="[\w.-]+": )', "\n", text) + "\n")  # A line for each name, for the diffs.
