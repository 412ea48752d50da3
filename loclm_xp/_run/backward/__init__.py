"""Gradients of predictions, from the blocks of fits that gave them.

With b the coefficients and a = (X'WX)^-1 q held fixed, the expression

    q . b + sum_i w_i (a . x_i) (y_i - b . x_i) - a' (any ridge penalty) b

equals the prediction and has the same first derivatives. So nothing is differentiated through
the solve, and rank loss, widening and the plain way need no gradient code of their own.
With a likelihood, the residual is y* minus the mean at b . x, and W has the curvature in it.
"""

from collections.abc import Iterator

from ..._backend import (
    Array,
    add_at,
    full_precision,
    indices,
    on_gpu,
    put,
)
from ..._backend import contract as contract
from ..._backend import dot as dot
from ..._backend import flat as flat
from ..._backend import gather as gather
from ..._backend import namespace as namespace
from ..._backend import select as select
from ..._backend.threads import map_blocks
from ..._geometry.bandwidth import per_cell as per_cell
from ..._geometry.rounds import by_turning as by_turning
from ..._geometry.rounds import turned as turned
from ..._geometry.space import of_problems as of_problems
from ..._geometry.space import push_away as push_away
from ..._local.newton import Shrinkage as Shrinkage
from ..._local.ridge import Scatter as Scatter
from ..._local.ridge import penalty_slopes as penalty_slopes
from ..._local.ridge import products as products
from ..._local.ridge import pull_back_products as pull_back_products
from ..._local.stack import Candidates as Candidates
from ..._moments.engines.base import ERROR as ERROR
from ..._moments.engines.base import GAIN as GAIN
from ..._moments.engines.base import HIT as HIT
from ..._moments.engines.base import PULL as PULL
from ..._moments.engines.base import WEIGHT as WEIGHT
from ..._moments.engines.base import Engine as Engine
from ..._moments.engines.base import Pairs as Pairs
from ..._moments.engines.base import Wanted as Wanted
from ..._moments.engines.base import Weighting as Weighting
from ..._moments.engines.failures import survives_its_engine
from ..driver import Trace
from ..passes import Block
from ..plan import Plan as Plan
from .block import Gradients, block_gradients

_PAIRS = 1 << 22  # in a piece of work on the CPU


@survives_its_engine
def gradients(trace: Trace, engine: str, upstream: Array) -> Gradients:
    """Return the gradients, given those of the predictions (t, m)."""
    plan, space, xp = trace.plan.on(engine), trace.plan.space, trace.plan.space.xp
    arrays = (space.x, plan.stack.y, plan.stack.prior, space.metric, plan.request.queries)
    arrays += (plan.request.aims,) if plan.stack.loss else ()
    total = Gradients(*(xp.zeros(a.shape, dtype=a.dtype, device=a.device) for a in arrays))
    with full_precision(space.x):
        anchors = _anchors(trace)

        def work(piece: tuple[Block, slice]) -> tuple[Block, slice, Gradients]:
            with full_precision(space.x):
                return *piece, block_gradients(plan, *piece, upstream, anchors)

        for (_, cells, *_), run, part in map_blocks(work, _pieces(trace), plan.threads()):
            rows = cells.row_numbers()
            for whole, own in zip(total[:3], part[:3], strict=True):
                own = own if cells.leaves is not None else xp.sum(own, axis=-2)
                add_at(xp.reshape(whole, (-1, space.problems * space.rows)), rows, own)
            add_at(total.metric, indices(cells.problems, rows), part.metric)
            add_at(total.queries, cells.queries[:, run], part.queries)
            if total.aims is not None:
                add_at(total.aims[None, :], cells.queries[:, run], part.aims)
    return total


def _pieces(trace: Trace) -> Iterator[tuple[Block, slice]]:
    """Yield the blocks that have accepted fits, the largest in runs of their queries."""
    for block in trace.blocks:
        (count, size), leaves = block.cells.real.shape, block.cells.leaves
        rows = count * block.cells.layout.shape[1] * (1 if leaves is None else leaves.shape[1])
        step = size if on_gpu(block.cells.real) else max(256, _PAIRS // rows)
        step = -(-size // -(-size // step))
        if len(trace.blocks) == 1 or trace.plan.space.xp.any(block.fits.accepted):
            yield from ((block, slice(start, start + step)) for start in range(0, size, step))


def _anchors(trace: Trace) -> Array:
    """Return (any, m) the distances that set each query's radius, as last found."""
    queries, xp = trace.plan.request.queries, trace.plan.space.xp
    shape = (len(trace.plan.request.bandwidths[0].ranks), queries.shape[1])
    anchors = xp.zeros(shape, dtype=queries.dtype, device=queries.device)
    for _, cells, fits, *_ in trace.blocks if shape[0] else ():
        if fits.whole and fits.whole.anchors is not None:
            put(anchors, cells.queries, xp.astype(fits.whole.anchors, anchors.dtype))
    return anchors
