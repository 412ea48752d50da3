"""Gradients of predictions, from the blocks of fits that gave them.

With b the coefficients and a = (X'WX)^-1 q held fixed, the expression

    q . b + sum_i w_i (a . x_i) (y_i - b . x_i) - a' (any ridge penalty) b

equals the prediction and has the same first derivatives. So nothing is differentiated through
the solve, and rank loss, widening and the plain way need no gradient code of their own.
With a likelihood, the residual is y* minus the mean at b . x, and W has the curvature in it.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

from .._backend import (
    Array,
    add_at,
    contract,
    dot,
    full_precision,
    gather,
    indices,
    namespace,
    on_gpu,
    put,
)
from .._backend.threads import map_blocks
from .._geometry.bandwidth import per_cell
from .._geometry.rounds import by_turning, turned
from .._geometry.space import of_problems, push_away
from .._local.newton import Shrinkage
from .._local.ridge import Scatter, penalty_slopes, products, pull_back_products
from .._moments.engines import survives_its_engine
from .._moments.engines.base import ERROR, GAIN, HIT, PULL, WEIGHT, Pairs, Wanted, Weighting
from .driver import Trace
from .passes import Block
from .plan import Plan

_PAIRS = 1 << 22  # in a piece of work on the CPU


class Gradients(NamedTuple):
    """The derivatives of a loss by the arrays of a stack and by the queries."""

    x: Array
    y: Array
    prior: Array
    metric: Array
    queries: Array
    aims: Array | None = None


@survives_its_engine
def gradients(trace: Trace, engine: str, upstream: Array) -> Gradients:
    """Return the gradients, given those of the predictions (t, m)."""
    plan, space, xp = trace.plan.on(engine), trace.plan.space, trace.plan.space.xp
    arrays = (space.x, plan.stack.y, plan.stack.prior, space.metric, plan.request.queries)
    arrays += (plan.request.aims,) if plan.stack.loss else ()
    total = Gradients(*(xp.zeros(a.shape, dtype=a.dtype, device=a.device) for a in arrays))
    with full_precision(space.x):
        anchors = _anchors(trace)

        def work(piece: tuple[Block, slice]) -> tuple[Block, slice, Gradients]:
            with full_precision(space.x):
                return *piece, _block_gradients(plan, *piece, upstream, anchors)

        for (_, cells, *_), run, part in map_blocks(work, _pieces(trace), plan.threads()):
            rows = cells.row_numbers()
            for whole, own in zip(total[:3], part[:3], strict=True):
                own = own if cells.leaves is not None else xp.sum(own, axis=-2)
                add_at(xp.reshape(whole, (-1, space.problems * space.rows)), rows, own)
            add_at(total.metric, indices(cells.problems, rows), part.metric)
            add_at(total.queries, cells.queries[:, run], part.queries)
            if total.aims is not None:
                add_at(total.aims[None, :], cells.queries[:, run], part.aims)
    return total


def _pieces(trace: Trace) -> Iterator[tuple[Block, slice]]:
    """Yield the blocks that have accepted fits, the largest in runs of their queries."""
    for block in trace.blocks:
        (count, size), (_, rows), leaves = (
            block.cells.real.shape,
            block.cells.layout.shape,
            block.cells.leaves,
        )
        rows *= count * (1 if leaves is None else leaves.shape[1])
        step = size if on_gpu(block.cells.real) else max(256, _PAIRS // rows)
        step = -(-size // -(-size // step))
        if len(trace.blocks) == 1 or trace.plan.space.xp.any(block.fits.accepted):
            yield from ((block, slice(start, start + step)) for start in range(0, size, step))


def _anchors(trace: Trace) -> Array:
    """Return (any, m) the distances that set each query's radius, as last found."""
    queries, xp = trace.plan.request.queries, trace.plan.space.xp
    shape = (len(trace.plan.request.bandwidths[0].ranks), queries.shape[1])
    anchors = xp.zeros(shape, dtype=queries.dtype, device=queries.device)
    for _, cells, fits, *_ in trace.blocks if shape[0] else ():
        if fits.whole and fits.whole.anchors is not None:
            put(anchors, cells.queries, xp.astype(fits.whole.anchors, anchors.dtype))
    return anchors


