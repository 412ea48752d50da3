"""Cells on a line, where the rows that can have weight are a run of the sorted rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._backend import Array
from .cells import Budget, Cells, alike, pieces
from .model import Model
from .radius import Rule, ranks_needed
from .rows import leaves_of


def line_cells(
    model: Model, rules: Sequence[Rule], queries: Array, ids: Array, budget: Budget, leaf: int
) -> Iterator[Cells]:
    """Yield cells about a neighbourhood wide for the sorted queries `ids` (NumPy only)."""
    layout, column, scale = leaves_of(model, leaf), model.distance_on[0], abs(model.metric[0])
    rows = layout.table[column].ravel()[: model.rows]
    places = queries[column].take(ids)
    ranks = ranks_needed(rules, model.kernel)
    if ranks:
        fences = np.searchsorted(places, rows[:: 2 * max(ranks[0], 8)])
    else:
        reach = max(rule.fixed for rule in rules) / scale
        strip = np.floor((places - places[places.size // 2]) / (4 * reach))
        fences = np.flatnonzero(np.diff(strip)) + 1
    fences = np.unique(np.r_[fences, 0, places.size])
    # Runs that are too long are cut into equal parts.
    parts = -(-np.diff(fences) // budget.cell)
    fences = np.interp(np.arange(parts.sum() + 1), np.r_[0, parts.cumsum()], fences).astype(int)
    start, stop = fences[:-1], fences[1:]

    low, high = places[start], places[stop - 1]
    slack = 4 * np.spacing(np.maximum(abs(low), abs(high)))
    low, high = low - slack, high + slack
    if ranks:
        # The run of nearest rows moves up by one where a query passes one of these midpoints.
        length = ranks[-1] + 1
        turns = (rows[:-length] + rows[length:]) / 2
        first = np.minimum(np.searchsorted(turns, low), np.searchsorted(rows, low))
        last = np.maximum(np.searchsorted(turns, high) + length, np.searchsorted(rows, high))
    else:
        first, last = (
            np.searchsorted(rows, low - reach) - 1,
            np.searchsorted(rows, high + reach) + 1,
        )
    first, last = first.clip(0) // leaf, -(-last.clip(max=model.rows) // leaf)

    for same_size, size in alike(stop - start):
        for same_width, width in alike((last - first)[same_size]):
            for part in pieces(same_size[same_width], budget.cells_per_block(size, width * leaf)):
                leaves = (first[part, None] + np.arange(width)).clip(max=layout.table.shape[1] - 1)
                yield Cells.of_runs(ids, start[part], stop[part], size, layout, leaves)
