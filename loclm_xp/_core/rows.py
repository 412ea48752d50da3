"""Training rows arranged in leaves, so that a cell's candidates are gathered in one step."""

from dataclasses import dataclass
from typing import NamedTuple

from .._backend import Array, clamp, device_of, gather, namespace
from .model import Model
from .tree import spatial_order

SMALLEST_LEAF = 8


class Candidates(NamedTuple):
    """The rows of each cell of a block. The axis C has length 1 where all cells share them."""

    x: Array  # (d, C, N)
    y: Array  # (t, C, N)
    prior: Array  # (C, N)
    padding: Array | None  # (C, N): true where there is no row


@dataclass(frozen=True)
class Layout:
    """x, y and the prior weight of the rows, in `order`. A negative weight marks padding."""

    table: Array  # (d + t + 1, leaves, leaf)
    order: Array  # (n,)
    columns: int

    def candidates(self, leaves: Array | None) -> Candidates:
        """Return the rows in leaves (C, K), or all rows."""
        xp, table, padding = namespace(self.table), self.table, None
        if leaves is not None:
            table = xp.reshape(gather(table, leaves, axis=1), (table.shape[0], leaves.shape[0], -1))
            padding = table[-1, ...] < 0
        prior = table[-1, ...] if padding is None else clamp(table[-1, ...], 0.0)
        return Candidates(table[: self.columns, ...], table[self.columns : -1, ...], prior, padding)

    def row_numbers(self, leaves: Array | None) -> Array:
        """Return which training row (C, N) each candidate is; padding repeats one."""
        if leaves is None:
            return self.order[None, :]
        xp, leaf = namespace(leaves), self.table.shape[2]
        positions = leaves[..., None] * leaf + xp.arange(leaf, device=device_of(leaves))
        positions = clamp(
            xp.reshape(positions, (leaves.shape[0], -1)), high=self.order.shape[0] - 1
        )
        return gather(self.order, positions)


def row_order(model: Model) -> Array:
    """Return the spatial order of the training rows."""
    if "spatial" not in model.orders:
        model.orders["spatial"] = spatial_order(model.locate(model.x), SMALLEST_LEAF)
    return model.orders["spatial"]


def one_leaf(model: Model) -> Layout:
    """Return all rows as one leaf, grouped by level so that most dummies are zero over a run."""
    if None not in model.layouts:
        xp, factors = model.xp, model.terms.factor_of
        table = xp.concat([model.x, model.y, model.prior[None, :]])
        order = xp.arange(model.rows, device=device_of(table))
        for factor in sorted({f for f in factors if f is not None}):
            dummies = [column for column, f in enumerate(factors) if f == factor]
            level = sum(number * table[column, :] for number, column in enumerate(dummies, 1))
            order = gather(order, xp.argsort(gather(level, order), stable=True))
        if any(factor is not None for factor in factors):
            table = gather(table, order)
        model.layouts[None] = Layout(table[:, None, :], order, model.x.shape[0])
    return model.layouts[None]


def leaves_of(model: Model, leaf: int) -> Layout:
    """Return the rows in spatial order and leaves of `leaf`, followed by one leaf of padding."""
    if leaf not in model.layouts:
        xp, order, rows = model.xp, row_order(model), model.rows
        columns, leaves = model.x.shape[0], -(-rows // leaf) + 1
        shape = (columns + model.y.shape[0] + 1, leaves * leaf)
        table = xp.empty(shape, dtype=model.x.dtype, device=device_of(order))
        table[:columns, :rows] = gather(model.x, order)
        table[columns:-1, :rows] = gather(model.y, order)
        table[-1, :rows] = gather(model.prior, order)
        table[:-1, rows:] = table[:-1, rows - 1 : rows]
        table[-1, rows:] = -1.0
        model.layouts[leaf] = Layout(xp.reshape(table, (-1, leaves, leaf)), order, columns)
    return model.layouts[leaf]


def push_away(places: Array, padding: Array | None) -> Array:
    """Move padding in coordinates (d, C, N) farther off than any row, in place."""
    if padding is not None:
        xp = namespace(places)
        far = float(xp.finfo(places.dtype).max) ** 0.5 / 16
        places[0, ...] = xp.where(padding, far, places[0, ...])
    return places
