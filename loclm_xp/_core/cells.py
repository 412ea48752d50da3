"""Cells: groups of nearby queries that share an origin and a list of candidate rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._backend import Array, clamp, device_of, gather, indices, namespace, to_numpy
from .model import Model
from .rows import Layout, one_leaf

_WIDEST_GROUP = 16  # cells come in multiples of this many queries, which fill vector registers


@dataclass(frozen=True)
class Cells:
    """A block of cells of one shape: the unit of work."""

    queries: Array  # (C, Q) positions among the queries; padding repeats one
    real: Array  # (C, Q): false for padding
    layout: Layout
    leaves: Array | None  # (C, K), or None for all rows

    @classmethod
    def of_runs(
        cls, ids: Array, start: Array, stop: Array, size: int, layout: Layout, leaves: Array | None
    ) -> "Cells":
        """Make cells of `size` from the runs ids[start:stop]."""
        xp = namespace(ids)
        positions = start[:, None] + xp.arange(size, device=device_of(ids))
        last = stop[:, None] - 1
        return cls(gather(ids, xp.minimum(positions, last)), positions <= last, layout, leaves)


@dataclass(frozen=True)
class Budget:
    """How large cells and blocks may be."""

    cell: int  # queries in a cell
    elements: int  # in the largest temporary of a block
    pairs: float  # in a block; it bounds the wait after Ctrl-C
    row_width: int  # elements held for each candidate row
    query_width: int  # and for each query

    def cells_per_block(self, queries: int, rows: int) -> int:
        by_memory = self.elements // (rows * self.row_width + queries * self.query_width)
        return max(1, int(min(by_memory, self.pairs / (queries * rows))))


def cells_of_all_rows(model: Model, ids: Array, budget: Budget) -> Iterator[Cells]:
    """Cut the queries `ids` into equal cells, each with every row for a candidate."""
    xp, count, layout = model.xp, ids.shape[0], one_leaf(model)
    size = -(-count // -(-count // budget.cell))
    if count > size > _WIDEST_GROUP:
        size += -size % _WIDEST_GROUP
    step = size * budget.cells_per_block(size, model.rows)
    for first in range(0, count, step):
        start = xp.arange(first, min(first + step, count), size, device=device_of(ids))
        yield Cells.of_runs(ids, start, clamp(start + size, high=count), size, layout, None)


def alike(
    sizes: Array, chosen: Array | None = None, ratio: float = 1.4
) -> Iterator[tuple[Array, int]]:
    """Group positions by similar size, so that little is padded. Yields them and their largest."""
    host = to_numpy(sizes)
    order = np.arange(host.size) if chosen is None else np.flatnonzero(to_numpy(chosen))
    order = order[np.argsort(host[order], kind="stable")]
    ascending, start = host[order], 0
    while start < order.size:
        stop = int(np.searchsorted(ascending, ascending[start] * ratio + 4, side="right"))
        yield indices(np.sort(order[start:stop]), sizes), int(ascending[stop - 1])
        start = stop


def pieces(positions: Array, size: int) -> Iterator[Array]:
    """Cut an array along its last axis into nearly equal runs of at most `size`."""
    count = positions.shape[-1]
    step = -(-count // max(1, -(-count // max(1, size))))
    for start in range(0, count, max(1, step)):
        yield positions[..., start : min(start + step, count)]
