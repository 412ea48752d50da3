"""Gradients that come through the kernel weights: by each distance, and by the radius."""

from ..._backend import (
    Array,
    add_at,
    contract,
    flat,
    namespace,
)
from ..._moments.engines.base import (
    HIT,
    PULL,
    Engine,
    Pairs,
    Wanted,
)


def over_pairs(
    engine: Engine, pairs: Pairs, padding: Array | None, shares: list[Array], wanted: Wanted
) -> tuple[Array, Array, list[Array]]:
    """Return the gradients by the coordinates of the queries and of the rows, and wanted sums."""
    xp, count, (cells, size) = namespace(pairs.prior), pairs.anchors.shape[0], pairs.prior.shape
    rows = pairs.rows if padding is None else xp.where(padding, 0.0, pairs.rows)
    queries, rows = (xp.concat([a, xp.ones_like(a[:1, ...])]) for a in (pairs.queries, rows))
    positions = xp.reshape(
        xp.arange(cells * size, dtype=rows.dtype, device=rows.device), (1, cells, size)
    )
    with_squares = xp.concat([rows, contract(rows[:-1, ...], rows[:-1, ...])[None, ...]])
    for_queries = [
        (PULL, with_squares),
        *((HIT + k, xp.concat([rows, positions])) for k in range(count)),
    ]
    pulled, *found = engine.gradient_sums(pairs, for_queries, [(PULL, queries), *wanted])
    hits, (row_pulled, *found) = found[:count], found[count:]

    # A row that sets a radius also acts through it. Rows that tie for that share it equally.
    pulls, pulled, ties = _pulls(pairs, pulled, shares), pulled[:-1, ...], []
    for k, (hit, pull) in enumerate(zip(hits, pulls, strict=True)):
        tied = hit[-2, ...]
        pull = xp.where(tied * pairs.anchors[k, ...] > 0, pull / tied, 0.0)
        pulled = pulled + pull * hit[:-1, ...]
        ties += [(HIT + k, queries * xp.where(tied > 1, pull, 0.0))] if xp.any(tied > 1) else []
        only = xp.astype(xp.where(tied == 1, hit[-1, ...], 0.0), xp.int64)
        merged = flat(row_pulled)
        add_at(merged, only, queries * xp.where(tied == 1, pull, 0.0))
        row_pulled = xp.reshape(merged, rows.shape)
    for more in engine.gradient_sums(pairs, [], ties) if ties else ():
        row_pulled += more
    by_queries, by_rows = (
        2 * (a[:-1, ...] * p[-1, ...] - p[:-1, ...])
        for a, p in ((queries, pulled), (rows, row_pulled))
    )
    return by_queries, by_rows, found


def _pulls(pairs: Pairs, pulled: Array, shares: list[Array]) -> list[Array]:
    """Return the gradient by each anchor, given the sums of PULL times x, 1 and |x|^2."""
    xp, coords, total = namespace(pulled), pairs.queries, pulled[-2, ...]
    # A weight depends on its squared distance over the squared radius.
    moment = pulled[-1, ...] - 2 * contract(coords, pulled[:-2, ...])
    moment += total * (contract(coords, coords) - pairs.weighting.nearest**2)
    distances = xp.sqrt(pairs.anchors)
    radius = sum(share * distances[k, ...] for k, share in enumerate(shares))
    pulls = [-moment * share / (radius * distances[k, ...]) for k, share in enumerate(shares)]
    return pulls + [-total] * (distances.shape[0] - len(shares))  # a Gaussian's nearest row
