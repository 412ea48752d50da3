"""Fits from the normal equations, each checked for accuracy.

Sums about a shared origin cancel, and normal equations square the condition number. So each
query's rounding error is bounded from its own sums, and it is accepted only if that is small.
docs/architecture.md derives the bound.
"""

from typing import NamedTuple

from .._backend import (
    Array,
    block_elements,
    contract,
    device_of,
    gather,
    indices,
    namespace,
    on_gpu,
)
from .._local.ldl import LDL, Solution, broken_dependencies, eliminate, solve, target_size
from .._local.request import Estimates, LocalCoefficients, Request, joined
from .._local.stack import Stack


class _Limits(NamedTuple):
    """What the fast way accepts, for sums of one precision."""

    eps: float
    error: float  # the bound on a result's rounding error, in units of sd(y)
    pivot: float  # a column is left out if its pivot is under this share of its sum of squares
    gap: float  # how closely a target must share the dependency of such a column


_FLOAT64 = _Limits(2.3e-16, 1e-9, 1e-11, 1e-13)
_FLOAT32 = _Limits(1.2e-7, 1e-4, 1e-5, 1e-5)


class QuerySums(NamedTuple):
    """All that is known about a flat run of queries once the engine is done."""

    queries: Array  # (d, q), from where the intercept is
    offsets: Array  # (d, q) from the origin
    left_out: Array | None  # (q,)
    kept: Array | None  # (P, q): 1 for the terms that the query's problem has
    weight_error_ulps: Array  # (q,)
    rms_of_y: Array  # (q,): at least the weighted root mean square of any response
    sums: Array  # (F, q)
    abs_sums: Array  # (P, q), of the squares of the terms
    squared_sums: Array | None = None  # (gram, q), under squared kernel weights
    squared_abs_sums: Array | None = None


class Solved(NamedTuple):
    accepted: Array  # (q,)
    estimates: Estimates
    whole: LocalCoefficients | None


def solve_sums(stack: Stack, request: Request, known: QuerySums, single: bool) -> Solved:
    """Solve in parts that fit the cache. `single` says that the sums are in float32."""
    x, count, limits = stack.space.x, known.queries.shape[1], _FLOAT32 if single else _FLOAT64
    width = stack.products.slots.size
    width += len(stack.terms) * request.target_count * (1 + stack.responses)
    size = max(32, block_elements(x) // (width * (1 if on_gpu(x) else 2)))
    if count <= size:
        return _solve(stack, request, known, limits)
    runs = (slice(start, min(start + size, count)) for start in range(0, count, size))
    parts = (QuerySums(*(None if a is None else a[..., run] for a in known)) for run in runs)
    accepted, estimates, whole = zip(
        *(_solve(stack, request, part, limits) for part in parts), strict=True
    )
    return Solved(stack.space.xp.concat(accepted), joined(estimates), whole[0] and joined(whole))


def _solve(stack: Stack, request: Request, known: QuerySums, limits: _Limits) -> Solved:
    xp, count, slots = stack.space.xp, len(stack.terms), stack.products.slots

    def entries(sums: Array, slots: Array) -> Array:
        found = gather(sums, indices(slots, sums), axis=0)
        return xp.astype(found, stack.y.dtype, copy=False)

    targets = request.targets(stack.terms, known.queries, known.offsets)
    system, squares = (
        entries(known.sums, slots),
        xp.astype(known.abs_sums, stack.y.dtype, copy=False),
    )
    if known.left_out is not None:
        y = gather(xp.reshape(stack.y, (stack.responses, -1)), known.left_out)
        prior = gather(xp.reshape(stack.prior, (-1,)), known.left_out)
        system -= (targets[:, :1, :] * prior) * xp.concat([targets[:, 0, :], y])
    if known.kept is not None:  # a term that a problem lacks is zero on its rows and queries
        system *= known.kept[:, None, :]
        system[:, :count, :] *= known.kept
        targets, squares = targets * known.kept[:, None, :], squares * known.kept
    ldl = eliminate(system, squares * limits.pivot)
    solution, norms = solve(ldl, targets), xp.sqrt(squares)

    error, variance = _error_in_ulps(solution, norms, known), None
    if known.squared_sums is not None:
        squared = entries(known.squared_sums, slots[:, :count])
        halfway = contract(squared[:, :, None, :], solution.duals[:, None, :, :])
        variance = xp.abs(contract(halfway, solution.duals))
        squared_norms = xp.sqrt(xp.astype(known.squared_abs_sums, stack.y.dtype, copy=False))
        noise = contract(xp.abs(solution.duals), squared_norms[:, None, :]) ** 2
        error = xp.maximum(error, xp.where(noise > 0, noise / (variance + variance**0.5), 0.0))
    good = error < limits.error / limits.eps

    if xp.any(ldl.inverse == 0):
        sure, undetermined = _judge_rank_loss(stack, targets, ldl, solution, norms, limits)
        good &= sure
        solution.values[...] = xp.where(undetermined[:, None, :], xp.nan, solution.values)

    estimates = Estimates(solution.values, solution.leverage[0, :], variance)
    whole = LocalCoefficients(solution.coefficients, solution.duals[:, 0, :])
    return Solved(xp.all(good, axis=0), estimates, whole if request.coefficients else None)


def _error_in_ulps(solution: Solution, norms: Array, known: QuerySums) -> Array:
    """Return a first-order bound (K, q) on what rounding in the sums and in the weights does."""
    xp = namespace(norms)
    gain = contract(xp.abs(solution.duals), norms[:, None, :])
    size_of_y = norms[0, :] * known.rms_of_y
    size_of_fit = xp.max(contract(xp.abs(solution.coefficients), norms[:, None, :]), axis=0)
    spread = xp.sqrt(solution.leverage)
    error = gain * (size_of_fit + size_of_y) + spread * (known.weight_error_ulps * size_of_y)
    if error.shape[0] > 1:  # slopes are held to the accuracy that their own noise makes meaningful
        error[1:, :] /= 1 + spread[1:, :] * norms[0, :]
    return xp.maximum(error, gain**2 / (1 + solution.leverage))


def _judge_rank_loss(
    stack: Stack, targets: Array, ldl: LDL, solution: Solution, norms: Array, limits: _Limits
) -> tuple[Array, Array]:
    """Return which targets (K, q) the sums are enough to judge, and which are undetermined."""
    xp, size, terms = stack.space.xp, target_size(targets, norms), stack.terms
    flags = [bool(term) and terms.factor_of[term[0]] is not None for term in terms.monomials]
    # A dummy is either dependent or far from it, but a numeric column can be nearly dependent.
    dummy = xp.asarray(flags, device=device_of(norms))[:, None]
    suspect = broken_dependencies(ldl, solution, norms, limits.gap * size)
    clear = broken_dependencies(ldl, solution, norms, limits.gap**0.4 * size)
    undetermined = xp.any(clear & (dummy | (norms == 0))[:, None, :], axis=0)
    sure = undetermined | ~xp.any(suspect, axis=0)
    sure[0, :] &= ~undetermined[0, :]  # such a query must be widened
    if limits is _FLOAT32 and stack.y.dtype != xp.float32:
        sure &= xp.all(dummy | (ldl.inverse != 0), axis=0)  # float32 cannot tell at all
    return sure, undetermined
