"""The one driver: every query takes the fast way, and those it rejects take the plain one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._backend import Array, device_of, full_precision, gather, put
from .._geometry.cells import Cells
from .._geometry.duplicates import find_duplicates
from .._local.method import plain_fits
from .._local.request import Estimates, Fits, Request
from .._local.stack import Stack
from .._moments.engines import survives_its_engine
from .._moments.sums import moment_fits
from .plan import Plan, bandwidths_that_share_a_pass
from .threads import map_blocks


@dataclass(frozen=True)
class Execution:
    """How to compute, as opposed to what."""

    engine: str
    dtype: Any
    on_progress: Callable[[int], Any] | None = None  # is told of each batch of finished fits

    def plan(self, stack: Stack, request: Request) -> Plan:
        return Plan.first(stack, request, self.engine, self.dtype)


class Block(NamedTuple):
    """Some cells and their fits under one of the bandwidths."""

    which: int
    cells: Cells
    fits: Fits


class Answer(NamedTuple):
    estimates: Estimates
    engine: str  # that took the first pass


@survives_its_engine
def evaluate(stack: Stack, request: Request, execution: Execution) -> list[Answer]:
    """Return the estimates at every query, under each bandwidth."""
    xp = stack.space.xp
    answers: dict[int, Answer] = {}
    with full_precision(stack.y):
        alone = stack.space.problems == 1 and request.left_out is None
        duplicates = find_duplicates(request.queries) if alone else None
        if duplicates is not None:
            count, request = request.count, request.only(duplicates.distinct)
            if execution.on_progress:
                execution.on_progress((count - request.count) * len(request.bandwidths))
        for together in bandwidths_that_share_a_pass(stack, request):
            bandwidths = tuple(request.bandwidths[which] for which in together)
            plan = execution.plan(stack, replace(request, bandwidths=bandwidths))
            answers |= {
                which: Answer(_blank(stack, request), plan.engine.name) for which in together
            }
            for which, cells, fits in local_fits(plan, execution.on_progress):
                ids = xp.reshape(cells.queries, (-1,))
                results = answers[together[which]].estimates
                for whole, part in zip(results, fits.estimates, strict=True):
                    if whole is not None:
                        put(whole, ids, part)  # a rejected fit is overwritten by a later pass
        found = [answers[which] for which in sorted(answers)]
        if duplicates is None:
            return found
        return [Answer(estimates.at(duplicates.inverse), engine) for estimates, engine in found]


def local_fits(plan: Plan, on_progress: Callable[[int], Any] | None = None) -> Iterator[Block]:
    """Yield blocks of fits until each query has been accepted once under each bandwidth."""
    request, xp = plan.request, plan.space.xp
    if not request.count:
        return
    rejected: list[list[Array]] = [[] for _ in request.bandwidths]

    def note(which: int, cells: Cells, fits: Fits) -> Block:
        real = xp.reshape(cells.real, (-1,))
        rejected[which].append(xp.reshape(cells.queries, (-1,))[real & ~fits.accepted])
        if on_progress:
            on_progress(int(xp.count_nonzero(real & fits.accepted)))
        return Block(which, cells, fits)

    def take_rejected(which: int) -> Array:
        ids, rejected[which] = xp.concat(rejected[which]), []
        return ids if plan.space.problems == 1 else xp.sort(ids)

    for cells, each in _fast_pass(plan, None):
        for which, fits in enumerate(each):
            yield note(which, cells, fits)

    for which, bandwidth in enumerate(request.bandwidths):
        ids, radius = take_rejected(which), None
        if not ids.shape[0]:
            continue
        single = replace(plan, request=replace(request, bandwidths=(bandwidth,)))
        for retry in single.retries():
            if not retry.repays(ids.shape[0]):
                break
            for cells, (fits,) in _fast_pass(retry, ids):
                yield note(which, cells, fits)
            ids = take_rejected(which)
        while ids.shape[0]:
            wider = xp.empty(request.count, dtype=plan.space.x.dtype, device=device_of(ids))
            for cells, fits, proposal in _plain_pass(single, ids, radius):
                put(wider, cells.queries[:, 0], proposal[:, 0])
                yield note(which, cells, fits)
            ids, radius = take_rejected(which), wider


def _fast_pass(plan: Plan, ids: Array | None) -> Iterator[tuple[Cells, list[Fits]]]:
    stack, request, shared = plan.stack, plan.request, plan.shared_rows()

    def work(cells: Cells) -> tuple[Cells, list[Fits]]:
        with full_precision(stack.y):
            return cells, moment_fits(stack, request, cells, plan.engine, plan.dtype, shared)

    return map_blocks(work, plan.cells(ids), plan.threads())


def _plain_pass(
    plan: Plan, ids: Array, radius: Array | None
) -> Iterator[tuple[Cells, Fits, Array]]:
    def work(cells: Cells) -> tuple[Cells, Fits, Array]:
        with full_precision(ids):
            given = None if radius is None else gather(radius, cells.queries)
            return cells, *plain_fits(plan.stack, plan.request, cells, given)

    blocks = plan.single_cells(ids, None if radius is None else gather(radius, ids))
    return map_blocks(work, blocks, plan.threads(plain=True))


def _blank(stack: Stack, request: Request) -> Estimates:
    xp, y, targets = stack.space.xp, stack.y, request.target_count

    def zeros(*shape: int) -> Array:
        return xp.zeros((*shape, request.count), dtype=y.dtype, device=device_of(y))

    variance = zeros(targets) if request.variance else None
    return Estimates(zeros(targets, stack.responses), zeros(), variance)
