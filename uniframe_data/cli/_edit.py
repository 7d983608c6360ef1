"""`uniframe edit` and `uniframe compact`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..checks import KINDS, SEVERITIES
from ..editing import DatasetEdit, compact_dataset, edit_dataset
from ..formats import open_to_inspect, opened_from
from ._parser import BadValue, add_command, whole_number
from ._printing import counted, size_text
from ._source import episode_list, parse_value

_PATH_HELP = "the folder of a dataset in uniframe's own format"


def register(commands: Any) -> None:
    parser = add_command(
        commands,
        "edit",
        "drop, trim, split or relabel episodes, or change keys, in place",
        "All the changes are one commit. Episodes and steps have their numbers from before it.",
    )
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)

    def repeatable(flag: str, *arguments: str, help: str) -> None:
        parser.add_argument(flag, nargs=len(arguments), action="append", default=[], metavar=arguments, help=help)

    parser.add_argument(
        "--drop-episodes",
        type=episode_list,
        action="extend",
        default=[],
        metavar="LIST",
        help="leave out these episodes, such as 0,3,10:20",
    )
    repeatable("--trim", "EPISODE", "START:STOP", help="keep only these steps, such as 12:-4 or :80")
    repeatable("--split", "EPISODE", "STEP", help="begin a new episode there")
    repeatable("--set", "LIST", "NAME=VALUE", help="set metadata of episodes, such as --set 0:5 task='fold the towel'")
    repeatable(
        "--annotate",
        "EPISODE",
        "START:STOP",
        "KEY=TEXT",
        help="give steps a text, such as --annotate 5 20:60 subtask=grasp",
    )
    repeatable("--add-key", "KEY", "FILE.npy", help="add a key from a file with a row for each step")
    parser.add_argument(
        "--drop-keys",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY",
        help="leave out these keys; * matches any characters",
    )
    repeatable("--rename", "OLD", "NEW", help="rename a key or a subtree")
    parser.add_argument(
        "--findings",
        metavar="FILE.json",
        help="act on what `uniframe check --json` found (- is the standard input): trim idle ends, and drop the rest",
    )
    parser.add_argument(
        "--severity", choices=SEVERITIES, default="error", help="act on findings of this severity or worse"
    )
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, metavar="KIND", help="act on findings of these kinds instead"
    )
    parser.set_defaults(run=_run)

    parser = add_command(commands, "compact", "remove a dataset's earlier revisions, and free their space")
    parser.add_argument("path", metavar="PATH", help=_PATH_HELP)
    parser.set_defaults(run=_compact)


def _steps(text: str) -> tuple[int | None, int | None]:
    start, is_range, stop = text.partition(":")
    if not is_range:
        raise BadValue("steps as START:STOP, such as 12:-4", text)
    return whole_number(start) if start else None, whole_number(stop) if stop else None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise BadValue("NAME=VALUE", text)
    return name, value


def _read_findings(name: str) -> list[Any]:
    """They are read before the edit begins, since `uniframe check` may still be at work on the other end of a pipe."""
    try:
        findings = json.loads(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes())
        return [(f["kind"], f["episode"], f["severity"], *f["steps"], f.get("revision")) for f in findings]
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{name} is not what `uniframe check --json` prints: {error!r}") from None


def _act_on(findings: list[Any], edit: DatasetEdit, options: argparse.Namespace) -> None:
    severities = SEVERITIES[: SEVERITIES.index(options.severity) + 1]
    for kind, episode, severity, start, stop, revision in findings:
        if revision not in (None, edit.revision):
            raise ValueError(f"the findings are of revision {revision}, but this is {edit.revision}; check it again")
        if episode is None or not (kind in options.kinds if options.kinds else severity in severities):
            continue
        if kind in ("idle_start", "idle_end") and severity == "note":
            edit.trim(episode, *((stop, None) if kind == "idle_start" else (None, start)))
        elif severity != "note" or options.kinds:
            edit.drop_episodes([episode])


def _change(edit: DatasetEdit, options: argparse.Namespace) -> None:
    if options.drop_episodes:
        edit.drop_episodes(options.drop_episodes)
    for episode, steps in options.trim:
        edit.trim(whole_number(episode), *_steps(steps))
    for episode, step in options.split:
        edit.split(whole_number(episode), whole_number(step))
    for episodes, assignment in options.set:
        name, value = _assignment(assignment)
        for episode in episode_list(episodes):
            edit.set_metadata(episode, **{name: value if name == "task" else parse_value(value)})
    for episode, steps, assignment in options.annotate:
        edit.annotate(whole_number(episode), *_steps(steps), **dict([_assignment(assignment)]))
    if options.drop_keys:
        edit.drop_keys(*options.drop_keys)
    if options.rename:
        edit.rename_keys(dict(options.rename))
    for key, file in options.add_key:
        edit.add_key(key, np.load(file, mmap_mode="r"))


def _run(options: argparse.Namespace) -> None:
    findings = [] if options.findings is None else _read_findings(options.findings)
    with edit_dataset(options.path) as edit:
        _act_on(findings, edit, options)
        _change(edit, options)
    dataset = open_to_inspect(options.path, missing="skip")
    revision = opened_from(dataset).revision
    if revision == edit.revision:
        return print("nothing changed")
    print(f"revision {revision} has {counted(len(dataset), 'step')} in {counted(len(dataset.episodes), 'episode')}")


def _compact(options: argparse.Namespace) -> None:
    freed = compact_dataset(options.path, progress=True)
    print(f"freed {size_text(freed)}" if freed > 0 else "there was no space to free")
