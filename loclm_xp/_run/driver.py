"""The one driver: the fast way, then the plain one if need be, at ever wider radii."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, starmap
from typing import Any, NamedTuple

from .._backend import Array, device_of, full_precision, gather, namespace, put
from .._backend.threads import map_blocks
from .._geometry.cells import Cells
from .._geometry.duplicates import Duplicates, find_duplicates
from .._local.method import plain_fits
from .._local.request import FAR, WIDENED, Estimates, Fits, Request
from .._local.stack import Stack
from .._moments.engines import survives_its_engine, why_unusable
from .._moments.fits import Way, moment_fits, spread_again
from .plan import Plan, bandwidths_that_share_a_pass


@dataclass(frozen=True)
class Execution:
    """How to compute, as opposed to what."""

    engine: str
    dtype: Any
    on_progress: Callable[[int], Any] | None = None  # is told of each batch of finished fits


class Block(NamedTuple):
    """Some cells and their fits under one of the bandwidths."""

    which: int
    cells: Cells
    fits: Fits
    way: Way | None  # None for the plain one
    widened: bool


class Trace(NamedTuple):
    """The fits behind an answer, whole, so that more can be read from them."""

    plan: Plan
    blocks: list[Block]
    duplicates: Duplicates | None


class Answer(NamedTuple):
    estimates: Estimates
    engine: str  # that took the first pass
    trace: Trace | None = None


@survives_its_engine
def evaluate(stack: Stack, request: Request, execution: Execution) -> list[Answer]:
    """Return the estimates at every query, under each bandwidth."""
    answers: dict[int, Answer] = {}
    with full_precision(stack.y):
        each_its_own = request.left_out is not None or request.for_gradient
        alone = stack.space.problems == 1 and not each_its_own
        duplicates = find_duplicates(request.queries) if alone else None
        if duplicates is not None:
            count, request = request.count, request.only(duplicates.distinct)
            if execution.on_progress:
                execution.on_progress((count - request.count) * len(request.bandwidths))
        for together in bandwidths_that_share_a_pass(stack, request):
            own = replace(request, bandwidths=tuple(request.bandwidths[j] for j in together))
            plan = Plan.first(stack, own, execution.engine, execution.dtype)
            trace = Trace(plan, [], duplicates) if request.keep else None
            results = [Estimates.blank(request, stack.y) for _ in together]
            for block in _local_fits(plan):
                _record(block, results[block.which])
                if trace:
                    trace.blocks.append(block._replace(fits=block.fits._replace(estimates=None)))
                if execution.on_progress:
                    execution.on_progress(int(stack.space.xp.count_nonzero(_finished(block))))
            for which, found in zip(together, results, strict=True):
                found = found if duplicates is None else found.at(duplicates.inverse)
                answers[which] = Answer(found, plan.engine.name, trace)
    return [answers[which] for which in sorted(answers)]


@survives_its_engine
def spread_from(trace: Trace, request: Request, execution: Execution) -> Estimates:
    """Return the variances and kernel sums at the queries of a trace, solving few fits again."""
    plan, duplicates = trace.plan, trace.duplicates
    stack, xp = plan.stack, plan.space.xp
    request = replace(
        plan.request, row_factors=request.row_factors, row_values=request.row_values, keep=False
    )
    found, redone = Estimates.blank(request, stack.y), []

    def work(block: Block) -> Array:
        ids, pending = xp.reshape(block.cells.queries, (-1,)), _finished(block)
        if block.way is not None and not why_unusable(block.way.engine.name, stack.y):
            with full_precision(stack.y):
                accurate, *parts = spread_again(stack, request, block.cells, block.way, block.fits)
            done = xp.nonzero(pending & accurate)[0]
            for whole, part in zip((found.variance, found.kernel_sums), parts, strict=True):
                if whole is not None:
                    put(whole, gather(ids, done), gather(part, done))
            pending &= ~accurate
        return ids[pending]

    for block, ids in zip(
        trace.blocks, map_blocks(work, trace.blocks, plan.threads()), strict=True
    ):
        redone.append(ids)
        if execution.on_progress:
            execution.on_progress(int(xp.count_nonzero(_finished(block))) - ids.shape[0])
    ids = xp.sort(xp.concat(redone))
    if ids.shape[0]:
        found.put(ids, evaluate(stack, request.only(ids), execution)[0].estimates)
    return found if duplicates is None else found.at(duplicates.inverse)


def _finished(block: Block) -> Array:
    real = block.cells.real
    return block.fits.accepted & namespace(real).reshape(real, (-1,))


def _record(block: Block, results: Estimates) -> None:
    """Write down a block's fits. Those that were not accepted are overwritten by a later pass."""
    xp, (accepted, too_narrow, found, radius, _) = namespace(block.fits.radius), block.fits
    assert found is not None
    if results.radius is not None:
        found = found._replace(radius=xp.astype(xp.reshape(radius, (-1,)), results.radius.dtype))
    if block.widened or too_narrow is not None:
        far = xp.zeros_like(accepted) if too_narrow is None else accepted & too_narrow
        found = found._replace(status=xp.astype(far, xp.int8) * FAR + block.widened * WIDENED)
    results.put(xp.reshape(block.cells.queries, (-1,)), found)


