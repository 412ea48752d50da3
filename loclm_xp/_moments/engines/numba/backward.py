"""The sums over pairs that gradients need, with queries or rows in the lanes of a vector.

The other side is taken a tile at a time. Those of it that are near no lane are skipped.
"""

import numpy as np

from ...._backend import Array
from ..base import ERROR, GAIN, HIT, PULL, WEIGHT
from .compiling import aligned, compiled, inline, unmanaged
from .simd import absolute, any_less, at_most, if_less, lanes, load, spread, sqrt, store, zeros
from .weights import exp

_TILE = 64
_SQUARED = WEIGHT  # the one takes the other's place


@compiled
def gradient_sums(
    coords: Array,  # (d, C, L), of the side in the lanes; L is a multiple of their number
    others: Array,  # (d, C, O)
    vectors: Array,  # (V, C, L): that side's planes or terms
    their_vectors: Array,  # (V, C, O)
    ends: Array,  # of the three runs of V
    per_query: Array,  # as in `Pairs.per_query`
    per_row: Array,
    lanes_are_queries: bool,
    inner: int,
    outer: int,
    features: Array,  # (F, C, O)
    kinds: Array,  # (F,): what each is weighted by, in runs
    sums: Array,  # (F, C, L)
) -> None:
    width, size = lanes(coords), others.shape[2]
    values = aligned((HIT + 3, _TILE + 4, width), coords.dtype)
    products, picks = aligned((3, _TILE + 4, width), coords.dtype), np.zeros(_TILE + 4, np.uintp)
    for cell in range(coords.shape[1]):
        for start in range(0, size, _TILE):
            for at in range(0, coords.shape[2], width):
                count = _near(
                    coords, others, cell, at, start, min(start + _TILE, size), per_query,
                    lanes_are_queries, values, picks,
                )  # fmt: skip
                if count:
                    _multiply(vectors, their_vectors, ends, cell, at, picks, count, products)
                    _weigh(
                        per_query, per_row, lanes_are_queries, inner, outer, cell, at, picks, count,
                        products, values,
                    )  # fmt: skip
                    _accumulate(values, picks, count, features, kinds, cell, at, sums)


@inline
def _of(array: Array, which: int, cell: int, at: int, other: int, in_lanes: bool) -> Array:
    return load(array, (which, cell, at)) if in_lanes else spread(array, (which, cell, other))


@unmanaged
def _near(
    coords: Array, others: Array, cell: int, at: int, start: int, stop: int, per_query: Array,
    lanes_are_queries: bool, values: Array, picks: Array,
) -> int:  # fmt: skip
    """List the others that matter to some lane, with their squared distances."""
    count = np.uintp(0)
    for other in range(np.uintp(start), np.uintp(stop)):
        squared = zeros(coords)
        for column in range(coords.shape[0]):
            step = load(coords, (column, cell, at)) - spread(others, (column, cell, other))
            squared += step * step
        store(values, (_SQUARED, count, 0), squared)
        picks[count] = other
        count += np.uintp(any_less(squared, _of(per_query, 0, cell, at, other, lanes_are_queries)))
    for spare in range(4):
        picks[count + np.uintp(spare)] = start
    return int(np.intp(count))


@unmanaged
def _multiply(
    vectors: Array, their_vectors: Array, ends: Array, cell: int, at: int, picks: Array, count: int,
    products: Array,
) -> None:  # fmt: skip
    for run in range(3):
        first, last = np.uintp(ends[run - 1] if run else 0), np.uintp(ends[run])
        for i in range(0, count, 4):
            a = b = c = d = zeros(vectors)
            p, q, r, s = picks[i], picks[i + 1], picks[i + 2], picks[i + 3]
            for k in range(first, last):
                own = load(vectors, (k, cell, at))
                a += own * spread(their_vectors, (k, cell, p))
                b += own * spread(their_vectors, (k, cell, q))
                c += own * spread(their_vectors, (k, cell, r))
                d += own * spread(their_vectors, (k, cell, s))
            store(products, (run, i, 0), a)
            store(products, (run, i + 1, 0), b)
            store(products, (run, i + 2, 0), c)
            store(products, (run, i + 3, 0), d)


@unmanaged
def _weigh(
    per_query: Array, per_row: Array, queries: bool, inner: int, outer: int, cell: int, at: int,
    picks: Array, count: int, products: Array, values: Array,
) -> None:  # fmt: skip
    anchors = (len(per_query) - 6) // 3
    for i in range(count):
        j, squared = picks[i], load(values, (_SQUARED, i, 0))
        u2 = (squared - _of(per_query, 2, cell, at, j, queries)) * _of(
            per_query, 3, cell, at, j, queries
        )
        if outer:
            u = sqrt(u2) if inner == 3 else zeros(values) + 1.0
            base = 1 - u2 * u
            lower = base * base if outer == 3 else base if outer == 2 else zeros(values) + 1.0
            weight, slope = lower * base, lower * u * (-inner * outer / 2)
        else:
            weight = exp(at_most(u2 * -0.5, 0))
            slope = weight * -0.5
        apart = absolute(
            _of(per_query, 5, cell, at, j, queries) - _of(per_row, 1, cell, at, j, not queries)
        )
        limit = if_less(0.5, apart, _of(per_query, 1, cell, at, j, queries), -1.0)
        weight, slope = if_less(squared, limit, weight, 0.0), if_less(squared, limit, slope, 0.0)
        gain, error = load(products, (0, i, 0)), load(products, (1, i, 0))
        slope *= _of(per_query, 4, cell, at, j, queries) * _of(per_row, 0, cell, at, j, not queries)
        pull = slope * (gain * error + load(products, (2, i, 0)))
        for k in range(anchors):
            miss = absolute(squared - _of(per_query, 6 + k, cell, at, j, queries))
            hit = if_less(miss, _of(per_query, 6 + anchors + k, cell, at, j, queries), 1.0, 0.0)
            store(values, (HIT + k, i, 0), hit)
            pull += hit * _of(per_query, 6 + 2 * anchors + k, cell, at, j, queries)
        store(values, (PULL, i, 0), pull)
        store(values, (GAIN, i, 0), weight * gain)
        store(values, (ERROR, i, 0), weight * error)
        store(values, (WEIGHT, i, 0), weight)


@unmanaged
def _accumulate(
    values: Array, picks: Array, count: int, features: Array, kinds: Array, cell: int, at: int,
    sums: Array,
) -> None:  # fmt: skip
    first = 0
    while first < kinds.size:
        kind, last = kinds[first], first
        while last + 1 < min(kinds.size, first + 5) and kinds[last + 1] == kind:
            last += 1
        f1, f2, f3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a, b, c = (
            load(sums, (first, cell, at)),
            load(sums, (f1, cell, at)),
            load(sums, (f2, cell, at)),
        )
        d, e = load(sums, (f3, cell, at)), load(sums, (last, cell, at))
        for i in range(count):
            value, j = load(values, (kind, i, 0)), picks[i]
            a += value * spread(features, (first, cell, j))
            b += value * spread(features, (f1, cell, j))
            c += value * spread(features, (f2, cell, j))
            d += value * spread(features, (f3, cell, j))
            e += value * spread(features, (last, cell, j))
        store(sums, (first, cell, at), a)
        store(sums, (f1, cell, at), b)
        store(sums, (f2, cell, at), c)
        store(sums, (f3, cell, at), d)
        store(sums, (last, cell, at), e)
        first = last + 1
