"""Text for a terminal."""

from collections.abc import Sequence


def one_line(message: object) -> str:
    """Text from a dataset must not move the cursor or break a line."""
    text = message.args[0] if isinstance(message, KeyError) and message.args else message
    return "".join(character if character.isprintable() else " " for character in str(text))


def print_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"
