"""The fast way: normal equations from an engine's weighted sums, each checked for accuracy.

Sums about a shared origin cancel, and normal equations square the condition number. So each
query's rounding error is bounded from its own sums, and it is accepted only if that is small.
"""

import math
from typing import Any, NamedTuple

from .._backend import Array, block_elements, contract, gather, indices, namespace, on_gpu
from .._engines.base import Engine, Features, Sums, Weighting
from .cells import Cells
from .model import Estimates, Model, Planes, Request, Solved
from .radius import radii
from .rows import push_away
from .solve import broken_dependencies, eliminate, solve, target_size
from .terms import Products


class _Limits(NamedTuple):
    """What the fast way accepts, for sums of one precision."""

    eps: float
    error: float  # the bound on a result's rounding error, in units of sd(y)
    pivot: float  # a column is left out if its pivot is under this share of its sum of squares
    gap: float  # how closely a target must share the dependency of such a column


_FLOAT64 = _Limits(2.3e-16, 1e-9, 1e-11, 1e-13)
_FLOAT32 = _Limits(1.2e-7, 3e-4, 1e-5, 1e-5)


class _Run(NamedTuple):
    """All that is known about a flat run of queries once the engine is done."""

    queries: Array  # (d, q)
    offsets: Array  # (d, q) from the origin
    sums: Array  # (F, q)
    bulk: Array  # (F, q)
    squared_sums: Array | None  # (gram, q), under squared kernel weights
    squared_bulk: Array | None
    blur: Array  # (q,): the error of a kernel weight, in ulps
    left_out: Array | None  # (q,)


def fast_fits(
    model: Model, request: Request, cells: Cells, engine: Engine, dtype: Any
) -> list[Solved]:
    """Return a block's fits under each rule, with the per-pair work done in `dtype`."""
    xp, kernel = model.xp, model.kernel
    rows = cells.layout.candidates(cells.leaves)
    queries = gather(request.queries, cells.queries)  # (d, C, Q)
    origin = _origin(queries) * model.numeric
    offsets, row_offsets = queries - origin, rows.x - origin

    def working(array: Array) -> Array:
        return xp.astype(array, dtype, copy=False)

    places = working(model.locate(offsets))
    row_places = push_away(working(model.locate(row_offsets)), rows.padding)
    radius, nearest = radii(
        request.rules,
        kernel,
        lambda ranks: engine.kth_distances(places, row_places, ranks),
        places[0, ...],
    )
    products = model.terms.products(model.y.shape[0])
    features = Features(
        working(model.terms.at(row_offsets, rows.y)),
        xp.broadcast_to(working(rows.prior), row_places.shape[1:]),
        products.left,
        products.right,
    )
    # At an infinite radius all the queries of a cell have the same sums.
    distinct = 1 if all(math.isinf(rule.fixed) for rule in request.rules) else None

    def sums_of(features: Features, power: int) -> list[Array]:
        weighting = Weighting(kernel, radius[..., :distinct], nearest[..., :distinct], power)
        sums: Sums = engine.weighted_sums(places[..., :distinct], row_places, weighting, features)
        shape = (features.left.size, *radius.shape)
        return [xp.reshape(xp.broadcast_to(part, shape), (*shape[:2], -1)) for part in sums]

    sums = sums_of(features, 1)
    squared = sums_of(features.first(products.gram), 2) if request.variance else [None, None]
    limits = _FLOAT32 if dtype == xp.float32 else _FLOAT64
    exact = engine.plain_differences and limits is _FLOAT64 and not request.planes
    blur = _blur(places, radius, nearest, exact)
    left_out = None if request.left_out is None else gather(request.left_out, cells.queries)

    def flat(array: Array) -> Array:
        return xp.reshape(array, (*array.shape[:-2], -1))

    solved = []
    for rule in range(len(request.rules)):
        totals = [None if part is None else part[:, rule, :] for part in (*sums, *squared)]
        run = _Run(flat(queries), flat(offsets), *totals, flat(blur[rule, ...]), None)  # type: ignore[call-arg]
        run = run._replace(left_out=None if left_out is None else flat(left_out))
        accepted, values, leverage, variance, *planes = _solve_in_parts(
            model, request, products, run, limits
        )
        whole = Planes(queries, origin, radius[rule, ...], *planes) if request.planes else None
        solved.append(Solved(accepted, Estimates(values, leverage, variance), whole))
    return solved


