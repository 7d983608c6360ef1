"""A Batch as text, and as a table in a notebook."""

import html

from uniframe_interface.arrays import path_text

from ._base import Batch


def _heading(batch: Batch) -> str:
    name = type(batch).__name__ if type(batch).__name__ in ("ReplayBuffer", "SharedReplayBuffer") else "Batch"
    stated = [
        f"{batch.metadata[key]}{unit}" for key, unit in (("format", ""), ("fps", " fps")) if batch.metadata.get(key)
    ]
    return (
        f"{name}: {len(batch):,} steps in {len(batch.episodes):,} episodes, {', '.join([*stated, str(batch.backend)])}"
    )


def as_text(batch: Batch) -> str:
    width = max((len(path_text(path)) for path in batch.space.leaves), default=0)
    lines = [f"  {path_text(path):{width}}  {leaf.summary()}" for path, leaf in batch.space.leaves.items()]
    return "\n".join([_heading(batch), *lines])


def _html_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"


def as_html(batch: Batch) -> str:
    rows = [_html_row("th", "key", "each row", "dimensions")]
    for path, leaf in batch.space.leaves.items():
        rows.append(_html_row("td", path_text(path), leaf.summary(), ", ".join(getattr(leaf, "names", None) or ())))
    return f"<table><caption>{html.escape(_heading(batch))}</caption>{''.join(rows)}</table>"
