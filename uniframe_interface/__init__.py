"""What a row is (spaces), where its arrays live (backends), and functions of rows (transforms)."""

from .backends import ComputeBackend, get_backend
from .spaces import (
    BoxSpace,
    DictSpace,
    DiscreteSpace,
    MultiBinarySpace,
    MultiDiscreteSpace,
    ObjectSpace,
    RaggedSpace,
    Space,
    TextSpace,
    TupleSpace,
    infer_space,
)
from .transforms import Cast, Flatten, Normalize, Rescale, Resize, Transform

__all__ = [
    "BoxSpace",
    "Cast",
    "ComputeBackend",
    "DictSpace",
    "DiscreteSpace",
    "Flatten",
    "MultiBinarySpace",
    "MultiDiscreteSpace",
    "Normalize",
    "ObjectSpace",
    "RaggedSpace",
    "Rescale",
    "Resize",
    "Space",
    "TextSpace",
    "Transform",
    "TupleSpace",
    "get_backend",
    "infer_space",
]
