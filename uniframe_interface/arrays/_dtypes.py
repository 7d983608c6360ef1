"""Element types. numpy's dtypes, with those of ml_dtypes (bfloat16), are the common language of all backends."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Host: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


def as_dtype(dtype: Any) -> DType:
    """The native-endian numpy dtype for a name, or for a dtype of any framework."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype.startswith(("bfloat", "float8")):
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype, dtype)
    result: DType = np.dtype(dtype)
    return result if result.isnative else result.newbyteorder("=")


def is_extended(dtype: DType) -> bool:
    """Whether numpy knows this type only through ml_dtypes."""
    return dtype.type.__module__ == "ml_dtypes"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or (is_extended(dtype) and "float" in dtype.name)


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "biufc" or is_float(dtype)


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest value of a dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def always_fits(source: DType, target: DType) -> bool:
    """Whether `target` holds every value of `source`. numpy calls int64 to float64 safe, which it is not."""
    return source == target or (np.can_cast(source, target) and source.itemsize < target.itemsize)


def cast_exactly(values: Host, dtype: DType) -> Host:
    """Casts, letting floats round to a float type. Any other change of value is a ValueError."""
    if values.dtype == dtype:
        return values
    if not is_numeric(values.dtype) or (values.dtype.kind == "c" and dtype.kind != "c"):
        example = f"{values.flat[0]!r}" if values.size else f"{values.dtype} data"
        raise ValueError(f"holds {example}, which is not a {dtype} number")
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if (is_float(values.dtype) or values.dtype.kind == "c") and (is_float(dtype) or dtype.kind == "c"):
            changed = np.isfinite(values) & ~np.isfinite(result)
        else:
            # A wrapped integer survives the round trip, but not the comparison with its own value.
            changed = (result.real.astype(values.dtype) != values) | (result != values)
    if changed.any():
        raise ValueError(f"holds {values[changed].flat[0]}, which {dtype} cannot hold")
    return result


def object_array(items: Any) -> Host:
    """A vector of the items themselves, even if they are arrays of one shape."""
    return np.fromiter(items, object)
