"""The one driver: every query takes the fast way, and those it rejects take the careful one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import Array, argsort, device_of, full_precision, gather, namespace, put
from .careful import careful_fits
from .cells import Cells
from .fast import fast_fits
from .model import Estimates, Model, Request, Solved
from .plan import Plan, rules_that_share_a_pass
from .threads import map_blocks


@dataclass(frozen=True)
class Execution:
    """How to compute, as opposed to what."""

    engine: str
    dtype: Any
    on_engine: Callable[[str], None] = lambda name: None
    on_progress: Callable[[int], None] | None = None  # is told of each batch of finished fits


class Block(NamedTuple):
    """Some cells and their fits under one of the rules."""

    rule: int
    cells: Cells
    solved: Solved


def evaluate(model: Model, request: Request, execution: Execution) -> list[Estimates]:
    """Return the estimates at every query, under each rule."""
    xp, count = model.xp, request.queries.shape[1]
    with full_precision(model.x):
        twins = find_twins(request.queries) if request.left_out is None else None
        if twins is not None:
            request = replace(request, queries=gather(request.queries, twins.distinct))
            if execution.on_progress:
                execution.on_progress((count - twins.distinct.shape[0]) * len(request.rules))
        results = {rule: _blank(model, request) for rule in request.rules}
        for rules in rules_that_share_a_pass(model, request):
            for rule, cells, solved in local_fits(model, replace(request, rules=rules), execution):
                ids = xp.reshape(cells.queries, (-1,))
                for whole, part in zip(results[rules[rule]], solved.estimates, strict=True):
                    if whole is not None:
                        put(whole, ids, part)  # a rejected fit is overwritten by a later pass
        found = [results[rule] for rule in request.rules]
        if twins is None:
            return found
        return [
            Estimates(*(None if part is None else gather(part, twins.inverse) for part in result))
            for result in found
        ]


def local_fits(model: Model, request: Request, execution: Execution) -> Iterator[Block]:
    """Yield blocks of fits until each query has been accepted once under each rule."""
    xp, count = model.xp, request.queries.shape[1]
    if not count:
        return
    plan = Plan.first(model, request, execution.engine, execution.dtype)
    execution.on_engine(plan.engine.name)
    rejected: list[list[Array]] = [[] for _ in request.rules]

    def note(rule: int, cells: Cells, solved: Solved) -> Block:
        real = xp.reshape(cells.real, (-1,))
        rejected[rule].append(xp.reshape(cells.queries, (-1,))[real & ~solved.accepted])
        if execution.on_progress:
            execution.on_progress(int(xp.count_nonzero(real & solved.accepted)))
        return Block(rule, cells, solved)

    def take_rejected(rule: int) -> Array:
        ids, rejected[rule] = xp.concat(rejected[rule]), []
        return ids

    for cells, fits in _fast_pass(plan, xp.arange(count, device=device_of(model.x))):
        for rule, solved in enumerate(fits):
            yield note(rule, cells, solved)

    for rule in range(len(request.rules)):
        single, ids = replace(request, rules=request.rules[rule : rule + 1]), take_rejected(rule)
        for retry in plan.retries(single):
            if not retry.repays(ids.shape[0]):
                break
            for cells, (solved,) in _fast_pass(retry, ids):
                yield note(rule, cells, solved)
            ids = take_rejected(rule)
        radius = None
        while ids.shape[0]:
            wider = xp.empty(count, dtype=model.x.dtype, device=device_of(ids))
            for cells, solved, proposal in _careful_pass(
                replace(plan, request=single), ids, radius
            ):
                put(wider, cells.queries[:, 0], proposal)
                yield note(rule, cells, solved)
            ids, radius = take_rejected(rule), wider


def _fast_pass(plan: Plan, ids: Array) -> Iterator[tuple[Cells, list[Solved]]]:
    shared = plan.shared_frame()

    def work(cells: Cells) -> tuple[Cells, list[Solved]]:
        with full_precision(ids):
            return cells, fast_fits(
                plan.model, plan.request, cells, plan.engine, plan.dtype, shared
            )

    return map_blocks(work, plan.cells(ids), plan.threads())


def _careful_pass(
    plan: Plan, ids: Array, radius: Array | None
) -> Iterator[tuple[Cells, Solved, Array]]:
    def work(cells: Cells) -> tuple[Cells, Solved, Array]:
        with full_precision(ids):
            given = None if radius is None else gather(radius, cells.queries[:, 0])
            return cells, *careful_fits(plan.model, plan.request, cells, given)

    blocks = plan.single_cells(ids, None if radius is None else gather(radius, ids))
    return map_blocks(work, blocks, plan.threads(careful=True))


def _blank(model: Model, request: Request) -> Estimates:
    targets, count = request.target_count, request.queries.shape[1]

    def empty(*shape: int) -> Array:
        return model.xp.zeros((*shape, count), dtype=model.x.dtype, device=device_of(model.x))

    variance = empty(targets) if request.variance else None
    return Estimates(empty(targets, model.y.shape[0]), empty(), variance)


class Twins(NamedTuple):
    distinct: Array
    inverse: Array


def find_twins(queries: Array) -> Twins | None:
    """Return how to fit equal queries once, or None if too few are equal to repay it."""
    xp, (columns, count) = namespace(queries), queries.shape
    if count < 128:
        return None
    key = queries[0, :]
    for column in range(1, columns):  # a collision only leaves some twins unfound
        key = key * 1.324717957244746 + queries[column, :]
    # Among very many queries, a sample finds the heavy ties that matter most.
    keys = xp.sort(key[:: 1 + count // (1 << 17)], stable=False)
    if int(xp.count_nonzero(keys[1:] == keys[:-1])) * 8 < keys.shape[0]:
        return None
    order = argsort(key)
    ordered = gather(queries, order)
    first = xp.ones(count, dtype=xp.bool, device=device_of(queries))
    first[1:] = xp.any(ordered[:, 1:] != ordered[:, :-1], axis=0)
    inverse = xp.empty_like(order)
    put(inverse, order, xp.cumulative_sum(xp.astype(first, order.dtype)) - 1)
    return Twins(order[first], inverse)
