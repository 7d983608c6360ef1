"""Minari's description of a Gymnasium space."""

import json
from typing import Any

import numpy as np

from uniframe_interface import (
    BoxSpace,
    DictSpace,
    DiscreteSpace,
    MultiBinarySpace,
    MultiDiscreteSpace,
    Space,
    TextSpace,
    TupleSpace,
)


def parse_space(described: Any) -> Space:
    """Raises what a nonsensical description makes Python raise."""
    fields = json.loads(described) if isinstance(described, str) else described
    match fields["type"]:
        case "Box":
            low, high = (np.array(fields[side], fields["dtype"]) for side in ("low", "high"))
            return BoxSpace(low, high, fields["shape"], fields["dtype"])
        case "Discrete":
            return DiscreteSpace(fields["n"], fields.get("start", 0), fields.get("dtype", "int64"))
        case "MultiDiscrete":
            return MultiDiscreteSpace(fields["nvec"], fields.get("start", 0), fields.get("dtype", "int64"))
        case "MultiBinary":
            return MultiBinarySpace(fields["n"])
        case "Text":
            return TextSpace()
        case "Dict":
            return DictSpace({name: parse_space(child) for name, child in fields["subspaces"].items()})
        case "Tuple":
            return TupleSpace(map(parse_space, fields["subspaces"]))
    raise ValueError(f"unknown type {fields['type']!r}")
