"""A quick look at a job: which pairs it must visit, and about how much work that is."""

from typing import NamedTuple

from .._backend import (
    contract,
    is_numpy,
    on_gpu,
)
from .._geometry.bandwidth import ranks_needed
from .._geometry.space import Space
from .._local.links import Link
from .._local.request import Request
from .._local.stack import Stack

_GPU_SEARCH = 3e10  # pairs that a GPU should visit in the time it takes to launch the pruning
TINY = 1 << 16  # pairs that are not worth planning for


class Survey(NamedTuple):
    """What a quick look at a job shows."""

    neighbours: float  # about how many rows have weight
    prune: bool
    on_line: bool  # running sums apply


def work_for(stack: Stack, request: Request) -> float:
    """Return about how many multiply-adds a request takes, where one column is as good as free."""
    survey = survey_of(stack, request)
    is_free = (survey.on_line and is_numpy(stack.y)) or (
        request.bandwidths[0].is_infinite and not stack.loss
    )
    return 0 if is_free else work_of(stack, request, survey)


def work_of(stack: Stack, request: Request, survey: Survey) -> float:
    pairs = request.count * candidates_of(stack.space, survey) * turns_of(stack)
    return float(pairs * (stack.products.left.size + 50))


def turns_of(stack: Stack) -> int:
    """Return about how many times each pair is visited."""
    return 1 if stack.loss is None else 25 if stack.loss.link is Link.SIGN else 6


def survey_of(stack: Stack, request: Request) -> Survey:
    space = stack.space
    rows, count, columns = space.rows, request.count, len(space.distance_on)
    tiny, alone = rows * count <= TINY, space.problems == 1
    neighbours = rows if tiny or not alone else _neighbours(space, request)
    # Ordering the rows costs as much as dozens of queries do, or thousands if it saves little.
    saves_much = columns == 1 or neighbours < rows / 50
    worth_sorting = count >= (48 if saves_much else 4096) * space.problems or space.is_ordered
    if on_gpu(space.x) and rows * count < _GPU_SEARCH:
        worth_sorting = False
    prune = (
        alone and worth_sorting and rows >= 2048 and _with_margin(space, neighbours) < 1.3 * rows
    )
    polynomial = space.kernel.compact and not any(each.is_infinite for each in request.bandwidths)
    on_line = columns == 1 and polynomial and not stack.loss and (worth_sorting or tiny)
    return Survey(neighbours, prune, on_line)


def _with_margin(space: Space, neighbours: float) -> float:
    """Return about how many rows the boxes that hold a neighbourhood do."""
    return float((neighbours + 32) * 2.0 ** min(len(space.distance_on), 64))


def candidates_of(space: Space, survey: Survey) -> int:
    """Return about how many rows a cell visits."""
    reached = _with_margin(space, survey.neighbours) if survey.prune else space.rows
    return int(min(space.rows, reached))


def _neighbours(space: Space, request: Request) -> float:
    """Return about how many of one problem's rows have weight at a query."""
    bandwidths, kernel = request.bandwidths, space.kernel
    if any(bandwidth.is_infinite for bandwidth in bandwidths):
        return space.rows
    if any(bandwidth.ranks.size for bandwidth in bandwidths):
        growth = 1 if kernel.compact else kernel.edge ** (min(len(space.distance_on), 16) / 2)
        return float(min(space.rows, (ranks_needed(bandwidths, kernel).max() + 1) * growth))
    rows = space.coords(space.x[:, 0, :: max(1, space.rows // 2048)])
    queries = space.coords(request.queries[:, :: max(1, request.count // 16)])
    differences = rows[:, None, :] - queries[:, :, None]
    reach = kernel.reach(max(float(bandwidth.fixed[0]) for bandwidth in bandwidths), 0.0)
    within = space.xp.count_nonzero(contract(differences, differences) <= reach**2)
    return int(within) * space.rows / (rows.shape[1] * queries.shape[1])
