"""Gradients of predictions, block by block.

With b the coefficients and a = (X'WX)^-1 q held fixed, the expression

    q . b + sum_i w_i (a . x_i) (y_i - b . x_i)

equals the prediction and has the same first derivatives. So nothing is differentiated through
the solve, and rank loss, widening and the plain way need no gradient code of their own.
"""

from dataclasses import replace
from typing import NamedTuple

from .._backend import (
    Array,
    add_at,
    block_elements,
    device_of,
    full_precision,
    gather,
    indices,
    is_numpy,
    kth_smallest,
    namespace,
)
from .._geometry.bandwidth import Bandwidth, per_cell
from .._geometry.kernels import inverse_square
from .._geometry.space import of_problems, push_away
from .._local.request import Request
from .._local.stack import Stack
from .._moments.engines import survives_its_engine
from .._moments.engines.array import distance_factors, pair_tiles
from .driver import Block, Execution, local_fits
from .threads import map_blocks, thread_limit


class Gradients(NamedTuple):
    """The derivatives of a loss by the arrays of a stack and by the queries."""

    x: Array
    y: Array
    prior: Array
    metric: Array
    queries: Array


@survives_its_engine
def gradients(
    stack: Stack, request: Request, execution: Execution, upstream: Array, geometry: bool
) -> Gradients:
    """Return the gradients, given those of the predictions (t, m).

    Without `geometry`, only those by y and the prior are complete, at half the cost.
    """
    space, xp, request = stack.space, stack.space.xp, replace(request, coefficients=True)
    arrays = (space.x, stack.y, stack.prior, space.metric, request.queries)
    total = Gradients(*(xp.zeros(a.shape, dtype=a.dtype, device=device_of(a)) for a in arrays))

    def work(block: Block) -> tuple[Block, Gradients]:
        with full_precision(space.x):
            return block, _block_gradients(stack, request, block, upstream, geometry)

    with full_precision(space.x):
        large = is_numpy(space.x) and space.problems * space.rows > 1024
        blocks = local_fits(execution.plan(stack, request))
        for (_, cells, _), part in map_blocks(work, blocks, thread_limit() if large else 1):
            rows = xp.broadcast_to(cells.row_numbers(), part.prior.shape)
            for whole, own in zip(total[:3], part[:3], strict=True):
                add_at(xp.reshape(whole, (-1, space.problems * space.rows)), rows, own)
            add_at(total.metric, indices(cells.problems, rows), part.metric)
            add_at(total.queries, cells.queries, part.queries)
    return total


