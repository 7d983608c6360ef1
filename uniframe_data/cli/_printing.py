"""Text for a terminal."""

import re
import shlex
from collections.abc import Sequence

_FLAGS = ("format", "keys", "episodes", "split", "missing", "hwaccel", "allow_pickle", "revision", "link", "fps")
_OPTIONS = (
    *("check_files", "cut_at_jumps", "end_flags", "episode_groups", "episode_ids", "episode_lengths"),
    *("episode_offsets", "file_per_step", "fill_missing_chunks", "image_mode", "leading_axes", "max_episode_steps"),
    *("pairing", "pattern", "start_flags", "storage_options", "stream", "swap_red_blue", "video_size"),
    *("clock", "definitions", "markers", "method", "offsets", "ranges", "time", "tolerance", "topics"),
)
_VALUE = r""""[^"]*"|'[^']*'|\[[^\]]*\]|\([^)]*\)|[\w-]+(?:\.\d+)?"""
_ARGUMENT = re.compile(rf"(?<![^ (])({'|'.join(_FLAGS + _OPTIONS)})=({_VALUE})?")


def one_line(message: object) -> str:
    """Text from a dataset must not move the cursor or break a line."""
    text = message.args[0] if isinstance(message, KeyError) and message.args else message
    return "".join(character if character.isprintable() else " " for character in str(text))


def _as_flag(match: re.Match[str]) -> str:
    name, value = match[1], match[2] or ""
    if value[:1] in ("[", "("):  # Options are read as JSON.
        value = shlex.quote(f"[{value[1:-1]}]".replace("'", '"'))
    elif value[:1] in ("'", '"'):
        value = shlex.quote(value[1:-1])
    if name in _OPTIONS:
        return f"--option {name}={value or '...'}"
    return f"--{name.replace('_', '-')}" + ("" if value in ("", "True") else f" {value}")


def with_flags(message: str) -> str:
    """Advice that names an argument of Python, such as `missing="skip"`, with the flag to type in its place."""
    message = re.sub(r"open_dataset has no use for \[(.*?)\]", r"--option has no use for \1", message)
    return _ARGUMENT.sub(_as_flag, message)


def error_line(message: object) -> str:
    return f"uniframe: {one_line(message)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
