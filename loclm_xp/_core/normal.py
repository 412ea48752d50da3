"""Fits from the normal equations, each checked for accuracy.

Sums about a shared origin cancel, and normal equations square the condition number. So each
query's rounding error is bounded from its own sums, and it is accepted only if that is small.
"""

from typing import NamedTuple

from .._backend import Array, block_elements, contract, device_of, gather, indices, on_gpu
from .model import Model, Request
from .solve import Solution, Triangle, broken_dependencies, eliminate, solve, target_size


class _Limits(NamedTuple):
    """What the fast way accepts, for sums of one precision."""

    eps: float
    error: float  # the bound on a result's rounding error, in units of sd(y)
    pivot: float  # a column is left out if its pivot is under this share of its sum of squares
    gap: float  # how closely a target must share the dependency of such a column


_FLOAT64 = _Limits(2.3e-16, 1e-9, 1e-11, 1e-13)
_FLOAT32 = _Limits(1.2e-7, 1e-4, 1e-5, 1e-5)


class Run(NamedTuple):
    """All that is known about a flat run of queries once the engine is done."""

    queries: Array  # (d, q)
    offsets: Array  # (d, q) from the origin
    blur: Array  # (q,): the error of a kernel weight, in ulps
    left_out: Array | None  # (q,)
    sums: Array  # (F, q)
    bulk: Array  # (F, q)
    squared_sums: Array | None = None  # (gram, q), under squared kernel weights
    squared_bulk: Array | None = None


def solve_run(model: Model, request: Request, run: Run, single: bool) -> list[Array]:
    """Return which fits are accepted, their estimates and, if asked for, their planes.

    `single` says that the sums are in float32. The work is done in parts that fit the cache.
    """
    products, limits = model.products, _FLOAT32 if single else _FLOAT64
    xp, count = model.xp, run.blur.shape[0]
    targets = request.target_count
    width = products.slots.size + len(model.terms) * targets * (1 + model.y.shape[0])
    size = max(32, block_elements(model.x) // (width * (1 if on_gpu(model.x) else 2)))
    parts = []
    for start in range(0, count, size):
        stop = min(start + size, count)
        part = Run(*(None if array is None else array[..., start:stop] for array in run))
        parts.append(_solve(model, request, part, limits))
    if len(parts) == 1:
        return parts[0]
    return [
        None if same[0] is None else xp.concat(same, axis=-1) for same in zip(*parts, strict=True)
    ]


def _solve(model: Model, request: Request, run: Run, limits: _Limits) -> list[Array]:
    xp, count, products = model.xp, len(model.terms), model.products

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
    gain = contract(duals, norms[:, None, :])
    size_of_y = norms[0, :] * model.rms_of_y(run.sums[0, :])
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
        sure, undetermined = _judge_rank_loss(model, targets, triangle, solution, norms, limits)
        good &= sure
        solution.values[...] = xp.where(undetermined[:, None, :], xp.nan, solution.values)

    planes = [solution.coefficients, solution.duals[:, 0, :]] if request.planes else []
    return [xp.all(good, axis=0), solution.values, solution.leverage[0, :], variance, *planes]


def _judge_rank_loss(
    model: Model,
    targets: Array,
    triangle: Triangle,
    solution: Solution,
    norms: Array,
    limits: _Limits,
) -> tuple[Array, Array]:
    """Return which targets (K, q) the sums are enough to judge, and which are undetermined."""
    xp, size, terms = model.xp, target_size(targets, norms), model.terms
    flags = [bool(term) and terms.factor_of[term[0]] is not None for term in terms.monomials]
    dummy = xp.asarray(flags, device=device_of(norms))[:, None]
    suspect = broken_dependencies(triangle, solution, norms, limits.gap * size)
    # A dummy is either dependent or far from it, but a numeric column can be nearly dependent.
    clear = broken_dependencies(triangle, solution, norms, limits.gap**0.4 * size)
    clear &= (dummy | (norms == 0))[:, None, :]
    undetermined = xp.any(clear, axis=0)
    sure = undetermined | ~xp.any(suspect, axis=0)
    sure[0, :] &= ~undetermined[0, :]  # such a query must be widened
    if limits is _FLOAT32 and model.x.dtype != xp.float32:
        sure &= xp.all(dummy | (triangle.inverse != 0), axis=0)  # float32 cannot tell at all
    return sure, undetermined
