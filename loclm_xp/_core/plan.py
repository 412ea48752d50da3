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
from .line import line_cells
from .model import Model, Request
from .pruning import pruned_cells
from .radius import Rule, ranks_needed
from .rows import SMALLEST_LEAF, row_order
from .threads import thread_limit
from .tree import spatial_order

_TINY = 1 << 16  # pairs that are not worth planning for
_THREAD_MEMORY = 1 << 26  # elements that all threads together may hold of copies of the rows


@dataclass(frozen=True)
class Plan:
    """One pass over some queries."""

    model: Model
    request: Request
    engine: Engine
    dtype: Any
    neighbours: float  # about how many rows have weight
    prune: bool
    threads: int
    cell: int  # the most queries in a cell

    @classmethod
    def first(cls, model: Model, request: Request, count: int, engine: str, dtype: Any) -> Self:
        """Return the plan for the first pass over `count` queries."""
        rows, columns = model.rows, len(model.distance_on)
        tiny = rows * count <= _TINY
        neighbours = rows if tiny else _neighbours(model, request)
        # Ordering the rows costs as much as dozens of queries do, or thousands if it saves little.
        saves_much = columns == 1 or neighbours < rows / 50
        worth_sorting = count >= (48 if saves_much else 4096) or "spatial" in model.orders
        prune = worth_sorting and rows >= 2048 and (neighbours + 32) * 2**columns < 1.3 * rows
        candidates = min(rows, (neighbours + 32) * 2**columns) if prune else rows
        features = model.terms.products(model.y.shape[0]).left.size
        on_line = columns == 1 and model.kernel.compact and (worth_sorting or tiny)
        bounded = all(_is_local(rule) for rule in request.rules)
        job = Job(model.x, count * candidates * (features + 50), on_line and bounded)
        chosen = choose_engine(engine, job)
        if chosen.name == "array" and float32_is_reduced(model.x):
            dtype = model.x.dtype
        threads = thread_limit() if is_numpy(model.x) and not tiny else 1
        threads = max(1, min(threads, int(_THREAD_MEMORY // (candidates * _row_width(model)))))
        if all(math.isinf(rule.fixed) for rule in request.rules):
            cell = 1 << 14
        else:
            cell = chosen.gpu_cell if on_gpu(model.x) else chosen.cell
            if not chosen.running:  # enough cells for the threads, none of them very long
                cell = min(cell, _block_work(model) * 16 // (int(candidates) * features))
            cell = max(min(cell, -(-count // threads)), 64)
        widest = 4 * block_elements(model.x) // (features * len(request.rules))
        cell = max(8, min(cell, widest))
        return cls(model, request, chosen, dtype, neighbours, prune, threads, cell)

    def retries(self, request: Request) -> Iterator[Self]:
        """Yield passes for rejected queries, each more accurate and slower than the last."""
        plan = replace(self, request=request, dtype=self.model.x.dtype)
        if plan.dtype != self.dtype:
            yield plan
        if plan.engine.running:
            job = Job(self.model.x, math.inf, on_line=False)
            plan = replace(plan, engine=choose_engine("numba", job))
        for cell in (256, 16):
            if cell < self.cell:
                yield replace(plan, cell=cell)

    def cells(self, ids: Array) -> Iterator[Cells]:
        """Yield the blocks of cells for the queries `ids`."""
        model, request = self.model, self.request
        features = model.terms.products(model.y.shape[0]).left.size * len(request.rules)
        pairs = math.inf if self.engine.running else _block_work(model) / (features + 20)
        budget = Budget(self.cell, block_elements(model.x), pairs, _row_width(model), features)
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

    def _in_order(self, ids: Array) -> Array:
        model, queries, count = self.model, self.request.queries, ids.shape[0]
        pruned = self.prune or self.engine.running
        finest = SMALLEST_LEAF if pruned else self.engine.group or self.cell
        if not pruned and (count <= finest or count * model.rows <= _TINY):
            return ids
        if pruned and queries is model.x and count == model.rows:
            return row_order(model)
        if not pruned and model.rows < 1024:  # too few rows to repay grouping queries finely
            finest = self.cell
        return gather(ids, spatial_order(model.locate(gather(queries, ids)), finest))


def _is_local(rule: Rule) -> bool:
    return math.isfinite(rule.fixed) and all(share <= 1 for _, share in rule.shares)


def _row_width(model: Model) -> int:
    return len(model.terms) + model.y.shape[0] + len(model.distance_on)


def _block_work(model: Model) -> int:
    """Return the multiply-adds in a block: enough to hide its overhead."""
    return 1 << (42 if on_gpu(model.x) else 29)


def _neighbours(model: Model, request: Request) -> float:
    """Return about how many rows have weight at a query."""
    xp, rules, kernel = model.xp, request.rules, model.kernel
    if not all(_is_local(rule) for rule in rules):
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