class _Fitted(NamedTuple):
    """The fits of a run of each cell's queries. Those that do not count are all zero."""

    ids: Array  # (C, Q)
    counted: Array  # (C, Q)
    queries: Array  # (d, C, Q)
    origin: Array  # (d, C, 1)
    upstream: Array  # (t, C, Q)
    a: Array  # (P, C, Q)
    b: Array  # (P, t, C, Q)
    radius: Array
    nearest: Array
    scatter: Scatter | None  # with flat queries
    shrinkage: Shrinkage | None

    @classmethod
    def of(cls, plan: Plan, block: Block, run: slice, upstream: Array) -> Self:
        xp, cells, whole = plan.space.xp, block.cells, block.fits.whole
        assert whole is not None
        ids, shape = cells.queries[:, run], cells.real.shape
        counted = (xp.reshape(block.fits.accepted, shape) & cells.real)[:, run]

        def own(values: Array) -> Array:
            values = xp.reshape(values, (*values.shape[:-1], *shape))[..., run]
            return xp.where(counted, xp.astype(values, upstream.dtype, copy=False), 0.0)

        outer = xp.where(counted, gather(upstream, ids), 0.0)
        return cls(
            ids,
            counted,
            xp.where(counted, gather(plan.request.queries, ids), whole.origin),
            whole.origin,
            outer,
            own(whole.dual),
            own(whole.coefficients),
            own(_flat(block.fits.radius)),
            own(_flat(whole.nearest)),
            whole.scatter and Scatter(*(_flat(own(part)) for part in whole.scatter)),
            None if whole.shrinkage is None else Shrinkage(*own(whole.shrinkage)),
        )


def _planes(fit: _Fitted) -> tuple[Array, Array, Array | None]:
    """Return the planes whose products with a row are g, e and h, in its term w (g e + h).

    g is over its terms z, and e over those and y. With a link, e is then turned into a mean, and
    h is over z and z y.
    """
    xp = namespace(fit.a)
    if fit.shrinkage is None:
        return fit.a, xp.concat([-xp.sum(fit.b * fit.upstream, axis=1), fit.upstream]), None
    a, (kept, added, by_total, _) = fit.a * fit.upstream, fit.shrinkage
    linear = xp.concat([a * added, a * kept])
    linear[0, ...] += by_total * fit.upstream[0, ...]
    return -a, xp.concat([fit.b[:, 0, ...], xp.zeros_like(fit.upstream)]), linear


def _block_gradients(
    plan: Plan, block: Block, run: slice, upstream: Array, anchors: Array
) -> Gradients:
    stack, space, xp, cells = plan.stack, plan.space, plan.space.xp, block.cells
    fit, rows = _Fitted.of(plan, block, run, upstream), stack.candidates(cells)
    terms, count, weighted = stack.terms, len(stack.terms), xp.sum(fit.b * fit.upstream, axis=1)
    # With rounds, each cell has one query.
    offsets, query_offsets = (
        turned(points - fit.origin, fit.queries, terms.rounds) for points in (rows.x, fit.queries)
    )
    by_queries = terms.pull_back(weighted, query_offsets)

    (gain, error, linear), both = _planes(fit), terms.at(offsets, rows.y)
    z, y = both[:count, ...], both[count:, ...]
    others = [] if linear is None else [(linear, xp.concat([z, z * y]))]
    if fit.scatter is not None:
        unit = of_problems(stack.loss.unit, cells.problems)[:, None] if stack.loss else 1.0
        a, b = _flat(fit.a * (-stack.ridge / unit)), _flat(weighted)
        by_weight, by_offsets = penalty_slopes(terms, _flat(query_offsets), fit.scatter, a, b)
        by_weight = xp.where(fit.counted, xp.reshape(by_weight, (-1, *fit.ids.shape)), 0.0)
        others.append((by_weight, products(terms, z)))
        by_queries += xp.reshape(by_offsets, by_queries.shape) if terms.quadratic else 0.0
    planes, features = [gain, error], [z, both]
    for side, parts in zip((planes, features), zip(*others, strict=True), strict=False):
        side.append(xp.concat(parts) if parts[1:] else parts[0])

    center = (
        fit.queries if cells.real.shape[1] == 1 else fit.origin
    )  # a lone query's ties stay exact
    steps, row_steps = fit.queries - center, rows.x - center
    pairs = Pairs(
        space.coords(steps, cells.problems),
        push_away(space.coords(row_steps, cells.problems), rows.padding),
        Weighting(space.kernel, fit.radius[None, ...], fit.nearest, 1),
        planes,
        features,
        xp.broadcast_to(rows.prior, z.shape[1:]),
        xp.broadcast_to(cells.row_numbers(), z.shape[1:]),
        fit.ids * 0 - 1
        if plan.request.left_out is None
        else gather(plan.request.left_out, fit.ids),
        *_anchors_and_bands(plan, block, fit, anchors),
        stack.loss and stack.loss.link,
    )
    bandwidth = plan.request.bandwidths[0].of(cells.problems)
    shares = [per_cell(each, fit.radius) for each in bandwidth.rank_weights]
    wanted = [(ERROR, gain), (GAIN, error), *((WEIGHT, plane) for plane, _ in others)]
    by_coords, by_row_coords, found = _over_pairs(plan, pairs, rows.padding, shares, wanted)

    by_gain, by_terms, *by_others = found
    by_prior = contract(by_gain, z)
    by_terms[:count, ...] += by_gain
    for by_features, (_, own) in zip(by_others, others, strict=True):
        by_prior += contract(by_features, own)
    if linear is not None:
        by_z, by_zy = by_others[0][:count, ...], by_others[0][count:, ...]
        by_terms += xp.concat([by_z + by_zy * y, contract(by_zy, z)[None, ...]])
    if fit.scatter is not None:
        by_terms[1:count, ...] += pull_back_products(terms, z, by_others[-1])
    by_terms *= rows.prior
    by_x, metric = terms.pull_back(by_terms, offsets), of_problems(space.metric, cells.problems)
    if terms.rounds:
        sides = [xp.concat(each, axis=2) for each in ([by_x, by_queries], [offsets, query_offsets])]
        turning = by_turning(sides, fit.queries, terms.rounds)
        by_x, by_queries = (turned(a, fit.queries, terms.rounds, True) for a in (by_x, by_queries))
        by_queries += turning
    by_metric = []
    for j, column in enumerate(space.distance_on):
        by_x[column, ...] += by_row_coords[j, ...] * metric[j, :, None]
        by_queries[column, ...] += by_coords[j, ...] * metric[j, :, None]
        by_rows = dot(by_row_coords[j, ...], row_steps[column, ...])
        by_metric.append(by_rows + dot(by_coords[j, ...], steps[column, ...]))
    by_aims = fit.shrinkage and fit.shrinkage.by_mean * fit.upstream
    return Gradients(
        by_x, by_terms[count:, ...], by_prior, xp.stack(by_metric), by_queries, by_aims
    )


