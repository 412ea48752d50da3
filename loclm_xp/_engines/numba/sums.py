"""Weighted sums of features, with a group of nearby queries in the lanes of a vector.

Rows are taken a tile at a time, so that their features stay in cache. A row with no weight in
any lane is skipped, and so is a feature that is zero over the tile, as most of a factor's are.
"""

import math

import numpy as np

from ..._backend import Array
from .compiling import compiled, inline
from .simd import any_less, at_most, keep_if_less, lanes, load, spread, sqrt, store, zeros

_TILE = 256  # rows
_PANEL = 6  # features summed at once, in registers
_CHUNK = 20 * _PANEL  # features of a tile that are held at once
_STRIDE = _TILE + 8  # rows of scratch arrays must not share cache sets
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@compiled
def weighted_sums(
    queries: Array,  # (d, C, Q), with Q a multiple of the lanes
    rows: Array,  # (d, C, N)
    limit: Array,  # (S, C, Q): a row has weight if its squared distance is below this
    scale: Array,  # (S, C, Q): 1 / radius^order, or -1 / (2 radius^2) for the Gaussian
    least: Array,  # (C, Q): the squared distance at which the Gaussian is 1
    order: int,
    power: int,
    terms: Array,  # (M, C, N)
    prior: Array,  # (C, N)
    left: Array,
    right: Array,
    sums: Array,  # (F, S, C, Q)
) -> None:
    features, rules, cells, count = sums.shape
    dtype, width = rows.dtype, lanes(rows)
    groups = count // width
    # Weights are kept for every group only if a later chunk of features will want them.
    kept = groups if features > _CHUNK else 1
    weights = aligned((kept * rules, _TILE + 1, width), dtype)
    picks = np.empty((kept * rules, _TILE + 1), np.uintp)
    counts = np.empty(kept * rules, np.intp)
    squared, near = aligned((1, _TILE + 4, width), dtype), np.empty(_TILE + 4, np.uintp)
    tile = np.zeros((_CHUNK, _STRIDE), dtype)
    totals = aligned((groups * rules, features + 1, width), dtype)
    present, active = np.empty(terms.shape[0], np.bool_), np.empty(features + _PANEL, np.uintp)
    for cell in range(cells):
        totals[:] = 0
        for start in range(0, rows.shape[2], _TILE):
            stop = min(start + _TILE, rows.shape[2])
            used = _active_features(terms, cell, start, stop, left, right, present, active)
            for first in range(0, used, _CHUNK):
                chunk = active[first : min(first + _CHUNK, used + -used % _PANEL)]
                _expand(terms, prior, cell, start, stop, left, right, chunk, tile)
                for group in range(groups):
                    at, slot = group * width, group % kept * rules
                    if first == 0:
                        found = _near_rows(
                            queries, rows, limit, cell, at, start, stop, squared, near
                        )
                        for rule in range(rules):
                            counts[slot + rule] = _weigh(
                                squared, near, found, limit, scale, least, rule, cell, at,
                                order, power, weights, picks, slot + rule,
                            )  # fmt: skip
                    for rule in range(rules):
                        if counts[slot + rule]:
                            _accumulate(
                                weights, picks, counts[slot + rule], slot + rule,
                                tile, chunk, totals, group * rules + rule,
                            )  # fmt: skip
        for feature in range(features):
            for rule in range(rules):
                for group in range(groups):
                    total = load(totals, (group * rules + rule, feature, 0))
                    store(sums, (feature, rule, cell, group * width), total)