def _block_gradients(
    stack: Stack, request: Request, block: Block, upstream: Array, geometry: bool
) -> Gradients:
    space, count, (which, cells, (accepted, _, whole, origin, radius)) = (
        stack.space,
        len(stack.terms),
        block,
    )
    assert whole is not None
    xp, kernel, (coefficients, dual) = space.xp, space.kernel, whole
    queries, bandwidth = gather(request.queries, cells.queries), request.bandwidths[which]
    counted = xp.reshape(accepted, radius.shape) & cells.real

    def by_query(array: Array) -> Array:
        """(k, C * Q) -> (C, Q, k), zero for the fits that do not count."""
        array = xp.reshape(array, (-1, *radius.shape))
        return xp.permute_dims(xp.where(counted, array, 0.0), (1, 2, 0))

    outer = xp.reshape(gather(upstream, cells.queries), (upstream.shape[0], -1))
    plane = xp.sum(coefficients * outer, axis=1)
    a, residual = by_query(dual), by_query(xp.concat([-plane, outer]))

    rows = stack.candidates(cells)
    offsets = rows.x - origin
    terms = xp.permute_dims(stack.terms.at(offsets, rows.y), (1, 0, 2))  # (C, P + t, N)
    prior = xp.broadcast_to(rows.prior, offsets.shape[1:])[:, None, :]
    center = queries if radius.shape[1] == 1 else origin  # a lone query's ties stay exact
    row_steps, steps = rows.x - center, queries - center
    row_coords = push_away(space.coords(row_steps, cells.problems), rows.padding)
    coords = space.coords(steps, cells.problems)
    left, right = distance_factors(coords, row_coords)
    inv_radius_sq = inverse_square(xp.where(counted, radius, xp.inf))[..., None]
    numbers = xp.broadcast_to(cells.row_numbers(), offsets.shape[1:])

    by_terms, by_prior = xp.zeros_like(terms), xp.zeros_like(prior[:, 0, :])
    by_left, by_right = xp.zeros_like(left), xp.zeros_like(right)
    for some, run in pair_tiles(left, right.shape[2], block_elements(left) // 2):
        squared, sharp = left[some, run, :] @ right[some, ...], inv_radius_sq[some, run, :]
        least = 0.0 if kernel.compact else xp.min(squared, axis=-1, keepdims=True)
        weights = kernel.weights(squared, sharp, least)
        if request.left_out is not None:
            own = gather(request.left_out, cells.queries[some, run])[..., None]
            weights = xp.where(numbers[some, None, :] == own, 0.0, weights)
        gain = a[some, run, :] @ terms[some, :count, :]  # a . x_i
        error = residual[some, run, :] @ terms[some, ...]  # y_i - b . x_i
        gain *= weights
        by_terms[some, ...] += residual[some, run, :].mT @ gain
        gain *= error
        by_prior[some, :] += xp.sum(gain, axis=1)
        if geometry:
            error *= weights
            by_terms[some, :count, :] += a[some, run, :].mT @ error
            gain *= prior[some, ...]
            gain *= kernel.log_slopes(squared, sharp)
            gain *= xp.where(radius[some, run, None] > 0, sharp, 0.0)  # by squared distance
            _through_radius(bandwidth.of(cells.problems[some]), squared, gain)
            by_left[some, run, :] += gain @ right[some, ...].mT
            by_right[some, ...] += left[some, run, :].mT @ gain

    by_terms = xp.permute_dims(by_terms * prior, (1, 0, 2))
    by_x = stack.terms.pull_back(by_terms, offsets)
    by_queries = stack.terms.pull_back(-xp.permute_dims(residual, (2, 0, 1)), queries - origin)
    by_left, by_right = xp.permute_dims(by_left, (2, 0, 1)), xp.permute_dims(by_right, (1, 0, 2))
    by_coords = by_left[:-2, ...] + 2 * coords * by_left[-1, ...]
    by_row_coords = 2 * (row_coords * by_right[-2, ...] - by_right[:-2, ...])
    metric, by_metric = of_problems(space.metric, cells.problems), []
    for j, column in enumerate(space.distance_on):
        by_x[column, ...] += by_row_coords[j, ...] * metric[j, :, None]
        by_queries[column, ...] += by_coords[j, ...] * metric[j, :, None]
        by_metric.append(
            xp.sum(by_row_coords[j, ...] * row_steps[column, ...], axis=1)
            + xp.sum(by_coords[j, ...] * steps[column, ...], axis=1)
        )
    return Gradients(by_x, by_terms[count:, ...], by_prior, xp.stack(by_metric), by_queries)


def _through_radius(bandwidth: Bandwidth, squared: Array, by_squared: Array) -> None:
    """Add what the rows that set the radius do through it, in place. Ties share it equally."""
    if not bandwidth.ranks.size:
        return
    xp, shares = namespace(squared), [per_cell(each, squared) for each in bandwidth.rank_weights]
    by_log_radius = -2 * xp.vecdot(by_squared, squared)[..., None]
    anchors = kth_smallest(xp.asarray(squared, copy=True), bandwidth.ranks)[..., None]
    if xp.any(anchors[-1, ...] <= 0):  # a radius of 0 is widened from the least positive distance
        closest = xp.min(xp.where(squared > 0, squared, xp.inf), axis=-1, keepdims=True)
        anchors = xp.where(anchors[-1, ...] > 0, anchors, closest)
    distances = xp.sqrt(xp.abs(anchors))
    radius = sum(share * distances[i, ...] for i, share in enumerate(shares))
    for i, share in enumerate(shares):
        hits = xp.astype(squared == anchors[i, ...], squared.dtype)
        scale = 2 * radius * distances[i, ...] * xp.sum(hits, axis=-1, keepdims=True)
        hits *= xp.where(scale > 0, by_log_radius * share / scale, 0.0)
        by_squared += hits
