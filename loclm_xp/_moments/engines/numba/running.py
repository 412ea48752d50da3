"""The engine for one distance column: constant time per query, from running sums.

On either side of a query, a compact kernel is a polynomial in x. So a weighted sum is a
combination of the moments, the sums of feature * x^k over that side, and these change by only a
few rows from one sorted query to the next. Each moment has a shadow of absolute values, which
bounds what cancellation has cost; when that grows, the moments start again about a new origin.
"""

import numpy as np

from ...._backend import Array
from ..base import Engine, Features, Sums, Weighting
from . import pairs
from .compiling import aligned, compiled, inline, plain, ranks_by_cell, unmanaged
from .polynomials import Powers, degree_of, kernel_polynomial
from .simd import absolute, first_lane, lanes, load, store, zeros

_CANCELLATION = 400.0  # allowed ratio of shadow to sum, for each power of the kernel
_SHORT = 192  # rows that are sooner visited one by one
_RUN = 64  # rows added up apart before they join a moment, so that rounding does not pile up
_BATCH = 256  # queries whose results are held in lanes at once


def kth_distances(queries: Array, rows: Array, ranks: np.ndarray) -> Array:
    found = np.empty((len(ranks), *queries.shape[1:]), queries.dtype)
    _slide(plain(queries[0]), plain(rows[0]), ranks_by_cell(ranks, rows.shape[1]), found)
    return found


def weighted_sums(queries: Array, rows: Array, weighting: Weighting, features: Features) -> Sums:
    if rows.shape[2] <= _SHORT:
        return pairs.weighted_sums(queries, rows, weighting, features)
    kernel, radius, _, power = weighting
    values, abs_sums = np.empty((2, features.left.size, *radius.shape), np.float64)
    arrays = (queries[0], rows[0], radius, features.terms, features.prior)
    powers = (0,) * kernel.inner, (0,) * kernel.outer, (0,) * power
    _sweep(
        *(plain(array.astype(np.float64, copy=False)) for array in arrays),
        *(features.left, features.right, powers, kernel.edge**0.5, values, abs_sums),
    )
    return Sums(values, abs_sums)


@compiled
def _slide(queries: Array, rows: Array, ranks: Array, found: Array) -> None:
    """The rank + 1 nearest rows are a run of the sorted rows, which moves up with the query."""
    for r in range(len(ranks)):
        for cell, rank in enumerate(ranks[r]):
            x, after, start = rows[cell], rows[cell, rank + 1 :], np.uintp(0)
            for query in range(queries.shape[1]):
                q = queries[cell, query]
                while start + np.uintp(4) <= after.size:  # four at once, with no branch on each
                    steps = np.uintp(0)
                    for j in range(np.uintp(4)):
                        steps += np.uintp(after[start + j] - q <= q - x[start + j])
                    start += steps
                    if steps < 4:
                        break
                while start < after.size and after[start] - q <= q - x[start]:
                    start += np.uintp(1)
                found[r, cell, query] = max(q - x[start], x[start + np.uintp(rank)] - q)


@compiled
def _sweep(
    queries: Array,  # (C, Q)
    rows: Array,  # (C, N)
    radius: Array,  # (S, C, Q)
    terms: Array,
    prior: Array,
    left: Array,
    right: Array,
    powers: Powers,
    edge: float,
    values: Array,
    abs_sums: Array,
) -> None:
    width, count = lanes(rows), queries.shape[1]
    features = aligned((1, rows.shape[1], width), rows.dtype)
    moments = aligned(
        (4, degree_of(powers) + 1, width), rows.dtype
    )  # each side's, then its shadows
    scratch = aligned((1, _RUN, width), rows.dtype)
    results = aligned((2, _BATCH, width), rows.dtype)
    windows, frames = np.empty((2, 2), np.intp), np.empty((2, 3))
    for cell in range(queries.shape[0]):
        for first in range(0, max(left.size - 1, 1), width - 1):
            used = min(width, left.size - first)
            _fill_lanes(terms, prior, cell, left, right, first, used, features)
            for which in range(radius.shape[0]):
                windows[:] = 0
                for start in range(0, count, _BATCH):
                    stop = min(start + _BATCH, count)
                    results[:, : stop - start] = 0
                    for side in range(2):
                        _sweep_side(
                            queries[cell, start:stop], radius[which, cell, start:stop], rows[cell],
                            2.0 * side - 1, powers, edge, features,
                            moments[2 * side : 2 * side + 2], windows[side], frames[side],
                            scratch, results,
                        )  # fmt: skip
                    for lane in range(1 if first else 0, used):
                        for i in range(np.uintp(stop - start)):
                            at = np.uintp(start + i)
                            values[first + lane, which, cell, at] = results[0, i, lane]
                            abs_sums[first + lane, which, cell, at] = results[1, i, lane]


@unmanaged
def _fill_lanes(
    terms: Array,
    prior: Array,
    cell: int,
    left: Array,
    right: Array,
    first: int,
    used: int,
    features: Array,
) -> None:
    """Put some features in each row's lanes. Lane 0, which judges cancellation, is the prior."""
    for start in range(0, terms.shape[2], _BATCH):
        stop = np.uintp(min(start + _BATCH, terms.shape[2]))
        for row in range(np.uintp(start), stop):
            store(features, (0, row, 0), zeros(features))
        for lane in range(used):
            feature = first + lane if lane else 0
            i, j = left[feature], right[feature]
            for row in range(np.uintp(start), stop):
                features[0, row, lane] = (
                    prior[cell, row] * terms[i, cell, row] * terms[j, cell, row]
                )