class _Pending:
    """The queries that one bandwidth has not settled."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._xp = plan, plan.space.xp
        self._unsure: list[Array] = []
        self._too_narrow: list[Array] = []
        self._radius: Array | None = None

    def note(self, block: Block, wider: Array | None = None) -> Block:
        """Take the fits that were not accepted, and the radius to try next: by default, double."""
        xp, fits, ids = self._xp, block.fits, self._xp.reshape(block.cells.queries, (-1,))
        failed = xp.reshape(block.cells.real, (-1,)) & ~fits.accepted
        if fits.too_narrow is not None:
            narrow, failed = failed & fits.too_narrow, failed & ~fits.too_narrow
            wider = xp.reshape(2 * fits.radius if wider is None else wider, (-1,))
            self.widen(ids[narrow], wider[narrow])
        self._unsure.append(ids[failed])
        return block

    def widen(self, ids: Array, radius: Array) -> None:
        if self._radius is None:
            self._radius = self._xp.zeros_like(self._plan.request.queries[0, :])
        put(self._radius, ids, self._xp.astype(radius, self._radius.dtype))
        self._too_narrow.append(ids)

    def take_unsure(self) -> Array:
        ids, self._unsure = self._joined(self._unsure), []
        return ids

    def take_too_narrow(self) -> tuple[Array, Array]:
        """Return them, and for every query the radius that is next."""
        ids, self._too_narrow = self._joined(self._too_narrow), []
        return ids, self._radius

    def _joined(self, parts: list[Array]) -> Array:
        xp, space = self._xp, self._plan.space
        ids = xp.concat(parts) if parts else xp.arange(0, device=device_of(space.x))
        return ids if space.problems == 1 else xp.sort(ids)


def _local_fits(plan: Plan) -> Iterator[Block]:
    """Yield blocks of fits until each query has been accepted once under each bandwidth."""
    request, xp, ids = plan.request, plan.space.xp, None
    pending = [_Pending(plan) for _ in request.bandwidths]
    if request.start_radius is not None:
        ids, wide = (xp.nonzero((request.start_radius > 0) == given)[0] for given in (False, True))
        pending[0].widen(wide, gather(request.start_radius, wide))
    if request.count if ids is None else ids.shape[0]:
        for block in _fast_pass(plan, ids, None):
            yield pending[block.which].note(block)
    for which, own in enumerate(pending):
        for block in _settle(plan, which, own):
            yield block._replace(which=which)


def _settle(plan: Plan, which: int, pending: _Pending) -> Iterator[Block]:
    """Try ever more accurate ways on the unsure queries, then the same on those to be widened."""
    ids, radius = pending.take_unsure(), None
    while True:
        if ids.shape[0]:
            single = plan.under(which)
            for each in ([] if radius is None else [single]) + single.retries():
                if each.repays(ids.shape[0]):
                    yield from map(pending.note, _fast_pass(each, ids, radius))
                    ids = pending.take_unsure()
        if ids.shape[0]:
            yield from starmap(pending.note, _plain_pass(single, ids, radius))
        ids, radius = pending.take_too_narrow()
        if not ids.shape[0]:
            return


def _fast_pass(plan: Plan, ids: Array | None, radius: Array | None) -> Iterator[Block]:
    stack, request, way = plan.stack, plan.request, plan.way()

    def work(cells: Cells) -> list[Block]:
        with full_precision(stack.y):
            given = None if radius is None else gather(radius, cells.queries)
            each = moment_fits(stack, request, cells, way, given)
        return [Block(j, cells, fits, way, radius is not None) for j, fits in enumerate(each)]

    return chain.from_iterable(map_blocks(work, plan.cells(ids, radius), plan.threads(ids)))


def _plain_pass(plan: Plan, ids: Array, radius: Array | None) -> Iterator[tuple[Block, Array]]:
    def work(cells: Cells) -> tuple[Block, Array]:
        with full_precision(ids):
            given = None if radius is None else gather(radius, cells.queries)
            fits, wider = plain_fits(plan.stack, plan.request, cells, given)
        return Block(0, cells, fits, None, radius is not None), wider

    return map_blocks(work, plan.single_cells(ids, radius), plan.threads(ids, plain=True))
