"""The method of docs/method.md, written plainly, for a block of queries that each have a cell.

It is the slow way, and the last word: the faster ones must agree with it, and leave to it every
query that they cannot be sure of.
"""

from .._backend import Array, contract, device_of, gather, kth_smallest, namespace, split_at
from .._backend.rounding import same_but_for_rounding
from .._geometry.bandwidth import per_cell, radii
from .._geometry.cells import Cells
from .._geometry.kernels import inverse_square
from .._geometry.space import of_problems
from . import qr
from .request import Estimates, Fits, LocalCoefficients, Request
from .stack import Stack


def plain_fits(
    stack: Stack, request: Request, cells: Cells, radius: Array | None
) -> tuple[Fits, Array]:
    """Return the fits, and the radius (C, 1) to try next. `radius` replaces the bandwidth's."""
    space, xp, rows = stack.space, stack.space.xp, stack.candidates(cells)
    queries = _snapped(gather(request.queries, cells.queries), rows.x)  # (d, C, 1)

    # Distances give the radius, and the two give the weights.
    differences = space.coords(rows.x - queries, cells.problems)
    squared = contract(differences, differences)  # (C, N)
    reachable = squared if rows.padding is None else xp.where(rows.padding, xp.inf, squared)
    if radius is None:
        radius = _radius(stack, request, cells, reachable)
    least = xp.min(reachable, axis=1, keepdims=True)
    kernel = space.kernel.weights(squared, inverse_square(radius), least)
    weights = kernel * rows.prior
    if request.left_out is not None:
        own = cells.row_numbers() == gather(request.left_out, cells.queries)
        weights = xp.where(own, 0.0, weights)
    x, y, kernel, weights = _rows_with_weight(weights, rows.x, rows.y, kernel)

    # Weighted least squares, on the polynomial's terms about the heaviest row.
    heaviest = xp.argmax(weights, axis=1, keepdims=True)[None, ...]
    origin = xp.take_along_axis(x, xp.broadcast_to(heaviest, queries.shape), axis=2)
    design = stack.terms.at(x - origin)  # (P, C, N)
    levers = request.from_intercept(queries, cells.problems)[..., 0]
    targets = request.targets(stack.terms, levers, (queries - origin)[..., 0])
    if stack.kept is not None:
        kept = of_problems(stack.kept, cells.problems)
        design, targets = design * kept[:, :, None], targets * kept[:, None, :]
    root = xp.sqrt(weights)
    factors = qr.factor(design * root, y * root)
    solution, estimable = factors.estimate(targets)

    # A fit stands if its query is estimable, or if the radius can grow no more.
    accepted = estimable[0, :] | ~xp.isfinite(radius[:, 0])
    estimable[0, :] = factors.norms[0, :] > 0
    values, variance = xp.where(estimable[:, None, :], solution.values, xp.nan), None
    if request.variance:
        variance = xp.sum(factors.smoother(solution) ** 2 * kernel[..., None], axis=1).T
    estimates = Estimates(values, solution.leverage[0, :], variance)
    whole = LocalCoefficients(solution.coefficients, solution.duals[:, 0, :])
    fits = Fits(accepted, estimates, whole, origin, radius)
    return fits, _widened(radius, reachable, rows.padding, space.sizes[cells.problems])


def _radius(stack: Stack, request: Request, cells: Cells, squared: Array) -> Array:
    xp, (bandwidth,) = namespace(squared), request.bandwidths

    def distances_at(ranks: Array) -> Array:
        return xp.sqrt(kth_smallest(xp.asarray(squared[:, None, :], copy=True), ranks))

    own = [bandwidth.of(cells.problems)]
    return radii(own, stack.space.kernel, distances_at, squared[:, :1])[0][0, ...]


def _widened(radius: Array, squared: Array, padding: Array | None, sizes: Array) -> Array:
    """Return twice the radius, or infinity once that passes twice the largest distance."""
    xp = namespace(radius)
    real = xp.ones_like(squared, dtype=xp.bool) if padding is None else ~padding
    seen = xp.astype(xp.count_nonzero(real, axis=1, keepdims=True), radius.dtype)
    complete = seen == per_cell(sizes, radius)
    farthest = xp.sqrt(xp.max(xp.where(real, squared, 0.0), axis=1, keepdims=True))
    closest = xp.sqrt(xp.min(xp.where(squared > 0, squared, xp.inf), axis=1, keepdims=True))
    # From a radius of 0, the next distance is known only with every row in view.
    radius = xp.where((radius == 0) & complete, closest, radius)
    return xp.where(complete & (radius > farthest), xp.inf, 2 * radius)


def _snapped(queries: Array, x: Array) -> Array:
    """Move each coordinate of a query onto a row's that differs from it only by rounding."""
    xp = namespace(queries)
    match = xp.max(xp.where(same_but_for_rounding(x, queries), x, -xp.inf), axis=2, keepdims=True)
    return xp.where(xp.isinf(match), queries, match)


def _rows_with_weight(weights: Array, *arrays: Array) -> list[Array]:
    """Return the arrays (..., C or 1, N), then the weights, cut down to the rows with weight."""
    xp, (cells, rows) = namespace(weights), weights.shape
    most = max(1, int(xp.max(xp.count_nonzero(weights, axis=1))))
    if 2 * most > rows:
        return [xp.broadcast_to(a, (*a.shape[:-2], cells, rows)) for a in (*arrays, weights)]
    picks = split_at(-weights, most)[:, :most]
    starts = xp.arange(cells, device=device_of(picks))[:, None] * rows
    return [
        gather(xp.reshape(a, (*a.shape[:-2], -1)), picks + starts[: a.shape[-2], :])
        for a in (*arrays, weights)
    ]
