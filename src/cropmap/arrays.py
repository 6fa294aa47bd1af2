"""Array types and helpers that every layer uses."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with Numba: serial and free of the GIL, because the parallelism is across tiles."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def rows_by_key(keys: Array) -> list[Array]:
    """The positions of each distinct key, in the order of the sorted keys."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def softmax(scores: Array, axis: int) -> Array:
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)
