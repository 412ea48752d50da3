"""The engine that visits every candidate pair: it shapes the arrays for the compiled loops."""

import numpy as np

from ...._backend import Array
from ..base import Engine, Features, Sums, Weighting
from . import select, sums
from .compiling import plain, ranks_by_cell
from .simd import VECTOR_BYTES


def kth_distances(queries: Array, rows: Array, ranks: np.ndarray) -> Array:
    found = np.empty((len(ranks), *queries.shape[1:]), queries.dtype)
    select.kth_squared(plain(queries), plain(rows), ranks_by_cell(ranks, rows.shape[1]), found)
    return np.sqrt(found)


def weighted_sums(queries: Array, rows: Array, weighting: Weighting, features: Features) -> Sums:
    kernel, radius, _, power = weighting
    count, info = queries.shape[2], np.finfo(queries.dtype)
    inv_radius_sq, least, limit = weighting.bounds()
    scale = (
        np.minimum(inv_radius_sq ** (kernel.inner / 2), info.max)
        if kernel.compact
        else -inv_radius_sq / 2
    )
    padded = count + -count % (VECTOR_BYTES // queries.itemsize)

    def pad(array: Array) -> Array:
        return (
            array.take(np.arange(padded), axis=-1, mode="clip") if padded > count else plain(array)
        )

    out = np.empty((features.left.size, *radius.shape[:2], padded), queries.dtype)
    per_query = (limit, limit.max(axis=0), radius.min(axis=0) ** 2, scale, least)
    sums.weighted_sums(
        *(pad(queries), plain(rows), *map(pad, per_query), kernel.inner, kernel.outer, power),
        *(plain(features.terms), plain(features.prior), features.left, features.right, out),
    )
    return Sums(out[..., :count], out[..., :count])


ENGINE = Engine("numba", kth_distances, weighted_sums, group=8, exact_ties=True)
