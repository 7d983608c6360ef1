"""What a row is (spaces), where its arrays live (backends), and functions of rows (transforms)."""

from .backends import ComputeBackend, get_backend
from .spaces import (
    BoxSpace,
    DictSpace,
    DiscreteSpace,
    MultiBinarySpace,
    MultiDiscreteSpace,
    RaggedSpace,
    Space,
    TextSpace,
    TupleSpace,
    infer_space,
)
from .transforms import Flatten, Transform

__all__ = [
    "BoxSpace",
    "ComputeBackend",
    "DictSpace",
    "DiscreteSpace",
    "Flatten",
    "MultiBinarySpace",
    "MultiDiscreteSpace",
    "RaggedSpace",
    "Space",
    "TextSpace",
    "Transform",
    "TupleSpace",
    "get_backend",
    "infer_space",
]
