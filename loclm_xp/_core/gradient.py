"""Gradients of predictions, block by block.

With b the coefficients and a = (X'WX)^-1 q held fixed, the expression

    q . b + sum_i w_i (a . x_i) (y_i - b . x_i)

equals the prediction and has the same first derivatives. So nothing is differentiated through
the solve, and rank loss, widening and the careful way need no gradient code of their own.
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
    is_numpy,
    kth_smallest,
    namespace,
)
from .._engines.array import distance_factors, pair_tiles
from .evaluate import Block, Execution, local_fits
from .kernels import inverse_square
from .model import Model, Request
from .radius import Rule
from .rows import push_away
from .threads import map_blocks, thread_limit


class Gradients(NamedTuple):
    """The derivatives of a loss by the arrays of a Model and by the queries."""

    x: Array
    y: Array
    prior: Array
    metric: Array
    queries: Array


def gradients(
    model: Model, request: Request, execution: Execution, upstream: Array, geometry: bool
) -> Gradients:
    """Return the gradients, given those of the predictions (t, m).

    Without `geometry`, only those by y and the prior are complete, at half the cost.
    """
    xp, arrays = model.xp, (model.x, model.y, model.prior, model.metric, request.queries)
    total = Gradients(*(xp.zeros(a.shape, dtype=a.dtype, device=device_of(a)) for a in arrays))
    request = replace(request, planes=True)

    def work(block: Block) -> tuple[Block, Gradients]:
        with full_precision(model.x):
            return block, _block_gradients(model, request, block, upstream, geometry)

    with full_precision(model.x):
        threads = thread_limit() if is_numpy(model.x) and model.rows > 1024 else 1
        for (_, cells, _), part in map_blocks(work, local_fits(model, request, execution), threads):
            rows = xp.broadcast_to(cells.layout.row_numbers(cells.leaves), part.prior.shape)
            add_at(total.x, rows, part.x)
            add_at(total.y, rows, part.y)
            add_at(total.prior[None, :], rows, part.prior[None, ...])
            add_at(total.queries, cells.queries, part.queries)
            total.metric[...] += part.metric
    return total


def _block_gradients(
    model: Model, request: Request, block: Block, upstream: Array, geometry: bool
) -> Gradients:
    xp, kernel, count, (_, cells, solved) = model.xp, model.kernel, len(model.terms), block
    assert solved.planes is not None
    queries, origin, radius, coefficients, dual = solved.planes
    counted = xp.reshape(solved.accepted, radius.shape) & cells.real

    def by_query(array: Array) -> Array:
        """(k, C * Q) -> (C, Q, k), zero for the fits that do not count."""
        array = xp.reshape(array, (-1, *radius.shape))
        return xp.permute_dims(xp.where(counted, array, 0.0), (1, 2, 0))

    outer = xp.reshape(gather(upstream, cells.queries), (upstream.shape[0], -1))
    plane = xp.sum(coefficients * outer, axis=1)
    a, residual = by_query(dual), by_query(xp.concat([-plane, outer]))

    rows = cells.layout.candidates(cells.leaves)
    offsets = rows.x - origin
    terms = xp.permute_dims(model.terms.at(offsets, rows.y), (1, 0, 2))  # (C, P + t, N)
    prior = xp.broadcast_to(rows.prior, offsets.shape[1:])[:, None, :]
    center = queries if radius.shape[1] == 1 else origin  # a lone query's ties stay exact
    row_steps, steps = rows.x - center, queries - center
    row_places, places = push_away(model.locate(row_steps), rows.padding), model.locate(steps)
    left, right = distance_factors(places, row_places)
    sharpness = inverse_square(xp.where(counted, radius, xp.inf))[..., None]
    numbers = xp.broadcast_to(cells.layout.row_numbers(cells.leaves), offsets.shape[1:])

    by_terms, by_prior = xp.zeros_like(terms), xp.zeros_like(prior[:, 0, :])
    by_left, by_right = xp.zeros_like(left), xp.zeros_like(right)
    for some, run in pair_tiles(left, right.shape[2], block_elements(left) // 2):
        squared, sharp = left[some, run, :] @ right[some, ...], sharpness[some, run, :]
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
            _through_radius(request.rules[block.rule], squared, gain)
            by_left[some, run, :] += gain @ right[some, ...].mT
            by_right[some, ...] += left[some, run, :].mT @ gain

    by_terms = xp.permute_dims(by_terms * prior, (1, 0, 2))
    by_x = model.terms.pull_back(by_terms, offsets)
    by_queries = model.terms.pull_back(-xp.permute_dims(residual, (2, 0, 1)), queries - origin)
    by_left, by_right = xp.permute_dims(by_left, (2, 0, 1)), xp.permute_dims(by_right, (1, 0, 2))
    by_places = by_left[:-2, ...] + 2 * places * by_left[-1, ...]
    by_row_places = 2 * (row_places * by_right[-2, ...] - by_right[:-2, ...])
    by_metric = xp.zeros_like(model.metric)
    for j, column in enumerate(model.distance_on):
        by_x[column, ...] += by_row_places[j, ...] * model.metric[j]
        by_queries[column, ...] += by_places[j, ...] * model.metric[j]
        by_metric[j] = xp.sum(by_row_places[j, ...] * row_steps[column, ...])
        by_metric[j] += xp.sum(by_places[j, ...] * steps[column, ...])
    return Gradients(by_x, by_terms[count:, ...], by_prior, by_metric, by_queries)


def _through_radius(rule: Rule, squared: Array, by_squared: Array) -> None:
    """Add what the rows that set the radius do through it, in place. Ties share it equally."""
    if not rule.shares:
        return
    xp, (ranks, shares) = namespace(squared), zip(*rule.shares, strict=True)
    by_log_radius = -2 * xp.vecdot(by_squared, squared)[..., None]
    anchors = kth_smallest(xp.asarray(squared, copy=True), ranks)[..., None]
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
