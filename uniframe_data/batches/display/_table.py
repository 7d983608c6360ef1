"""A Batch as text, and as a table in a notebook."""

import base64
import html
import io
import math

import numpy as np

from uniframe_interface.arrays import KeyPath, path_text

from ...common import UniframeError
from ..nodes import Node
from ._film import encode_film
from ._screen import Screen, shown_paths

_THUMBNAILS = 4
_THUMBNAIL_SIZE = 160, 80
# A film lies inside the notebook's file, and so is kept to about a megabyte.
_FILM_FRAMES = 600
_FILM_HEIGHT = 240
_FILM_CRF = 28


def _heading(node: Node, class_name: str) -> str:
    name = class_name if class_name.endswith("ReplayBuffer") else "Batch"
    facts = []
    if node.metadata.get("format"):
        facts.append(str(node.metadata["format"]))
    if node.metadata.get("fps"):
        facts.append(f"{node.metadata['fps']} fps")
    facts.append(str(node.backend))
    episodes = "1 episode" if len(node.episodes) == 1 else f"{len(node.episodes):,} episodes"
    return f"{name}: {len(node):,} steps in {episodes}, {', '.join(facts)}"


def as_text(node: Node, class_name: str) -> str:
    width = max((len(path_text(path)) for path in node.space.leaves), default=0)
    lines = [f"  {path_text(path):{width}}  {leaf.summary()}" for path, leaf in node.space.leaves.items()]
    return "\n".join([_heading(node, class_name), *lines])


def _html_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells) + "</tr>"


def _data_url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _thumbnails(node: Node, path: KeyPath) -> str:
    """Of rows that are spread over the Batch."""
    from PIL import Image

    rows = np.unique(np.linspace(0, len(node) - 1, _THUMBNAILS).astype(np.int64))
    try:
        frames = Screen(node, path).read_rgb(rows)
    except UniframeError as error:
        return html.escape(str(error))
    tags = []
    for row, frame in zip(rows, frames, strict=True):
        picture = Image.fromarray(frame)
        picture.thumbnail(_THUMBNAIL_SIZE)
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=85)
        tags.append(f'<img src="{_data_url("image/jpeg", file)}" title="row {row}" style="display:inline">')
    return " ".join(tags)


def _film(node: Node, paths: list[KeyPath]) -> str:
    stride = math.ceil(len(node) / _FILM_FRAMES)
    file = io.BytesIO()
    try:
        encode_film(node, paths, file, stride, _FILM_HEIGHT, _FILM_CRF)
    except UniframeError as error:
        return f"<p>{html.escape(str(error))}</p>"
    video = f'<video controls loop muted style="max-width:100%" src="{_data_url("video/mp4", file)}"></video>'
    return video if stride == 1 else f"{video}<p>The film shows one step in {stride}.</p>"


def as_html(node: Node, class_name: str) -> str:
    """A table of the keys with thumbnails, and under that of a single episode its film."""
    pictures = shown_paths(node) if len(node) else []
    rows = [_html_row("th", "key", "each row", "dimensions or pictures")]
    for path, leaf in node.space.leaves.items():
        names = getattr(leaf, "slices", None) or getattr(leaf, "names", None) or ()
        look = _thumbnails(node, path) if path in pictures else html.escape(", ".join(names))
        rows.append(_html_row("td", html.escape(path_text(path)), html.escape(leaf.summary()), look))
    table = f"<table><caption>{html.escape(_heading(node, class_name))}</caption>{''.join(rows)}</table>"
    is_one_episode = len(node.episodes) == 1 and len(node) > 1 and not node.live
    return table + _film(node, pictures) if pictures and is_one_episode else table
