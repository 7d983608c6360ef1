"""`uniframe view`."""

import argparse
import os
import sys
import threading
import webbrowser
from typing import Any

from uniframe_interface import ObjectSpace

from ..formats import open_to_inspect
from ..viewer import Viewer, write_film
from ._source import add_source_options, source_options


def register(commands: Any) -> None:
    parser = commands.add_parser("view", help="look at a dataset in the browser, or write a film of an episode")
    parser.add_argument("path")
    parser.add_argument("--episode", type=int, default=0, help="the episode to film")
    parser.add_argument("--out", metavar="FILE.mp4", help="write the cameras side by side, and serve no page")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; by default any that is free")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_source_options(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    dataset = open_to_inspect(options.path, **source_options(options))
    dataset = dataset.exclude(*(path for path, leaf in dataset.space.leaves.items() if isinstance(leaf, ObjectSpace)))
    if options.out is not None:
        write_film(dataset, options.episode, options.out)
        return print(f"wrote {options.out}")
    with Viewer(dataset, options.port, os.path.basename(os.path.abspath(options.path))) as viewer:
        print(f"Serving {viewer.url} (Ctrl-C stops it)", flush=True)
        has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
        if has_screen and not options.no_browser:
            webbrowser.open(viewer.url)
        threading.Event().wait()
