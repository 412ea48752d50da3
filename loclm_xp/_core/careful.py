"""The careful way: plain differences about the heaviest row, QR, and the rule for widening."""

from .._backend import Array, contract, device_of, gather, kth_smallest, namespace, split_at
from .._rounding import same_but_for_rounding
from .cells import Cells
from .dependence import rank_tolerance
from .kernels import inverse_square
from .model import Estimates, Model, Planes, Request, Solved
from .radius import radii
from .solve import broken_dependencies, orthogonalise, solve, target_size


def careful_fits(
    model: Model, request: Request, cells: Cells, radius: Array | None
) -> tuple[Solved, Array]:
    """Return the fits of cells of one query each, and the radius (C,) to try next.

    `radius` (C,) replaces the rule's. A fit is accepted if its query is estimable, or if the
    radius can grow no more.
    """
    xp, (rule,), rows = model.xp, request.rules, cells.layout.candidates(cells.leaves)
    queries = _snap(gather(request.queries, cells.queries), rows.x)  # (d, C, 1)
    differences = model.locate(rows.x - queries)
    squared = contract(differences, differences)  # (C, N)
    real = xp.ones_like(squared, dtype=xp.bool) if rows.padding is None else ~rows.padding
    reachable = xp.where(real, squared, xp.inf)
    if radius is None:
        radius = radii(
            [rule],
            model.kernel,
            lambda ranks: xp.sqrt(kth_smallest(xp.asarray(reachable, copy=True), ranks)),
            squared[:, 0],
        )[0][0, :]
    least = xp.min(reachable, axis=1, keepdims=True)
    kernel = model.kernel.weights(squared, inverse_square(radius)[:, None], least)
    weights = kernel * rows.prior
    if request.left_out is not None:
        own = cells.layout.row_numbers(cells.leaves) == gather(request.left_out, cells.queries)
        weights = xp.where(own, 0.0, weights)

    x, y, kernel, weights = _weighted_rows(weights, rows.x, rows.y, kernel)
    heaviest = xp.argmax(weights, axis=1, keepdims=True)[None, ...]
    origin = xp.take_along_axis(x, xp.broadcast_to(heaviest, queries.shape), axis=2)
    root, tolerance = xp.sqrt(weights), rank_tolerance(weights)
    factors = orthogonalise(model.terms.at(x - origin) * root, y * root, tolerance)
    triangle, norms = factors.triangle, factors.norms
    targets = request.targets(model.terms, queries[..., 0], (queries - origin)[..., 0])
    solution = solve(triangle, targets)

    typical = xp.where(norms[0, :] > 0, xp.abs(targets[0, ...]) / norms[0, :], 0.0)
    slack = tolerance * (typical + target_size(targets, norms) / 1000)
    undetermined = xp.any(broken_dependencies(triangle, solution, norms, slack), axis=0)
    accepted = ~undetermined[0, :] | ~xp.isfinite(radius)
    undetermined[0, :] = norms[0, :] == 0
    values = xp.where(undetermined[:, None, :], xp.nan, solution.values)
    variance = None
    if request.variance:
        variance = xp.sum(factors.smoother(solution) ** 2 * kernel[..., None], axis=1).T
    estimates = Estimates(values, solution.leverage[0, :], variance)
    planes = Planes(
        queries, origin, radius[:, None], solution.coefficients, solution.duals[:, 0, :]
    )
    solved = Solved(accepted, estimates, planes if request.planes else None)
    return solved, _widen(model, radius, squared, real)


def _weighted_rows(weights: Array, *arrays: Array) -> list[Array]:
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


def _snap(queries: Array, x: Array) -> Array:
    """Move each coordinate of a query onto a row's that differs from it only by rounding."""
    xp = namespace(queries)
    match = xp.max(xp.where(same_but_for_rounding(x, queries), x, -xp.inf), axis=2, keepdims=True)
    return xp.where(xp.isinf(match), queries, match)


def _widen(model: Model, radius: Array, squared: Array, real: Array) -> Array:
    """Return twice the radius, or infinity once that passes twice the largest distance."""
    xp = model.xp
    complete = xp.count_nonzero(real, axis=1) == model.rows
    farthest = xp.sqrt(xp.max(xp.where(real, squared, 0.0), axis=1))
    closest = xp.sqrt(xp.min(xp.where(real & (squared > 0), squared, xp.inf), axis=1))
    # From a radius of 0, the next distance is known only with every row in view.
    radius = xp.where((radius == 0) & complete, closest, radius)
    return xp.where(complete & (radius > farthest), xp.inf, 2 * radius)
