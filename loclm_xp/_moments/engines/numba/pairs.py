"""The engine that visits every candidate pair: it shapes the arrays for the compiled loops."""

from itertools import accumulate

import numpy as np

from ...._backend import Array
from ..base import Engine, Features, Pairs, Sums, Wanted, Weighting
from . import backward, select, select_short, sums
from .compiling import plain, ranks_by_cell
from .simd import VECTOR_BYTES


def kth_distances(queries: Array, rows: Array, ranks: np.ndarray) -> Array:
    _, cells, count = queries.shape
    short = rows.shape[2] <= select_short.MOST_ROWS
    queries = _in_whole_vectors(queries) if short else plain(queries)
    found = np.empty((len(ranks), *queries.shape[1:]), queries.dtype)
    search = select_short.kth_squared if short else select.kth_squared
    search(queries, plain(rows), ranks_by_cell(ranks, cells), found)
    return np.sqrt(found[..., :count])


def weighted_sums(queries: Array, rows: Array, weighting: Weighting, features: Features) -> Sums:
    (kernel, radius, _, power), count = weighting, queries.shape[2]
    scale, least, limit = weighting.bounds()
    if not kernel.compact:
        scale = -scale / 2
    elif kernel.inner == 3:
        scale = np.minimum(scale * np.sqrt(scale), np.finfo(scale.dtype).max)
    widest, finest = limit.max(axis=0), radius.min(axis=0) ** 2
    queries, *per_query = map(_in_whole_vectors, (queries, limit, widest, finest, scale, least))
    planes = queries[:0] if features.planes is None else _in_whole_vectors(features.planes)
    out = np.empty((features.left.size, len(radius), *queries.shape[1:]), queries.dtype)
    sums.weighted_sums(
        *(queries, plain(rows), *per_query, kernel.inner, kernel.outer, power, planes),
        *(plain(features.terms), plain(features.prior), features.left, features.right, out),
    )
    return Sums(out[..., :count])


def gradient_sums(pairs: Pairs, for_queries: bool, wanted: Wanted) -> list[Array]:
    sides = [
        [pairs.queries, np.concatenate(pairs.planes), pairs.per_query()],
        [pairs.rows, np.concatenate(pairs.features), pairs.per_row()],
    ]
    own, other = sides if for_queries else sides[::-1]
    size, own[:], other[:] = own[0].shape[2], map(_in_whole_vectors, own), map(plain, other)
    ends = np.cumsum([*map(len, pairs.planes), 0][:3])
    kinds, features = zip(*wanted, strict=True)
    counts, kernel = [*map(len, features)], pairs.weighting.kernel
    out = np.zeros((sum(counts), *own[0].shape[1:]))
    backward.gradient_sums(
        *(own[0], other[0], own[1], other[1], ends, sides[0][2], sides[1][2], for_queries),
        *(
            kernel.inner,
            kernel.outer,
            plain(np.concatenate(features)),
            np.repeat(kinds, counts),
            out,
        ),
    )
    stops = [*accumulate(counts)]
    return [out[stop - count : stop, :, :size] for count, stop in zip(counts, stops, strict=True)]


def _in_whole_vectors(array: Array) -> Array:
    """Pad the last axis by repeating the last."""
    count = array.shape[-1]
    padded = count + -count % (VECTOR_BYTES // array.itemsize)
    return array.take(np.arange(padded), axis=-1, mode="clip") if padded > count else plain(array)


ENGINE = Engine("numba", kth_distances, weighted_sums, gradient_sums, group=8, exact_ties=True)
