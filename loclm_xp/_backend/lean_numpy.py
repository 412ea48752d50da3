"""NumPy as a namespace, less the Python wrappers that cost more than small arrays do."""

from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array[None] for array in arrays])


def _moveaxis(array: np.ndarray, source: int, destination: int) -> np.ndarray:
    axes = list(range(array.ndim))
    axes.insert(destination % array.ndim, axes.pop(source))
    return array.transpose(axes)


def _ones_like(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    ones = np.empty(array.shape, dtype or array.dtype)
    ones.fill(1)
    return ones


NUMPY: Any = SimpleNamespace(
    **vars(np)
    | {
        "sum": partial(np.add.reduce, axis=None),
        "min": partial(np.minimum.reduce, axis=None),
        "max": partial(np.maximum.reduce, axis=None),
        "any": partial(np.logical_or.reduce, axis=None),
        "all": partial(np.logical_and.reduce, axis=None),
        "reshape": np.ndarray.reshape,
        "permute_dims": np.ndarray.transpose,
        "astype": np.ndarray.astype,
        "finfo": cache(np.finfo),
        "stack": _stack,
        "moveaxis": _moveaxis,
        "ones_like": _ones_like,
    }
)
