"""Metadata files, in the spellings that real tools produce."""

import json
from typing import Any

from ..common import CorruptDataError
from ._source import PathLike, SourceFile


def _text(data: bytes, path: PathLike) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # Any Unicode encoding, with or without a byte order mark.
    except UnicodeDecodeError as error:
        raise CorruptDataError(f"is not Unicode text ({error}); save it as UTF-8", path) from None


def _parse(text: str, path: PathLike, where: str = "") -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(f"{where}is not valid JSON: {error}", path) from None
    if not isinstance(value, dict):
        raise CorruptDataError(f"{where}holds {value!r:.40}, not a JSON object", path)
    return value


def parse_json(data: bytes, path: PathLike) -> dict[str, Any]:
    return _parse(_text(data, path), path)


def read_json(path: PathLike) -> dict[str, Any]:
    return parse_json(SourceFile.at(path).read(), path)


def read_json_lines(path: PathLike) -> list[dict[str, Any]]:
    # Not splitlines(), which also splits at characters that JSON allows inside a string.
    lines = _text(SourceFile.at(path).read(), path).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return [_parse(line, path, f"line {number} ") for number, line in enumerate(lines, 1) if line.strip()]