def _anchors_and_bands(
    plan: Plan, block: Block, fit: _Fitted, anchors: Array
) -> tuple[Array, Array]:
    """Return the squared distances at which a row acts on all weights, and their rounding error."""
    space, xp = plan.space, plan.space.xp
    distances = xp.where(fit.counted, gather(anchors, fit.ids), 0.0)
    if (fit.scatter or fit.shrinkage) and not space.kernel.compact:  # the weights' size matters
        distances = xp.concat([distances, fit.nearest[None, ...]])
    coords, squared = space.coords(fit.queries - fit.origin, block.cells.problems), distances**2
    eps = xp.finfo(squared.dtype).eps
    # The anchors of a widened query were measured from another origin.
    relative = max(256 * eps, 1e-9 * block.widened, 64 * xp.finfo(plan.dtype).eps)
    return squared, relative * squared + 256 * eps * contract(coords, coords)


def _over_pairs(
    plan: Plan, pairs: Pairs, padding: Array | None, shares: list[Array], wanted: Wanted
) -> tuple[Array, Array, list[Array]]:
    """Return the gradients by the coordinates of the queries and of the rows, and wanted sums."""
    xp, count, (cells, size) = plan.space.xp, pairs.anchors.shape[0], pairs.prior.shape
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
    pulled, *found = plan.engine.gradient_sums(pairs, for_queries, [(PULL, queries), *wanted])
    hits, (row_pulled, *found) = found[:count], found[count:]

    # A row that sets a radius also acts through it. Rows that tie for that share it equally.
    pulls, pulled, ties = _pulls(pairs, pulled, shares), pulled[:-1, ...], []
    for k, (hit, pull) in enumerate(zip(hits, pulls, strict=True)):
        tied = hit[-2, ...]
        pull = xp.where(tied * pairs.anchors[k, ...] > 0, pull / tied, 0.0)
        pulled = pulled + pull * hit[:-1, ...]
        ties += [(HIT + k, queries * xp.where(tied > 1, pull, 0.0))] if xp.any(tied > 1) else []
        only = xp.astype(xp.where(tied == 1, hit[-1, ...], 0.0), xp.int64)
        flat = _flat(row_pulled)
        add_at(flat, only, queries * xp.where(tied == 1, pull, 0.0))
        row_pulled = xp.reshape(flat, rows.shape)
    for more in plan.engine.gradient_sums(pairs, [], ties) if ties else ():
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


def _flat(array: Array) -> Array:
    return namespace(array).reshape(array, (*array.shape[:-2], -1))
