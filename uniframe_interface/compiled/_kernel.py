"""What the numba kernels share. Importing numba takes a while, so a module of kernels is imported when first used."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ..interrupts import uninterrupted

F = TypeVar("F", bound=Callable[..., Any])
_BYTE_POINTER = ir.IntType(8).as_pointer()


def kernel(function: F, nogil: bool = False) -> F:
    compiled: Any
    try:
        compiled = numba.njit(function, cache=True, error_model="numpy", nogil=nogil)
    except RuntimeError:  # There is no directory that the cache could be written to.
        compiled = numba.njit(function, error_model="numpy", nogil=nogil)
    if hasattr(compiled, "compile"):  # It is a plain function under NUMBA_DISABLE_JIT.
        compiled.compile = functools.partial(_compile_to_the_end, compiled.compile)
    return compiled


def released_kernel(function: F) -> F:
    """A kernel that is long enough to let go of the GIL."""
    return kernel(function, nogil=True)


def _compile_to_the_end(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Ctrl-C inside the compiler can be lost in one of LLVM's callbacks, or leave the function half made."""
    return uninterrupted(functools.partial(compile_for, signature))


def byte_pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    """For an intrinsic: the address of a byte offset in a contiguous array."""
    return builder.gep(builder.bitcast(context.make_array(kind)(context, builder, array).data, _BYTE_POINTER), [offset])


def _copy_bytes(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        ends = [byte_pointer(context, builder, signature.args[n], values[n], values[n + 1]) for n in (0, 2)]
        cgutils.raw_memcpy(builder, *ends, values[4], 1)

    return numba.void(target, numba.intp, source, numba.intp, numba.intp), generate


def _bytes_differ(typing: Any, ours: Any, at: Any, theirs: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ends = [byte_pointer(context, builder, signature.args[n], values[n], values[n + 1]) for n in (0, 2)]
        integer = ir.IntType(32)
        kind = ir.FunctionType(integer, [_BYTE_POINTER, _BYTE_POINTER, values[4].type])
        order = builder.call(cgutils.get_or_insert_function(builder.module, kind, "memcmp"), [*ends, values[4]])
        return builder.icmp_signed("!=", order, integer(0))

    return numba.boolean(ours, numba.intp, theirs, numba.intp, numba.intp), generate


def _prefetch(typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        integer = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, integer, integer, integer])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [byte_pointer(context, builder, signature.args[0], *values), *map(integer, (0, 3, 1))])

    return numba.void(array, numba.intp), generate


def _fence(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("acq_rel")

    return numba.void(), generate


bytes_differ: Any = intrinsic(_bytes_differ)
"""`(ours, at, theirs, start, count)`: whether the bytes at these offsets of two contiguous arrays differ."""
copy_bytes: Any = intrinsic(_copy_bytes)
"""`(target, at, source, start, count)`: copies between byte offsets of two contiguous arrays."""
prefetch: Any = intrinsic(_prefetch)
"""`(array, offset)`: starts loading the cache line at a byte offset."""
fence: Any = intrinsic(_fence)
"""Keeps the writes before it ahead of those after it."""