@inline
def aligned(shape: tuple[int, int, int], dtype: Array) -> Array:
    """Return an empty array that starts on a cache line."""
    size = shape[0] * shape[1] * shape[2]
    memory = np.empty(size + 16, dtype)
    skip = -np.intp(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


@compiled
def _active_features(
    terms: Array,
    cell: int,
    start: int,
    stop: int,
    left: Array,
    right: Array,
    present: Array,
    active: Array,
) -> int:
    """List the features that are not all zero on a tile, padded with a spare slot."""
    for term in range(terms.shape[0]):
        present[term] = False
        for row in range(start, stop):
            if terms[term, cell, row] != 0:
                present[term] = True
                break
    used = 0
    for feature in range(left.size):
        active[used] = feature
        used += present[left[feature]] & present[right[feature]]
    active[used : used + _PANEL] = left.size
    return used


@compiled
def _expand(
    terms: Array,
    prior: Array,
    cell: int,
    start: int,
    stop: int,
    left: Array,
    right: Array,
    chunk: Array,
    tile: Array,
) -> None:
    for slot in range(chunk.size):
        feature = chunk[slot]
        if feature < left.size:
            i, j = left[feature], right[feature]
            for row in range(np.uintp(stop - start)):
                at = np.uintp(start + row)
                tile[slot, row] = prior[cell, at] * terms[i, cell, at] * terms[j, cell, at]


@compiled
def _near_rows(
    queries: Array,
    rows: Array,
    limit: Array,
    cell: int,
    at: int,
    start: int,
    stop: int,
    squared: Array,
    near: Array,
) -> int:
    """List the rows of a tile that have weight in some lane, with their squared distances."""
    widest = load(limit, (0, cell, at))
    for rule in range(1, limit.shape[0]):
        widest = 0 - at_most(0 - widest, 0 - load(limit, (rule, cell, at)))
    found, whole = np.uintp(0), stop - (stop - start) % 4
    for row in range(start, whole, 4):
        a = b = c = d = zeros(rows)
        for column in range(rows.shape[0]):
            q = load(queries, (column, cell, at))
            step = q - spread(rows, (column, cell, row))
            a += step * step
            step = q - spread(rows, (column, cell, row + 1))
            b += step * step
            step = q - spread(rows, (column, cell, row + 2))
            c += step * step
            step = q - spread(rows, (column, cell, row + 3))
            d += step * step
        found = _append(squared, near, found, a, row - start, widest)
        found = _append(squared, near, found, b, row - start + 1, widest)
        found = _append(squared, near, found, c, row - start + 2, widest)
        found = _append(squared, near, found, d, row - start + 3, widest)
    for row in range(whole, stop):
        a = zeros(rows)
        for column in range(rows.shape[0]):
            step = load(queries, (column, cell, at)) - spread(rows, (column, cell, row))
            a += step * step
        found = _append(squared, near, found, a, row - start, widest)
    return np.intp(found)


@inline
def _append(squared: Array, near: Array, found: int, value: Array, row: int, limit: Array) -> int:
    # Writing always and advancing sometimes has no branch to mispredict.
    store(squared, (0, found, 0), value)
    near[found] = row
    return found + np.uintp(any_less(value, limit))


@compiled
def _weigh(
    squared: Array,
    near: Array,
    found: int,
    limits: Array,
    scales: Array,
    least: Array,
    rule: int,
    cell: int,
    at: int,
    order: int,
    power: int,
    weights: Array,
    picks: Array,
    slot: int,
) -> int:
    """List the near rows that have weight under one rule, with their weights."""
    limit, scale = load(limits, (rule, cell, at)), load(scales, (rule, cell, at))
    shift, count = load(least, (cell, at)), np.uintp(0)
    for i in range(found):
        distance = load(squared, (0, i, 0))
        if order == 3:
            if rule == 0:  # the other rules share this square root
                store(squared, (0, i, 0), distance)
            weight = 1 - distance * sqrt(distance) * scale
            weight = weight * weight * weight
        elif order == 2:
            weight = 1 - distance * scale
            weight *= weight
        else:
            weight = _exp(at_most((distance - shift) * scale, 0))
        if power == 2:
            weight *= weight
        store(weights, (slot, count, 0), keep_if_less(weight, distance, limit))
        picks[slot, count] = near[i]
        count += np.uintp(any_less(distance, limit))
    return np.intp(count)


@inline
def _exp(x: Array) -> Array:
    """Return exp(x) for x from -28 to 0, as the 64th power of a Taylor series."""
    x *= 1 / 64
    result = x * _TAYLOR[0] + _TAYLOR[1]
    for k in range(2, len(_TAYLOR)):
        result = result * x + _TAYLOR[k]
    for _ in range(6):
        result *= result
    return result


@compiled
def _accumulate(
    weights: Array,
    picks: Array,
    count: int,
    slot: int,
    tile: Array,
    chunk: Array,
    totals: Array,
    owner: int,
) -> None:
    for f in range(0, chunk.size, _PANEL):
        s0 = s1 = s2 = s3 = s4 = s5 = zeros(tile)
        for i in range(count):
            weight, row = load(weights, (slot, i, 0)), picks[slot, i]
            s0 += weight * spread(tile, (f, row))
            s1 += weight * spread(tile, (f + 1, row))
            s2 += weight * spread(tile, (f + 2, row))
            s3 += weight * spread(tile, (f + 3, row))
            s4 += weight * spread(tile, (f + 4, row))
            s5 += weight * spread(tile, (f + 5, row))
        _add(totals, owner, chunk[f], s0)
        _add(totals, owner, chunk[f + 1], s1)
        _add(totals, owner, chunk[f + 2], s2)
        _add(totals, owner, chunk[f + 3], s3)
        _add(totals, owner, chunk[f + 4], s4)
        _add(totals, owner, chunk[f + 5], s5)


@inline
def _add(totals: Array, owner: int, feature: int, value: Array) -> None:
    store(totals, (owner, feature, 0), load(totals, (owner, feature, 0)) + value)
