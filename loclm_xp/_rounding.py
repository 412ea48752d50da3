"""Values that differ only by rounding count as equal: 0.1 + 0.2 ties with 0.3."""

from ._backend import Array, device_of, gather, namespace, put

_ULPS = 4


def same_but_for_rounding(a: Array, b: Array) -> Array:
    xp = namespace(b)
    size = xp.abs(b)
    return xp.abs(a - b) <= _ULPS * (xp.nextafter(size, xp.full_like(size, xp.inf)) - size)


def merge_near_ties(values: Array) -> Array:
    """Return a column with each set of nearly equal values replaced by its smallest.

    A long chain of tiny steps is real data at the limit of its precision, and is left alone.
    """
    xp = namespace(values)
    ordered = xp.sort(values, stable=False)
    steps, bound = ordered[1:] - ordered[:-1], _ULPS * xp.finfo(values.dtype).eps
    suspects = xp.nonzero((steps > 0) & (steps <= bound * xp.abs(ordered[1:])))[0]
    if not suspects.shape[0]:
        return values
    near = xp.unique_values(xp.concat([gather(ordered, suspects), gather(ordered, suspects + 1)]))
    near = xp.sort(near)
    true = xp.ones(1, dtype=xp.bool, device=device_of(values))
    apart = ~same_but_for_rounding(near[:-1], near[1:])
    chain = xp.cumulative_sum(xp.astype(xp.concat([true, apart]), xp.int64)) - 1
    first = gather(near[xp.concat([true, apart])], chain)
    last = gather(near[xp.concat([apart, true])], chain)
    merged = xp.where(last - first <= 2 * bound * xp.abs(last), first, near)
    slot = xp.searchsorted(near[:-1], values)
    hit = xp.nonzero(gather(near, slot) == values)[0]
    values = xp.asarray(values, copy=True)
    put(values, hit, gather(merged, gather(slot, hit)))
    return values