def _origin(queries: Array) -> Array:
    """Return (d, C, 1) medians of a few queries of each cell, which no outlier can drag off."""
    step = max(1, queries.shape[-1] // 8)
    sample = namespace(queries).sort(queries[..., step // 2 :: step], axis=-1)
    middle = sample.shape[-1] // 2
    return sample[..., middle : middle + 1]


def _blur(places: Array, radius: Array, nearest: Array, exact: bool) -> Array:
    """Return about how many ulps (S, C, Q) a kernel weight is off by."""
    xp, info = namespace(places), namespace(places).finfo(places.dtype)
    blur = (contract(places, places) + nearest**2) / radius**2
    blur = xp.sqrt(blur) + (nearest / radius) ** 2 if exact else blur
    # Cubes of distances must neither overflow nor vanish.
    in_range = (radius > info.smallest_normal**0.25) & (
        (radius < info.max**0.25) | xp.isinf(radius)
    )
    return xp.where(in_range, blur, xp.where((radius == 0) & exact, xp.zeros_like(blur), xp.inf))


def _solve_in_parts(
    model: Model, request: Request, products: Products, run: _Run, limits: _Limits
) -> list[Array]:
    """Solve a run in parts that fit the cache, or the GPU's memory."""
    xp, count = model.xp, run.blur.shape[0]
    targets = 2 + model.x.shape[0] if request.slopes else 1
    width = products.slots.size + len(model.terms) * targets * (1 + model.y.shape[0])
    size = max(32, block_elements(model.x) // (width * (1 if on_gpu(model.x) else 2)))
    parts = []
    for start in range(0, count, size):
        stop = min(start + size, count)
        part = _Run(*(None if array is None else array[..., start:stop] for array in run))
        parts.append(_solve(model, request, products, part, limits))
    if len(parts) == 1:
        return parts[0]
    return [
        None if same[0] is None else xp.concat(same, axis=-1) for same in zip(*parts, strict=True)
    ]


def _solve(
    model: Model, request: Request, products: Products, run: _Run, limits: _Limits
) -> list[Array]:
    """Return which fits are accepted, their estimates and, if asked for, their planes."""
    xp, count = model.xp, len(model.terms)

    def entries(sums: Array, slots: Array) -> Array:
        return xp.astype(gather(sums, indices(slots, sums), axis=0), model.x.dtype, copy=False)

    targets = request.targets(model.terms, run.queries, run.offsets)
    system, squares = (
        entries(run.sums, products.slots),
        entries(run.bulk, products.slots.diagonal()),
    )
    if run.left_out is not None:
        own = xp.concat([targets[:, 0, :], gather(model.y, run.left_out)])
        system -= (own[:count, :] * gather(model.prior, run.left_out))[:, None, :] * own
    triangle = eliminate(system, squares * limits.pivot)
    solution, norms = solve(triangle, targets), xp.sqrt(squares)

    # First-order bounds on what rounding in the sums and in the weights does to each result.
    duals = xp.abs(solution.duals)
    gain, size_of_y = contract(duals, norms[:, None, :]), norms[0, :] * model.largest_y
    size_of_fit = xp.max(contract(xp.abs(solution.coefficients), norms[:, None, :]), axis=0)
    spread = xp.sqrt(solution.leverage)
    error = gain * (size_of_fit + size_of_y) + spread * (run.blur * size_of_y)
    if request.slopes:  # they are held to the accuracy that their own noise makes meaningful
        error[1:, :] /= 1 + spread[1:, :] * norms[0, :]
    error = xp.maximum(error, gain**2 / (1 + solution.leverage))
    variance = None
    if run.squared_sums is not None:
        squared = entries(run.squared_sums, products.slots[:, :count])
        halfway = contract(squared[:, :, None, :], solution.duals[:, None, :, :])
        variance = xp.abs(contract(halfway, solution.duals))
        bulk = xp.sqrt(entries(run.squared_bulk, products.slots.diagonal()))
        noise = contract(duals, bulk[:, None, :]) ** 2
        error = xp.maximum(error, xp.where(noise > 0, noise / (variance + variance**0.5), 0.0))
    good = error < limits.error / limits.eps

    if xp.any(triangle.inverse == 0):
        tolerance = limits.gap * target_size(targets, norms)
        broken = broken_dependencies(triangle, solution, norms, tolerance)
        # A column that is exactly zero nearby surely has no slope. Of others, nothing is sure.
        absent = (norms == 0)[:, None, :]
        good &= ~xp.any(broken & ~absent, axis=0)
        undetermined = xp.any(broken, axis=0)
        good[0, :] &= ~undetermined[0, :]
        solution.values[...] = xp.where(undetermined[:, None, :], xp.nan, solution.values)
        if limits is _FLOAT32 and model.x.dtype != xp.float32:
            # float32 cannot tell a dependent numeric column from a nearly dependent one.
            numeric = [model.terms.factor_of[term[0]] is None for term in model.terms.monomials[1:]]
            suspects = indices([j for j, flag in enumerate(numeric, 1) if flag], norms)
            good &= xp.all(gather(triangle.inverse, suspects, axis=0) != 0, axis=0)

    planes = [solution.coefficients, solution.duals[:, 0, :]] if request.planes else []
    return [xp.all(good, axis=0), solution.values, solution.leverage[0, :], variance, *planes]