@unmanaged
def _sweep_side(
    queries: Array,
    radius: Array,
    x: Array,
    side: float,  # -1 or 1
    powers: Powers,
    edge: float,
    features: Array,
    moments: Array,
    window: Array,  # the run of rows that is in the moments
    frame: Array,  # their origin, their unit, and the cancellation that is allowed
    scratch: Array,
    results: Array,
) -> None:
    """Add one side's sums and shadows to the results of a batch of queries."""
    size, allowed = degree_of(powers) + 1, _CANCELLATION ** len(powers[2])
    start, stop, origin, unit, limit = window[0], window[1], frame[0], frame[1], frame[2]
    for query in range(queries.size):
        q, h = queries[query], radius[query]
        # Rows at the query itself are on its right, even at a radius of 0.
        new_start = _rows_below(x, start, q, min(side * h * edge, 0.0))
        new_stop = _rows_below(x, stop, q, max(h * edge, 1e-300) if side > 0 else 0.0)
        fresh = new_start >= stop or new_stop <= start or start == stop
        inverse = side / h if h > 0 else 0.0
        while new_start < new_stop:
            if fresh:
                # At a row, as a heavy tail's weight is; and well ahead, so that it lasts.
                origin, unit = x[(new_start + 3 * new_stop - 1) // 4], h if h > 0 else 1.0
                start = stop = new_start
                moments[:] = 0
            _move(moments, size, features, x, stop, new_stop, origin, 1 / unit, scratch)
            _move(moments, size, features, x, new_start, start, origin, 1 / unit, scratch)
            poly = kernel_polynomial(powers, (origin - q) * inverse, unit * inverse)
            total = shadow = zeros(x)
            for k in range(size):
                total += load(moments, (0, k, 0)) * poly[k]
                shadow += load(moments, (1, k, 0)) * abs(poly[k])
            weight, noise = first_lane(total), first_lane(shadow)
            if fresh:
                limit = max(allowed, 4 * noise / weight if weight > 0 else allowed)
            if fresh or noise <= limit * weight:
                store(results, (0, query, 0), load(results, (0, query, 0)) + total)
                store(results, (1, query, 0), load(results, (1, query, 0)) + shadow)
                break
            fresh = True
        start, stop = new_start, new_stop
    window[0], window[1], frame[0], frame[1], frame[2] = start, stop, origin, unit, limit


@inline
def _rows_below(x: Array, index: int, q: float, offset: float) -> int:
    """Return how many rows have x - q below `offset`, given that it is about `index`."""
    if index + 4 <= x.size:  # the usual short move, with no branch on each row
        at = np.uintp(index)
        for j in range(np.uintp(4)):
            index += x[at + j] - q < offset
    while index < x.size and x[np.uintp(index)] - q < offset:
        index += 1
    while index and x[np.uintp(index - 1)] - q >= offset:
        index -= 1
    return index


@inline
def _move(
    moments: Array,
    size: int,
    features: Array,
    x: Array,
    start: int,
    stop: int,
    origin: float,
    scale: float,
    scratch: Array,
) -> None:
    """Add the rows from start to stop to the moments, or remove them if stop comes first."""
    if abs(stop - start) > 6:
        _move_many(moments, features, x, start, stop, origin, scale, scratch)
    else:
        for row in range(start, stop):
            term, t = load(features, (0, row, 0)), (x[np.uintp(row)] - origin) * scale
            for k in range(size):
                store(moments, (0, k, 0), load(moments, (0, k, 0)) + term)
                store(moments, (1, k, 0), load(moments, (1, k, 0)) + absolute(term))
                term *= t
        for row in range(stop, start):
            term, t = load(features, (0, row, 0)), (x[np.uintp(row)] - origin) * scale
            for k in range(size):
                store(moments, (0, k, 0), load(moments, (0, k, 0)) - term)
                term *= t


@unmanaged
def _move_many(
    moments: Array,
    features: Array,
    x: Array,
    start: int,
    stop: int,
    origin: float,
    scale: float,
    scratch: Array,
) -> None:
    sign, first, last = (1.0, start, stop) if start < stop else (-1.0, stop, start)
    for run in range(first, last, _RUN):
        count = min(_RUN, last - run)
        for k in range(0, moments.shape[1], 2):  # two powers at a time
            even = odd = even_shadow = odd_shadow = zeros(x)
            for i in range(count):
                t = (x[np.uintp(run + i)] - origin) * scale
                term = load(scratch, (0, i, 0)) if k else load(features, (0, run + i, 0))
                even += term
                even_shadow += absolute(term)
                term *= t
                odd += term
                odd_shadow += absolute(term)
                store(scratch, (0, i, 0), term * t)
            _add(moments, k, even * sign, even_shadow * max(sign, 0.0))
            if k + 1 < moments.shape[1]:
                _add(moments, k + 1, odd * sign, odd_shadow * max(sign, 0.0))


@inline
def _add(moments: Array, k: int, total: Array, shadow: Array) -> None:
    store(moments, (0, k, 0), load(moments, (0, k, 0)) + total)
    store(moments, (1, k, 0), load(moments, (1, k, 0)) + shadow)


ENGINE = Engine("numba", kth_distances, weighted_sums, exact_ties=True, running=True)
