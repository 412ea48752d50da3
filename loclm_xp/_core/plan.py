"""How a job is cut up: its engine, whether rows are pruned, and the sizes of cells and blocks.

Nothing here changes a result, only how soon it comes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from .._backend import Array, block_elements, contract, float32_is_reduced, gather, is_numpy, on_gpu
from .._engines import Job, choose_engine
from .._engines.base import Engine
from .cells import Budget, Cells, cells_of_all_rows
from .fast import Frame
from .line import line_cells
from .model import Model, Request
from .pruning import pruned_cells
from .radius import Rule, ranks_needed
from .rows import SMALLEST_LEAF, one_leaf, row_order
from .threads import thread_limit
from .tree import spatial_order

_TINY = 1 << 16  # pairs that are not worth planning for
_GPU_SEARCH = 2e10  # pairs that a GPU should visit in the time it takes to launch the pruning
_THREAD_MEMORY = 1 << 26  # elements that the threads may hold together, if the data is smaller


@dataclass(frozen=True)
class Plan:
    """One pass over some queries."""

    model: Model
    request: Request
    engine: Engine
    dtype: Any
    neighbours: float  # about how many rows have weight
    prune: bool
    one_origin: bool = False  # all cells share it, and with it one copy of the rows
    cell: int = 1  # the most queries in a cell

    @classmethod
    def first(cls, model: Model, request: Request, engine: str, dtype: Any) -> Self:
        """Return the plan for the first pass over all the queries."""
        neighbours, prune, on_line = _survey(model, request)
        pairs = request.queries.shape[1] * _candidates(model, neighbours, prune)
        chosen = choose_engine(engine, _job(model, pairs, on_line))
        if chosen.name == "array" and float32_is_reduced(model.x):
            dtype = model.x.dtype
        # A wide neighbourhood is never many radii from the middle of the data.
        wide = neighbours >= model.rows / 5 or len(model.distance_on) > 5
        one_origin = wide and not prune and not chosen.running
        plan = cls(model, request, chosen, dtype, neighbours, prune, one_origin)
        return replace(plan, cell=plan._largest_cell())

    def retries(self, request: Request) -> Iterator[Self]:
        """Yield passes for rejected queries, each more accurate and slower than the last."""
        plan = replace(self, request=request, dtype=self.model.x.dtype)
        if plan.dtype != self.dtype:
            yield plan
        if plan.engine.running:
            plan = replace(plan, engine=choose_engine("numba", _job(self.model, 0)))
        for cell in (256, 16):
            if cell < self.cell or self.one_origin:
                yield replace(plan, cell=min(cell, self.cell), one_origin=False)

    def repays(self, rejected: int) -> bool:
        """Return whether a pass costs less than taking its queries straight to the careful way."""
        return rejected >= 8 or (rejected > 1 and rejected * self._candidates > _TINY)

    def threads(self, careful: bool = False) -> int:
        """Return how many blocks may be in hand at once."""
        model = self.model
        if not is_numpy(model.x) or model.rows * self.request.queries.shape[1] <= _TINY:
            return 1
        width = _row_width(model) * (4 if careful else 2)
        if self.one_origin and not careful:
            width = len(model.distance_on) // 2 + 4  # an engine's own scratch
        each = self._candidates * width + (0 if careful else 3 * self.cell * self._sums)
        budget = max(_THREAD_MEMORY, 8 * model.x.size)
        return max(1, min(thread_limit(), int(budget // each)))

    def shared_frame(self) -> Frame | None:
        if not self.one_origin:
            return None
        rows = one_leaf(self.model).candidates(None)
        return Frame.about(rows.x, self.model, rows, self.dtype)

    def cells(self, ids: Array) -> Iterator[Cells]:
        """Yield the blocks of cells for the queries `ids`."""
        model, request = self.model, self.request
        pairs = math.inf if self.engine.running else _block_work(model) / (self._sums + 20)
        budget = Budget(self.cell, block_elements(model.x), pairs, _row_width(model), self._sums)
        ids = self._in_order(ids)
        if self.engine.running:
            return line_cells(model, request.rules, request.queries, ids, budget, self._leaf)
        if self.prune:
            return pruned_cells(model, request.rules, request.queries, ids, budget, self._leaf)
        return cells_of_all_rows(model, ids, budget)

    def single_cells(self, ids: Array, radius: Array | None) -> Iterator[Cells]:
        """Yield cells of one query, for the careful way. `radius` replaces the rule's."""
        model, request = self.model, self.request
        width = 2 * _row_width(model) + (len(model.terms) if request.slopes else 0)
        budget = Budget(1, block_elements(model.x), math.inf, width, len(model.terms) ** 2)
        if not self.prune:
            return cells_of_all_rows(model, ids, budget)
        if radius is not None:
            radius = model.xp.where(radius > 0, radius, model.xp.inf)
        return pruned_cells(model, request.rules, request.queries, ids, budget, self._leaf, radius)

    @property
    def _leaf(self) -> int:
        """Rows in a leaf: a small share of a neighbourhood."""
        return max(SMALLEST_LEAF, 1 << int(math.log2(max(self.neighbours / 16, 1))))

    @property
    def _candidates(self) -> int:
        return _candidates(self.model, self.neighbours, self.prune)

    @property
    def _sums(self) -> int:
        """The sums of a query."""
        return self.model.products.left.size * len(self.request.rules)

    def _largest_cell(self) -> int:
        model, count = self.model, self.request.queries.shape[1]
        by_memory = max(8, 2 * block_elements(model.x) // self._sums)
        if all(math.isinf(rule.fixed) for rule in self.request.rules):
            return by_memory  # it costs as much as one query
        if self.engine.running:
            cell = 1 << 17
        else:
            work, most = 16 * _block_work(model), 1 << 9
            if on_gpu(model.x):
                work, most = _block_work(model), 1 << (20 if self.one_origin else 14)
            cell = min(work // (self._candidates * (self._sums + 20)), most)
        return min(by_memory, max(cell, 64), max(-(-count // self.threads()), 16))

    def _in_order(self, ids: Array) -> Array:
        """Return the queries in spatial order, as finely as anything gains by it."""
        model, queries, count = self.model, self.request.queries, ids.shape[0]
        if self.prune or self.engine.running:
            if queries is model.x and count == model.rows:
                return row_order(model)
            finest = SMALLEST_LEAF
        elif (
            self.engine.group and model.rows >= 1024 and math.isfinite(self.request.rules[0].fixed)
        ):
            finest = self.engine.group
        elif self.one_origin or count <= self.cell:
            return ids
        else:
            finest = self.cell
        return gather(ids, spatial_order(model.locate(gather(queries, ids)), finest))


def rules_that_share_a_pass(model: Model, request: Request) -> list[tuple[Rule, ...]]:
    """Group the rules. Those that visit every pair share their distances; others go alone."""
    if len(request.rules) == 1:
        return [request.rules]
    alone = [
        rule
        for rule in request.rules
        if not rule.shares or any(_survey(model, replace(request, rules=(rule,)))[1:])
    ]
    together = sorted(set(request.rules) - set(alone), key=lambda rule: rule.shares)
    return [(rule,) for rule in dict.fromkeys(alone)] + ([tuple(together)] if together else [])


def _survey(model: Model, request: Request) -> tuple[float, bool, bool]:
    """Return about how many rows have weight, whether to prune, and whether running sums apply."""
    rows, count, columns = model.rows, request.queries.shape[1], len(model.distance_on)
    tiny = rows * count <= _TINY
    neighbours = rows if tiny else _neighbours(model, request)
    # Ordering the rows costs as much as dozens of queries do, or thousands if it saves little.
    saves_much = columns == 1 or neighbours < rows / 50
    worth_sorting = count >= (48 if saves_much else 4096) or "spatial" in model.orders
    if on_gpu(model.x) and rows * count < _GPU_SEARCH and neighbours > rows / 10_000:
        worth_sorting = False
    prune = worth_sorting and rows >= 2048 and _with_margin(model, neighbours) < 1.3 * rows
    polynomial = model.kernel.compact and all(math.isfinite(rule.fixed) for rule in request.rules)
    return neighbours, prune, columns == 1 and polynomial and (worth_sorting or tiny)


def _with_margin(model: Model, neighbours: float) -> float:
    """Return about how many rows the boxes that hold a neighbourhood do."""
    return float((neighbours + 32) * 2.0 ** min(len(model.distance_on), 64))


def _candidates(model: Model, neighbours: float, prune: bool) -> int:
    """Return about how many rows a cell visits."""
    return int(min(model.rows, _with_margin(model, neighbours))) if prune else model.rows


def _job(model: Model, pairs: float, on_line: bool = False) -> Job:
    return Job(model.x, pairs * (model.products.left.size + 50), on_line)


def _row_width(model: Model) -> int:
    return len(model.terms) + model.y.shape[0] + len(model.distance_on)


def _block_work(model: Model) -> int:
    """Return the multiply-adds in a block: enough to hide its overhead."""
    return 1 << (42 if on_gpu(model.x) else 29)


def _neighbours(model: Model, request: Request) -> float:
    """Return about how many rows have weight at a query."""
    xp, rules, kernel = model.xp, request.rules, model.kernel
    if any(math.isinf(rule.fixed) for rule in rules):
        return model.rows
    if any(rule.shares for rule in rules):
        growth = 1 if kernel.compact else kernel.edge ** (min(len(model.distance_on), 16) / 2)
        return float(min(model.rows, (ranks_needed(rules, kernel)[-1] + 1) * growth))
    rows = model.locate(model.x[:, :: max(1, model.rows // 2048)])
    queries = model.locate(request.queries[:, :: max(1, request.queries.shape[1] // 16)])
    differences = rows[:, None, :] - queries[:, :, None]
    reach = kernel.reach(max(rule.fixed for rule in rules), 0.0)
    within = xp.count_nonzero(contract(differences, differences) <= reach**2)
    return int(within) * model.rows / (rows.shape[1] * queries.shape[1])
