"""The engine that visits every candidate pair: it shapes the arrays for the compiled loops."""

from collections.abc import Sequence

import numpy as np

from ..._backend import Array
from ..base import Engine, Features, Sums, Weighting
from . import select, sums
from .compiling import plain
from .simd import VECTOR_BYTES


def kth_distances(queries: Array, rows: Array, ranks: Sequence[int]) -> Array:
    found = np.empty((len(ranks), *queries.shape[1:]), queries.dtype)
    select.kth_squared(plain(queries), plain(rows), np.array(ranks), found)
    return np.sqrt(found)


def weighted_sums(queries: Array, rows: Array, weighting: Weighting, features: Features) -> Sums:
    kernel, radius, _, power = weighting
    count, info = queries.shape[2], np.finfo(queries.dtype)
    sharpness, least, limit = weighting.bounds()
    scale = (
        np.minimum(sharpness ** (kernel.order / 2), info.max) if kernel.compact else -sharpness / 2
    )
    padded = count + -count % (VECTOR_BYTES // queries.itemsize)

    def pad(array: Array) -> Array:
        return (
            array.take(np.arange(padded), axis=-1, mode="clip") if padded > count else plain(array)
        )

    out = np.empty((features.left.size, *radius.shape[:2], padded), queries.dtype)
    per_query = (limit, limit.max(axis=0), radius.min(axis=0) ** 2, scale, least)
    sums.weighted_sums(
        *(pad(queries), plain(rows), *map(pad, per_query), kernel.order, power),
        *(plain(features.terms), plain(features.prior), features.left, features.right, out),
    )
    return Sums(out[..., :count], out[..., :count])


ENGINE = Engine("numba", kth_distances, weighted_sums, group=8, exact_ties=True)
