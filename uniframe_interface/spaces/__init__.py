"""Spaces: the shape, type and meaning of one row. It uses `arrays` and `backends`.

A `LeafSpace` describes one array, and a `CompositeSpace` a dict or tuple of other spaces.
"""

from ._base import LeafSpace, Space, as_shape
from ._composite import CompositeSpace, DictSpace, TupleSpace, beside, merge, nest
from ._infer import as_array, infer_at, infer_space
from ._numeric import BoxSpace, DiscreteSpace, MultiBinarySpace, MultiDiscreteSpace, NumericSpace
from ._variable import ObjectSpace, RaggedSpace, TextSpace

__all__ = [
    "BoxSpace",
    "CompositeSpace",
    "DictSpace",
    "DiscreteSpace",
    "LeafSpace",
    "MultiBinarySpace",
    "MultiDiscreteSpace",
    "NumericSpace",
    "ObjectSpace",
    "RaggedSpace",
    "Space",
    "TextSpace",
    "TupleSpace",
    "as_array",
    "as_shape",
    "beside",
    "infer_at",
    "infer_space",
    "merge",
    "nest",
]
