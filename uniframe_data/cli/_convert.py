"""`uniframe convert`."""

import argparse
import math
from typing import Any

from ..convert import TARGETS, KeyReport, convert_dataset
from ..storages import StorageSpec, as_spec
from ._parser import BadValue, add_command
from ._printing import print_table, size_text
from ._source import PATH_HELP, add_source_options, episode_list, parse_value, source_options


def register(commands: Any) -> None:
    parser = add_command(
        commands,
        "convert",
        "convert, compress or merge datasets",
        "If it is stopped, run the same command again, and it goes on.",
    )
    parser.add_argument("sources", nargs="+", metavar="SRC", help=f"{PATH_HELP}; several are merged")
    parser.add_argument("destination", metavar="DST", help="a new folder")
    parser.add_argument(
        "--to", choices=TARGETS, default="uniframe", help="write this format; lerobot is v3.0, and lerobot-v2 is v2.1"
    )
    parser.add_argument("--link", action="store_true", help="hard-link video files, where they lie on the same disk")
    parser.add_argument(
        "--storage",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=NAME[:OPTION=VALUE,...]",
        help="choose storages, such as 'obs/*image=video' or cam=video:codec=av1,crf=30; other keys stay exact",
    )
    parser.add_argument(
        "--drop-episodes", type=episode_list, action="extend", metavar="LIST", help="leave out these episodes"
    )
    parser.add_argument("--resize", type=_size, metavar="HEIGHTxWIDTH", help="scale all pictures")
    parser.add_argument(
        "--fps", type=float, help="state the rate of a dataset that has none, or align a robot log at this rate"
    )
    parser.add_argument(
        "--ray", action="store_true", help="encode episodes in parallel on Ray; RAY_ADDRESS names a cluster"
    )
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _size(text: str) -> tuple[int, int]:
    try:
        height, width = map(int, text.lower().split("x"))
    except ValueError:
        raise BadValue("a size such as 224x224", text) from None
    return height, width


def _value(text: str) -> Any:
    return tuple(map(float, text.split(".."))) if ".." in text else parse_value(text)


def _storage(text: str) -> tuple[str, StorageSpec]:
    path, equals, choice = text.partition("=")
    if not equals:
        raise BadValue("KEY=NAME after --storage", text)
    name, _, listed = choice.partition(":")
    options = (option.partition("=") for option in listed.split(",") if option)
    return path, as_spec(name).storage.spec(
        **{key: _value(value) if equals else True for key, equals, value in options}
    )


def _quality(report: KeyReport) -> str:
    if report.psnr is not None and math.isfinite(report.psnr):
        return f"lossy, PSNR {report.psnr:.1f} dB"
    return "copied" if report.copied else "exact"


def _run(options: argparse.Namespace) -> None:
    reports = convert_dataset(
        options.sources,
        options.destination,
        to=options.to,
        storage=dict(map(_storage, options.storage)),
        drop_episodes=options.drop_episodes,
        resize=options.resize,
        ray=options.ray,
        link=options.link,
        progress=True,
        **{"fps": options.fps} | source_options(options),
    )
    rows = []
    for report in reports:
        sizes = [size_text(report.bytes_before), size_text(report.bytes_after)]
        rows.append([report.key, report.storage, *sizes, _quality(report)])
    before = sum(report.bytes_before for report in reports)
    after = sum(report.bytes_after for report in reports)
    total = ["total", "", size_text(before), size_text(after), f"{after / max(before, 1):.0%} of the size"]
    print_table([["key", "storage", "before", "after", ""], *rows, total])
