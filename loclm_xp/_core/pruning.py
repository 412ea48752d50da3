"""Cells whose candidates are only the rows that can have weight.

Queries and rows each form a tree, and the two are descended together. A node's boxes bound
every distance to its rows, hence the radius, hence which nodes can matter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._backend import Array, clamp, device_of, gather, indices
from .cells import Budget, Cells, alike, pieces
from .model import Model
from .radius import Rule, radii
from .rows import Layout, leaves_of
from .tree import Boxes

_STEP = 2  # levels descended at once
# Splitting a cell of Q queries pays if it has over 1 + _SPLIT / Q times the rows of one query.
_SPLIT = 256


def pruned_cells(
    model: Model,
    rules: Sequence[Rule],
    queries: Array,
    ids: Array,
    budget: Budget,
    leaf: int,
    radius: Array | None = None,
) -> Iterator[Cells]:
    """Yield cells for the queries `ids`, which are in spatial order.

    With cells of one query, `radius` may give each a length to add to the rule's.
    """
    xp, layout = model.xp, leaves_of(model, leaf)
    if ("boxes", leaf) not in model.layouts:
        table = layout.table[: layout.columns, :-1, :]
        places = model.locate(xp.reshape(table, (layout.columns, -1)))
        model.layouts["boxes", leaf] = Boxes.pyramid(places, places, leaf)
    tree = model.layouts["boxes", leaf]
    places = model.locate(gather(queries, ids))
    slack = xp.abs(places) * (16 * xp.finfo(places.dtype).eps)  # covers rounding of the places
    groups = Boxes.pyramid(places - slack, places + slack)
    search = _Search(model, rules, ids, budget, layout, tree, groups, radius)
    level = 0 if budget.cell == 1 else len(groups) - 1
    members = xp.arange(groups[level].count, device=device_of(ids))
    root = xp.zeros((members.shape[0], 1), dtype=members.dtype, device=device_of(ids))
    yield from search.refine(level, len(tree) - 1, members, root, None, split=False)


@dataclass(frozen=True)
class _Search:
    model: Model
    rules: Sequence[Rule]
    ids: Array
    budget: Budget
    layout: Layout
    tree: list[Boxes]  # of rows; a tier indexes it
    groups: list[Boxes]  # of queries; a level indexes it
    radius: Array | None

    def refine(
        self, level: int, tier: int, members: Array, nodes: Array, least: Array | None, split: bool
    ) -> Iterator[Cells]:
        """Take groups (G,) and their candidate nodes (G, K) one step down."""
        xp, finer = self.model.xp, max(tier - _STEP, 0)
        fan = 4**_STEP if split else 2**_STEP
        slots = xp.arange(members.shape[0], device=device_of(members))
        for part in pieces(slots, self.budget.elements // (fan * nodes.shape[1])):
            group, below = gather(members, part), level
            if split:
                below = self._next_level(level)
                children = self.groups[below].children(group, self.groups[level])
                exists = children < self.groups[below].count
                group, part = children[exists], xp.broadcast_to(part[:, None], exists.shape)[exists]
            candidates = self.tree[finer].children(gather(nodes, part, axis=0), self.tree[tier])
            candidates = xp.reshape(candidates, (part.shape[0], -1))
            yield from self._sift(
                below, finer, group, candidates, None if least is None else gather(least, part)
            )

    def _next_level(self, level: int) -> int:
        largest = self.budget.cell.bit_length() - 1
        return max(level - _STEP, largest if level > largest else 0)

    def _sift(
        self, level: int, tier: int, members: Array, nodes: Array, least: Array | None
    ) -> Iterator[Cells]:
        """Drop the nodes that cannot matter, then emit each group or refine it."""
        xp, size, tree = self.model.xp, self.groups[level].size, self.tree[tier]
        needed = self._needed(level, tree, members, nodes)
        counts = xp.count_nonzero(needed, axis=1)
        split = xp.full(counts.shape, size > self.budget.cell, device=device_of(counts))
        if tier == 0 and 1 < size <= self.budget.cell:
            if least is None:
                middle = clamp(members * size + size // 2, high=self.ids.shape[0] - 1)
                least = xp.count_nonzero(self._needed(0, tree, middle, nodes), axis=1)
            split = counts * size > least * (size + _SPLIT)
        nodes = xp.sort(xp.where(needed, nodes, tree.count), axis=1, stable=False)
        for splitting in (False, True):
            for chosen, width in alike(counts, split if splitting else ~split):
                group = gather(members, chosen)
                kept = gather(nodes[:, : max(width, 1)], chosen, axis=0)
                if splitting or tier:
                    inherited = None if least is None else gather(least, chosen)
                    yield from self.refine(level, tier, group, kept, inherited, splitting)
                else:
                    yield from self._emit(size, group, kept)

    def _needed(self, level: int, tree: Boxes, members: Array, nodes: Array) -> Array:
        """Return which nodes (G, K) may hold a row that some query of the group needs."""
        xp, boxes, kernel = self.model.xp, self.groups[level], self.model.kernel
        near, far = tree.distances(nodes, gather(boxes.low, members), gather(boxes.high, members))
        bounds = []

        def upper_bounds(ranks: list[int]) -> Array:
            # Any j + 1 full nodes hold the rows up to rank j * size.
            full = xp.where(nodes < self.model.rows // tree.size, far, xp.inf)
            ordered = xp.sort(full, axis=1, stable=False)
            beyond = xp.full_like(ordered[:, 0], xp.inf)
            at = [rank // tree.size for rank in ranks]
            found = xp.sqrt(xp.stack([ordered[:, j] if j < nodes.shape[1] else beyond for j in at]))
            bounds.append(found[-1, :])
            return found

        radius, nearest = radii(self.rules, kernel, upper_bounds, near[:, 0])
        radius = xp.max(radius, axis=0)
        if self.radius is not None:
            radius = radius + gather(self.radius, members)
        reach = kernel.reach(radius, nearest)
        if bounds:
            reach = xp.maximum(reach, bounds[0])
        return (near <= (reach[:, None] * 1.00001) ** 2) & (nodes < tree.count)

    def _emit(self, size: int, members: Array, leaves: Array) -> Iterator[Cells]:
        count, rows = self.ids.shape[0], leaves.shape[1] * self.tree[0].size
        width, slots = min(size, count), indices(range(members.shape[0]), members)
        for part in pieces(slots, self.budget.cells_per_block(width, rows)):
            start = gather(members, part) * size
            stop = clamp(start + size, high=count)
            yield Cells.of_runs(
                self.ids, start, stop, width, self.layout, gather(leaves, part, axis=0)
            )
