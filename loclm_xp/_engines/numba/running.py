"""The engine for one distance column: constant time per query, from running sums.

On either side of a query, a compact kernel is a polynomial in x. So a weighted sum is a
combination of the sums of feature * x^k over that side, and these change by only a few rows from
one sorted query to the next. Each sum has a shadow of absolute values, which bounds what
cancellation has cost; when that grows, the sums start again about a new origin.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..._backend import Array
from ..base import Engine, Features, Sums, Weighting
from .compiling import aligned, compiled, inline
from .pairs import plain
from .simd import absolute, lanes, load, store, zeros

_CANCELLATION = 200.0  # allowed ratio of shadow to sum, for each power of the kernel
_RUN = 64  # rows added up apart before they join a sum, so that rounding does not pile up


def kth_distances(queries: Array, rows: Array, ranks: Sequence[int]) -> Array:
    found = np.empty((len(ranks), *queries.shape[1:]), queries.dtype)
    _slide(plain(queries[0]), plain(rows[0]), np.array(ranks), found)
    return found


def weighted_sums(queries: Array, rows: Array, weighting: Weighting, features: Features) -> Sums:
    kernel, radius, _, power = weighting
    values, bulk = np.zeros((2, features.left.size, *radius.shape), np.float64)
    arrays = (queries[0], rows[0], radius, features.terms, features.prior)
    _sweeper(kernel.order, power)(
        *(plain(array.astype(np.float64, copy=False)) for array in arrays),
        *(features.left, features.right, kernel.edge**0.5, values, bulk),
    )
    return Sums(values, bulk)


@compiled
def _slide(queries: Array, rows: Array, ranks: Array, found: Array) -> None:
    """The rank + 1 nearest rows are a run of the sorted rows, which moves with the query."""
    for r, rank in enumerate(ranks):
        for cell in range(queries.shape[0]):
            x, start = rows[cell], 0
            for query in range(queries.shape[1]):
                q = queries[cell, query]
                while start + rank + 1 < x.size and x[start + rank + 1] - q <= q - x[start]:
                    start += 1
                while start and q - x[start - 1] < x[start + rank] - q:
                    start -= 1
                found[r, cell, query] = max(q - x[start], x[start + rank] - q)


@inline
def _advance(x: Array, index: int, q: float, offset: float, inclusive: bool) -> int:
    """Return how many rows have x - q below `offset`, given that it is about `index`."""
    while index < x.size and (x[index] - q <= offset if inclusive else x[index] - q < offset):
        index += 1
    while index and not (x[index - 1] - q <= offset if inclusive else x[index - 1] - q < offset):
        index -= 1
    return index


@cache
def _sweeper(order: int, power: int) -> Any:
    """Compile the sweep for weights (1 - u^order)^(order * power), so that its loops unroll."""
    repeats = order * power
    size, allowed = order * repeats + 1, _CANCELLATION**power

    def sweep(
        queries: Array,  # (C, Q)
        rows: Array,  # (C, N)
        radius: Array,  # (S, C, Q)
        terms: Array,
        prior: Array,
        left: Array,
        right: Array,
        edge: float,
        values: Array,
        bulk: Array,
    ) -> None:
        width = lanes(rows)
        features = aligned((1, rows.shape[1], width), rows.dtype)
        moments = aligned((2, size, width), rows.dtype)  # the sums, and their shadows
        scratch = aligned((1, _RUN + 2, width), rows.dtype)
        base, poly = np.empty(order + 1), np.empty(size)
        features[:] = 0
        for cell in range(queries.shape[0]):
            x = rows[cell]
            # Lane 0 is always the prior, by which cancellation is judged.
            for first in range(0, max(left.size - 1, 1), width - 1):
                used = min(width, left.size - first)
                for lane in range(used):
                    f = first + lane if lane else 0
                    a, b = terms[left[f], cell], terms[right[f], cell]
                    for row in range(x.size):
                        features[0, row, lane] = prior[cell, row] * a[row] * b[row]
                for rule in range(radius.shape[0]):
                    for side in (-1, 1):
                        start = stop = 0
                        origin, unit, limit = 0.0, 1.0, -1.0
                        for query in range(queries.shape[1]):
                            q, h = queries[cell, query], radius[rule, cell, query]
                            reach = h * edge
                            new_start = _advance(x, start, q, min(side * reach, 0.0), False)
                            new_stop = _advance(x, stop, q, max(side * reach, 0.0), side > 0)
                            fresh = limit < 0 or new_start >= stop or new_stop <= start
                            if new_start == new_stop:
                                start, stop, limit = new_start, new_stop, -1.0
                                continue
                            while True:
                                if fresh:
                                    # The weight of a heavy tail's side lies at its median row.
                                    origin = x[(new_start + new_stop) // 2]
                                    unit = 1 / h if h > 0 else 1.0
                                    start = stop = new_start
                                    moments[:] = 0
                                _move(
                                    moments,
                                    size,
                                    features,
                                    x,
                                    stop,
                                    new_stop,
                                    origin,
                                    unit,
                                    scratch,
                                )
                                _move(
                                    moments,
                                    size,
                                    features,
                                    x,
                                    new_start,
                                    start,
                                    origin,
                                    unit,
                                    scratch,
                                )
                                start, stop = new_start, new_stop
                                inverse = side / h if h > 0 else 0.0
                                _expand(
                                    base,
                                    poly,
                                    order,
                                    repeats,
                                    (origin - q) * inverse,
                                    inverse / unit,
                                )
                                total = shadow = zeros(rows)
                                for k in range(size):
                                    total += load(moments, (0, k, 0)) * poly[k]
                                    shadow += load(moments, (1, k, 0)) * abs(poly[k])
                                store(scratch, (0, 0, 0), total)
                                store(scratch, (0, 1, 0), shadow)
                                weight, noise = scratch[0, 0, 0], scratch[0, 1, 0]
                                if fresh:
                                    limit = max(
                                        allowed, 4 * noise / weight if weight > 0 else allowed
                                    )
                                if fresh or noise <= limit * weight:
                                    break
                                fresh = True
                            for lane in range(1 if first else 0, used):
                                values[first + lane, rule, cell, query] += scratch[0, 0, lane]
                                bulk[first + lane, rule, cell, query] += scratch[0, 1, lane]

    return compiled(sweep)


@inline
def _move(
    moments: Array,
    size: int,
    features: Array,
    x: Array,
    start: int,
    stop: int,
    origin: float,
    unit: float,
    scratch: Array,
) -> None:
    """Add the rows from start to stop to the moments, or remove them if stop comes first."""
    if stop - start > 4 or start - stop > 4:
        _move_many(moments, features, x, start, stop, origin, unit, scratch)
    else:
        for row in range(start, stop):
            term, t = load(features, (0, row, 0)), (x[np.uintp(row)] - origin) * unit
            for k in range(size):
                store(moments, (0, k, 0), load(moments, (0, k, 0)) + term)
                store(moments, (1, k, 0), load(moments, (1, k, 0)) + absolute(term))
                term *= t
        for row in range(stop, start):
            term, t = load(features, (0, row, 0)), (x[np.uintp(row)] - origin) * unit
            for k in range(size):
                store(moments, (0, k, 0), load(moments, (0, k, 0)) - term)
                term *= t


@compiled
def _move_many(
    moments: Array,
    features: Array,
    x: Array,
    start: int,
    stop: int,
    origin: float,
    unit: float,
    scratch: Array,
) -> None:
    sign, first, last = (1.0, start, stop) if start < stop else (-1.0, stop, start)
    for run in range(first, last, _RUN):
        count = min(_RUN, last - run)
        for i in range(count):
            store(scratch, (0, i, 0), load(features, (0, run + i, 0)))
        for k in range(moments.shape[1]):
            total = shadow = zeros(x)
            for i in range(count):
                term = load(scratch, (0, i, 0))
                total += term
                shadow += absolute(term)
                store(scratch, (0, i, 0), term * ((x[np.uintp(run + i)] - origin) * unit))
            store(moments, (0, k, 0), load(moments, (0, k, 0)) + total * sign)
            store(moments, (1, k, 0), load(moments, (1, k, 0)) + shadow * max(sign, 0.0))


@inline
def _expand(base: Array, poly: Array, order: int, repeats: int, u0: float, slope: float) -> None:
    """Write to `poly` the coefficients in t of (1 - (u0 + slope t)^order)^repeats."""
    if order == 2:
        base[0], base[1], base[2] = 1 - u0 * u0, -2 * u0 * slope, -slope * slope
    else:
        base[0], base[1] = 1 - u0 * u0 * u0, -3 * u0 * u0 * slope
        base[2], base[3] = -3 * u0 * slope * slope, -slope * slope * slope
    poly[0] = 1.0
    for done in range(repeats):
        for k in range((done + 1) * order, -1, -1):
            total = 0.0
            for j in range(max(0, k - done * order), min(k, order) + 1):
                total += base[j] * poly[k - j]
            poly[k] = total


ENGINE = Engine(
    "numba", kth_distances, weighted_sums, cell=1 << 18, plain_differences=True, running=True
)
