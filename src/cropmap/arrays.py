"""Array types and helpers that every layer uses."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
import scipy
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with Numba: serial and free of the GIL, because the parallelism is across tiles."""
    return _compiled(function, nogil=True)


def inlined(function: Function) -> Function:
    """A part of a kernel's inner loop, where a call would cost more than the work."""
    return _compiled(function, forceinline=True)


def _compiled(function: Function, **options: Any) -> Function:
    compiled: Any = numba.njit(error_model="numpy", **options)(function)
    # It fails where neither the installation nor the user's home can be written to, as in some containers.
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


class _KernelCache(FunctionCache):
    """Numba's cache, less the 0.2 s in which it gets ready to compile before it loads machine code."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def rows_by_key(keys: Array) -> list[Array]:
    """The positions of each distinct key, in the order of the sorted keys."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def components(count: int, first: Array, second: Array) -> Array:
    """For `count` items and pairs of them, the same number for all that are linked."""

    return scipy.sparse.csgraph.connected_components(
        scipy.sparse.coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False
    )[1]


def softmax(scores: Array, axis: int) -> Array:
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def hashed(keys: Array, seed: int = 0) -> Array:
    """64 random-looking bits that depend only on the key and the seed (after SplitMix64)."""
    bits = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
