"""`uniframe check`."""

import argparse
import dataclasses
import json
from collections import Counter
from contextlib import suppress
from typing import Any

from ..batches import node_of, source_numbers
from ..checks import SEVERITIES, Checker, Finding, Thresholds, open_to_check
from ..convert import progress_bar
from ..formats import opened_from
from ._parser import BadValue, add_command
from ._printing import counted, print_table
from ._source import PATH_HELP, add_source_options, source_options

_THRESHOLDS = [field.name for field in dataclasses.fields(Thresholds)]


def register(commands: Any) -> None:
    parser = add_command(
        commands, "check", "find episodes that would spoil training", "The exit status is 1 if there is a finding."
    )
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON, which `uniframe edit --findings` takes")
    parser.add_argument("--severity", choices=SEVERITIES, default="note", help="leave out findings below this")
    parser.add_argument(
        "--threshold",
        action="append",
        default=[],
        type=_threshold,
        metavar="NAME=VALUE",
        help=f"set one of {', '.join(_THRESHOLDS)}",
    )
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _threshold(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    with suppress(ValueError):
        if name in _THRESHOLDS:
            return name, float(value)
    raise BadValue(f"NAME=NUMBER, where NAME is one of {', '.join(_THRESHOLDS)}", text)


def _print(findings: list[Finding], episodes: int) -> None:
    if not findings:
        return print(f"ok: nothing found in {counted(episodes, 'episode')}")
    rows = [["all" if f.episode is None else f.episode, f.severity, f.kind, f.key or "", f.message] for f in findings]
    print_table([["episode", "severity", "kind", "key", ""], *rows])
    counts = Counter(finding.severity for finding in findings)
    flagged = len({finding.episode for finding in findings} - {None})
    listed = ", ".join(counted(counts[severity], severity) for severity in SEVERITIES if counts[severity])
    print(f"{listed}; {flagged} of {counted(episodes, 'episode')} affected")


def _run(options: argparse.Namespace) -> int:
    thresholds = Thresholds(**dict(options.threshold))
    dataset = open_to_check(options.path, **source_options(options))
    opened = opened_from(dataset)
    checker = Checker(dataset, source_numbers(node_of(dataset)), opened, thresholds)
    with progress_bar("checking", len(dataset), True) as bar:
        checker.run(bar.update)
    wanted = SEVERITIES[: SEVERITIES.index(options.severity) + 1]
    findings = [finding for finding in checker.findings() if finding.severity in wanted]
    if options.json:  # An edit numbers the episodes anew, so each finding says which revision it is about.
        print(json.dumps([finding.to_json() | {"revision": opened.revision} for finding in findings], indent=1))
    else:
        _print(findings, len(dataset.episodes) + len(opened.skipped))
    return int(bool(findings))
