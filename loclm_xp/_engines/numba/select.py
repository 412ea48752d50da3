"""The k-th smallest distance, by counting.

Each squared distance is kept as the bits of its float32 rounding. These keys are ordered as the
distances are, and quick to count. A few counts bracket a rank, starting from the answer for the
query before, and only the handful of rows inside the bracket are looked at in full precision.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..._backend import Array
from .compiling import compiled, inline
from .simd import in_range, lanes, load, spread, store, zeros

_BATCH = 4  # queries that share each load of the rows
_RUN = 32  # keys tested at once for lying in the bracket
_FEW = 12  # rows in a bracket that needs no narrowing
_INFINITY = 0x7F800000  # the key of an infinite distance


@compiled
def kth_squared(queries: Array, rows: Array, ranks: Array, found: Array) -> None:
    """Fill found (ranks, C, Q) from queries (d, C, Q) and rows (d, C, N), N >= one vector."""
    _, cells, count = queries.shape
    size = rows.shape[2]
    rounded = np.full((_BATCH, size + -size % _RUN), np.nan, np.float32)  # NaN's key is largest
    keys = rounded.view(np.int32)
    inside = np.empty(size, rows.dtype)
    guesses = np.full(ranks.size, -1, np.int64)
    slopes = np.full(ranks.size, 2.0**24 / size)  # keys per rank
    few = _FEW + size // 1024
    for cell in range(cells):
        for first in range(0, count, _BATCH):
            _round_distances(queries, rows, cell, first, rounded)
            for query in range(first, min(first + _BATCH, count)):
                own = keys[query - first]
                below = upto = 0
                for r in range(ranks.size):
                    rank = ranks[r]
                    if rank >= upto:
                        low, high, below, upto = _bracket(own, size, rank, few, guesses, slopes, r)
                        _collect(own, low, high, queries, rows, cell, query, inside)
                    found[r, cell, query] = _select(inside, upto - below, rank - below)


@compiled
def _round_distances(queries: Array, rows: Array, cell: int, first: int, rounded: Array) -> None:
    last, size, width = queries.shape[2] - 1, rows.shape[2], lanes(rows)
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    for start in range(0, size, width):
        at = min(start, size - width)  # the last vector overlaps the one before
        a = b = c = d = zeros(rows)
        for column in range(rows.shape[0]):
            x = load(rows, (column, cell, at))
            step = x - spread(queries, (column, cell, first))
            a += step * step
            step = x - spread(queries, (column, cell, second))
            b += step * step
            step = x - spread(queries, (column, cell, third))
            c += step * step
            step = x - spread(queries, (column, cell, fourth))
            d += step * step
        store(rounded, (0, at), a)
        store(rounded, (1, at), b)
        store(rounded, (2, at), c)
        store(rounded, (3, at), d)


@inline
def _count(keys: Array, limit: int) -> int:
    total, bound = np.int32(0), np.int32(limit)
    for i in range(keys.size):
        total = np.int32(total + np.int32(keys[i] <= bound))
    return int(total)


@inline
def _bracket(
    keys: Array, size: int, rank: int, few: int, guesses: Array, slopes: Array, r: int
) -> tuple[int, int, int, int]:
    """Return keys (low, high] around a rank, and how many keys are up to each."""
    low, high, below, upto = -1, _INFINITY, 0, size
    guess = guesses[r] if guesses[r] >= 0 else np.int64(keys[size // 2])
    slope, boost, stalls = slopes[r], 1.0, 0
    while upto - below > few and high - low > 1:
        guess = min(max(guess, low + 1), high - 1)
        count, before = _count(keys, guess), upto - below
        if count <= rank:
            low, below = guess, count
        else:
            high, upto = guess, count
        # Aim a little past the rank, to bring in the end of the bracket that is farther off.
        aim = rank + 1 + (few if upto - rank > rank - below else -few) / 3
        if low < 0 or high == _INFINITY:
            step = slope * boost * (aim - count)
            guess += np.int64(step + boost if count <= rank else step - boost)
            boost *= 3
            continue
        stalls = stalls + 1 if 2 * (upto - below) > before else 0
        if stalls >= 2 and upto - below < size // 16:
            break  # ties: no bracket is much narrower
        slope = (high - low) / (upto - below)
        share = min(max((aim - below) / (upto - below), 0.0), 1.0)
        guess = low + np.int64((high - low) * (0.5 if stalls >= 2 else share))
        if upto - below > few and boost > 0:
            slopes[r], boost = 0.75 * slopes[r] + 0.25 * min(slope, 4 * slopes[r] + 1), 0.0
    guesses[r] = high if low < 0 else low if high == _INFINITY else (low + high) // 2
    return low, high, below, upto


@inline
def _collect(
    keys: Array,
    low: int,
    high: int,
    queries: Array,
    rows: Array,
    cell: int,
    query: int,
    inside: Array,
) -> None:
    """Write to `inside` the exact squared distances of the rows with keys in (low, high]."""
    start, width, taken = np.int32(low + 1), np.uint32(high - low), 0
    for run in range(0, keys.size, _RUN):
        hits = in_range(keys, run, start, width)
        while hits:
            row = run + trailing_zeros(hits)
            hits &= hits - 1
            total = rows.dtype.type(0)
            for column in range(rows.shape[0]):
                step = rows[column, cell, row] - queries[column, cell, query]
                total += step * step
            inside[taken] = total
            taken += 1


@inline
def _select(values: Array, count: int, rank: int) -> float:
    """Return the value at a rank among values[:count], which may be reordered."""
    low, high = 0, count - 1
    while high - low > 32:  # Hoare's partition, which halves a run of ties too
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if j < rank < i:
            return pivot
        low, high = (low, j) if rank <= j else (i, high)
    # The answer is the largest value with at most `rank` below it. Counting has no branches.
    best = values.dtype.type(0)
    for i in range(low, high + 1):
        smaller = low
        for j in range(low, high + 1):
            smaller += values[np.uintp(j)] < values[np.uintp(i)]
        best = max(best, values[i] if smaller <= rank else best)
    return best
