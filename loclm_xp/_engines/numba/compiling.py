"""How the kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

# Fused multiply-adds only: full fastmath would assume away the infinities that padding relies on.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}

inline: Callable[[Any], Any] = numba.njit(inline="always", **_OPTIONS)


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first use, and keep the result on disk if there is anywhere to write."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


@inline
def aligned(shape: tuple[int, int, int], dtype: Any) -> Any:
    """Return an empty array that starts on a cache line."""
    size = shape[0] * shape[1] * shape[2]
    memory = np.empty(size + 16, dtype)
    skip = -np.intp(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)
