"""A Batch as text, and as a table in a notebook."""

import html

from uniframe_interface.arrays import path_text

from .nodes import Node


def _heading(node: Node, class_name: str) -> str:
    name = class_name if class_name.endswith("ReplayBuffer") else "Batch"
    facts = []
    if node.metadata.get("format"):
        facts.append(str(node.metadata["format"]))
    if node.metadata.get("fps"):
        facts.append(f"{node.metadata['fps']} fps")
    facts.append(str(node.backend))
    return f"{name}: {len(node):,} steps in {len(node.episodes):,} episodes, {', '.join(facts)}"


def as_text(node: Node, class_name: str) -> str:
    width = max((len(path_text(path)) for path in node.space.leaves), default=0)
    lines = [f"  {path_text(path):{width}}  {leaf.summary()}" for path, leaf in node.space.leaves.items()]
    return "\n".join([_heading(node, class_name), *lines])


def _html_row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"


def as_html(node: Node, class_name: str) -> str:
    rows = [_html_row("th", "key", "each row", "dimensions")]
    for path, leaf in node.space.leaves.items():
        rows.append(_html_row("td", path_text(path), leaf.summary(), ", ".join(getattr(leaf, "names", None) or ())))
    return f"<table><caption>{html.escape(_heading(node, class_name))}</caption>{''.join(rows)}</table>"
