"""How the kernels are compiled."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from ...._messages import warn

# Fused multiply-adds only: full fastmath would assume away the infinities that padding relies on.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}

inline: Callable[[Any], Any] = numba.njit(inline="always", **_OPTIONS)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the result on disk if there is anywhere to write."""
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:
        _warn_of_no_cache()
        return numba.njit(**_OPTIONS, **options)(function)


@cache
def _warn_of_no_cache() -> None:
    warn("Numba has nowhere to write, so each process compiles anew. Set NUMBA_CACHE_DIR.")


def unmanaged(function: Callable[..., Any]) -> Any:
    """Compile a function that allocates nothing, with no atomic reference counts in its loops."""
    return compiled(function, _nrt=False)


def plain(array: np.ndarray) -> np.ndarray:
    """Return a contiguous, writable array: each other kind would be compiled for anew."""
    return array if array.flags.carray else array.copy()


def ranks_by_cell(ranks: np.ndarray, cells: int) -> np.ndarray:
    return ranks.repeat(cells // ranks.shape[1], axis=1)


@inline
def aligned(shape: tuple[int, int, int], dtype: Any) -> Any:
    """Return an empty array that starts on a cache line."""
    size = shape[0] * shape[1] * shape[2]
    memory = np.empty(size + 16, dtype)
    skip = -np.intp(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)
