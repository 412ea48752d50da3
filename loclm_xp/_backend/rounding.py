"""Values that differ only by rounding count as equal: 0.1 + 0.2 ties with 0.3."""

import numpy as np

from .arrays import Array, beside, indices, namespace, to_numpy
from .primitives import gather, put

_ULPS = 4


def same_but_for_rounding(a: Array, b: Array) -> Array:
    xp = namespace(b)
    size = xp.abs(b)
    return xp.abs(a - b) <= _ULPS * (xp.nextafter(size, xp.full_like(size, xp.inf)) - size)


def merge_near_ties(values: Array, groups: np.ndarray | None = None) -> Array:
    """Return a column with each set of nearly equal values in a group replaced by its smallest.

    A long chain of tiny steps is real data at the limit of its precision, and is left alone.
    """
    xp = namespace(values)
    ordered = xp.sort(values, stable=False)
    steps, bound = ordered[1:] - ordered[:-1], _ULPS * float(xp.finfo(values.dtype).eps)
    suspects = xp.nonzero((steps > 0) & (steps <= bound * xp.abs(ordered[1:])))[0]
    if not suspects.shape[0]:
        return values
    near = xp.sort(xp.concat([gather(ordered, suspects), gather(ordered, suspects + 1)]))
    on_device = xp.nonzero(gather(near, xp.searchsorted(near[:-1], values * 1)) == values)[0]
    rows, near = to_numpy(on_device), to_numpy(gather(values, on_device))
    owners = np.zeros_like(rows) if groups is None else groups[rows]
    order = np.lexsort((near, owners))
    rows, near, owners = rows[order], near[order], owners[order]
    apart = ~same_but_for_rounding(near[:-1], near[1:]) | (owners[:-1] != owners[1:])
    chain = np.r_[0, apart.cumsum()]
    first, last = near[np.r_[True, apart]][chain], near[np.r_[apart, True]][chain]
    merged = np.where(last - first <= 2 * bound * abs(last), first, near)
    values = xp.asarray(values, copy=True)
    put(values, indices(rows, values), beside(merged, values))
    return values
