"""A tree of boxes under construction, split where probes show the error to be."""

from collections.abc import Callable

import numpy as np

from ..._geometry.duplicates import find_duplicates
from .grid import EXACT, NODES, TO_LAGRANGE, Axes, corner, interpolate

_PARTS = {1: 24, 2: 4, 3: 3, 4: 2}  # into which each side of a box is cut for probing, by columns
_MOST_DEPTH = 30


class Tree:
    """Arrays by box start with EXACT, then the roots. Values and errors are in units of sd(y)."""

    def __init__(
        self,
        axes: Axes,
        x: np.ndarray,
        roots: np.ndarray,
        exact: Callable[[np.ndarray], np.ndarray],
        responses: int,
    ) -> None:
        self._axes, self._exact, self._columns = axes, exact, axes.columns.size
        duplicates, self._share = find_duplicates(x), np.full(x.shape[1], 1 / x.shape[1])
        if duplicates is not None:  # they cost one exact fit together
            self._share = np.bincount(duplicates.inverse) / x.shape[1]
            x, roots = x[:, duplicates.distinct], roots[duplicates.distinct]
        self._x, self._cube, self._box = x, axes.to_cube(x), roots + 1
        self._random, self._spent = np.random.default_rng(1), 0
        self._known: dict[bytes, np.ndarray] = {}
        self.children = np.zeros((1, 2**self._columns), np.int64)
        self.depth = np.zeros((self._columns, 1), np.int64)
        self.values = np.zeros((NODES.size**self._columns, responses, 1))
        self._rows, self._error = (
            np.zeros(1),
            np.zeros(1),
        )  # the error is a share of the mean square
        self._add(np.arange(x.shape[1]), np.zeros((self._columns, roots.max() + 1), np.int64))

    def grow(self, tolerance: float) -> None:
        """Split the worst leaves, or give them up to the exact fit, until the error is small."""
        while self._error.sum() > tolerance**2:
            order = np.argsort(self._error)
            worst = order[np.cumsum(self._error[order]) > 0.7 * tolerance**2]
            self.children[worst], self._error[worst] = EXACT, 0.0
            sides = np.zeros(self.depth.shape, bool)
            sides[:, worst] = self._rough_sides(worst) & (self.depth[:, worst] < _MOST_DEPTH)
            # A box is not split if its rows cost less than its children would, nor once the
            # surface has cost half as much as fitting every row.
            cost = 2 ** sides.sum(axis=0) * (NODES.size - 1) ** self._columns
            split = sides.any(axis=0) & (self._rows > cost)
            self._spent += cost[split].sum()
            if split.any() and self._spent < self._x.shape[1] / 2:
                self._split(np.flatnonzero(split[self._box]), sides)

    def learn(self, boxes: np.ndarray, errors: np.ndarray) -> None:
        """Take note of errors that a check found in some leaves, if the probes missed them."""
        self._error = np.maximum(self._error, np.bincount(boxes, errors, self._error.size))

    def _rough_sides(self, boxes: np.ndarray) -> np.ndarray:
        """Return the sides (k, boxes) along which the highest power is large."""
        values = self.values[..., boxes].reshape(*[NODES.size] * self._columns, -1, boxes.size)
        roughness = np.array(
            [
                np.square(np.tensordot(TO_LAGRANGE[:, -1], values, (0, axis)))
                .reshape(-1, boxes.size)
                .sum(axis=0)
                for axis in range(self._columns)
            ]
        )
        return np.asarray(roughness >= roughness.max(axis=0) / 8)

    def _split(self, rows: np.ndarray, sides: np.ndarray) -> None:
        """Halve the boxes of these rows along some sides, with a child wherever there is a row."""
        fan, parents, halved = self.children.shape[1], self._box[rows], corner(sides)
        places = self._cube.take(rows, axis=1) * (2.0**self.depth).take(parents, axis=1)
        slots = parents * fan + (corner(places - np.floor(places)) & halved[parents])
        used = np.flatnonzero(np.bincount(slots))
        self.children.flat[used] = self._rows.size + np.arange(used.size)
        self._box[rows] = self.children.ravel()[slots]
        # Corners that differ only on a side that was not halved share a child.
        split = np.unique(used // fan)[:, None]
        self.children[split[:, 0]] = self.children[split, np.arange(fan) & halved[split]]
        self._add(rows, (self.depth + sides)[:, used // fan])

    def _add(self, rows: np.ndarray, depth: np.ndarray) -> None:
        """Evaluate new boxes, which `rows` are already assigned to, and probe their error."""
        count, first = depth.shape[1], self._rows.size
        members, side = self._box[rows] - first, 0.5**depth
        probes, shares = self._probes(rows, members, depth)
        owners = self._box[probes] - first
        inside = probes[np.unique(owners, return_index=True)[1]]  # a row of each box
        start = np.floor(self._cube[:, inside] / side)  # (k, boxes), in sides
        # Whole numbers over one divisor, so that a node is the same float in every box.
        steps = np.indices([NODES.size] * self._columns).reshape(self._columns, -1, 1)
        cube = (start[:, None] * (NODES.size - 1) + steps) / ((NODES.size - 1) / side[:, None])
        nodes = np.tile(self._x[:, inside], steps.shape[1])
        nodes[self._axes.columns] = self._axes.from_cube(cube.reshape(self._columns, -1))
        values, truth = np.hsplit(
            self._fits(np.hstack([nodes, self._x[:, probes]])), [nodes.shape[1]]
        )
        values = values.reshape(len(values), -1, count).transpose(1, 0, 2)
        local = self._cube[:, probes] / side[:, owners] - start[:, owners]
        misses = np.square(interpolate(values[..., owners], local) - truth).max(axis=0)
        sizes, error = np.bincount(members), np.bincount(owners, misses * shares)

        own = np.repeat(first + np.arange(count)[:, None], self.children.shape[1], axis=1)
        self.children, self.depth = np.concat([self.children, own]), np.hstack([self.depth, depth])
        self.values = np.concat([self.values, values], axis=2)
        self._rows, self._error = np.r_[self._rows, sizes], np.r_[self._error, error]

    def _probes(
        self, rows: np.ndarray, members: np.ndarray, depth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a row from each part of each box, and the share of all rows in that part.

        Parts are equal in space, not in rows: the fit is roughest where rows are few.
        """
        parts, strata = _PARTS[self._columns], members
        for places, halvings in zip(self._cube, 2.0**depth, strict=True):
            local = places.take(rows) * halvings.take(members)
            strata = strata * parts + ((local - np.floor(local)) * parts).astype(np.intp)
        sizes = np.bincount(strata)
        shares, sizes = np.bincount(strata, self._share[rows])[sizes > 0], sizes[sizes > 0]
        order = np.argsort(strata.astype(np.min_scalar_type(strata.max())), kind="stable")
        return rows[order[sizes.cumsum() - 1 - self._random.integers(sizes)]], shares

    def _fits(self, points: np.ndarray) -> np.ndarray:
        """Return the exact fit (t, m) at points (d, m). Each point is only ever fitted once."""
        rows = np.ascontiguousarray(points.T)
        keys = rows.view(f"V{rows[0].nbytes}").ravel().tolist()
        new = {key: index for index, key in enumerate(keys) if key not in self._known}
        if new:
            self._known.update(zip(new, self._exact(rows[[*new.values()]].T).T, strict=True))
        return np.array([self._known[key] for key in keys]).T
