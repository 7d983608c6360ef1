"""Spaces: the shape, type and meaning of one row."""

from ._base import Space
from ._composite import DictSpace, TupleSpace
from ._infer import infer_space
from ._numeric import BoxSpace, DiscreteSpace, MultiBinarySpace, MultiDiscreteSpace
from ._variable import ObjectSpace, RaggedSpace, TextSpace

__all__ = [
    "BoxSpace",
    "DictSpace",
    "DiscreteSpace",
    "MultiBinarySpace",
    "MultiDiscreteSpace",
    "ObjectSpace",
    "RaggedSpace",
    "Space",
    "TextSpace",
    "TupleSpace",
    "infer_space",
]
