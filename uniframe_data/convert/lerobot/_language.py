"""LeRobot's two columns of language, which a Batch has as JSON text."""

import json
from typing import Any

import pyarrow as pa

_TEXTS = [(name, pa.string()) for name in ("role", "content", "style")]
_REST = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
LANGUAGE_TYPES = {
    "language_persistent": pa.list_(pa.struct([*_TEXTS, ("timestamp", pa.float32()), *_REST])),
    "language_events": pa.list_(pa.struct([*_TEXTS, *_REST])),
}


def language_array(name: str, texts: list[str]) -> Any:
    kind = LANGUAGE_TYPES[name]
    try:
        rows = [json.loads(text) for text in texts]
        fields = {field for row in rows for entry in row or () for field in entry or ()}
        unknown = fields - {field.name for field in kind.value_type}
        if unknown:
            raise ValueError(f"it has no place for {sorted(unknown)}")
        return pa.array(rows, kind)
    except (ValueError, TypeError) as error:
        cause = f"key {name!r} is not the JSON that LeRobot has under this name ({error})"
        raise ValueError(f"{cause}; rename it with ui.Rename") from None
