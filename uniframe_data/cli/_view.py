"""`uniframe view`."""

import argparse
import os
import sys
import threading
import webbrowser
from typing import Any

from ..batches import Batch, node_of, source_numbers
from ..checks import open_to_check
from ..formats import opened_from
from ..viewer import Viewer, write_film
from ._parser import add_command, whole_number
from ._source import PATH_HELP, add_source_options, source_options


def register(commands: Any) -> None:
    parser = add_command(commands, "view", "look at a dataset in the browser, or write a film of an episode")
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument(
        "--episode", type=whole_number, help="show or film this episode, by its number in the whole dataset"
    )
    parser.add_argument("--edit", action="store_true", help="let the page drop and trim episodes, and correct tasks")
    parser.add_argument("--out", metavar="FILE.mp4", help="write the cameras side by side, and serve no page")
    parser.add_argument(
        "--port", type=whole_number, default=0, help="serve on this port of 127.0.0.1; by default, on any that is free"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _film(dataset: Batch, episode: int | None, path: str) -> None:
    """Release 0.1 counted `--episode` among the chosen episodes, so a number that none of them has still does."""
    numbers = source_numbers(node_of(dataset)).tolist()
    skipped = opened_from(dataset).skipped
    if episode is not None and episode in skipped:
        raise skipped[episode]
    position = numbers.index(episode) if episode in numbers else episode or 0
    write_film(dataset, position, path)
    print(f"wrote episode {numbers[position]} to {path}")


def _run(options: argparse.Namespace) -> None:
    dataset = open_to_check(options.path, **source_options(options))
    if options.out is not None:
        return _film(dataset, options.episode, options.out)
    title = os.path.basename(os.path.abspath(options.path))
    with Viewer(dataset, options.port, title, episode=options.episode, edit=options.edit) as viewer:
        print(f"Serving {viewer.url} (Ctrl-C stops it)", flush=True)
        has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
        if has_screen and not options.no_browser:
            webbrowser.open(viewer.url)
        threading.Event().wait()
