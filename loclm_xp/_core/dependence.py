"""Terms that depend on others over the whole training set."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._backend import Array, backend_of, namespace, to_numpy
from .solve import Triangle, orthogonalise, solve
from .terms import Terms

RANK_TOLERANCE = 1e-7  # as in R's lm


@dataclass(frozen=True)
class Dependence:
    """The terms that are left out everywhere, and the relations that they obey."""

    terms: Terms
    dropped: list[int]
    origin: np.ndarray  # (d, 1)
    unit: np.ndarray  # (d, 1)
    relations: np.ndarray  # (dropped, P): each combination of terms is zero on the training rows

    @classmethod
    def find(cls, terms: Terms, x: Array) -> Self | None:
        """Return the dependence among the terms of rows x (d, n), or None if there is none."""
        if len(terms) == 1:
            return None
        sample = to_numpy(x[:, :: max(1, x.shape[1] // (256 + 4 * len(terms)))])
        middle = sample.shape[1] // 2
        origin = np.sort(sample, axis=1)[:, middle, None]
        # A median of the deviations: stray values do not move it.
        spread = abs(sample - origin)
        unit = np.sort(np.where(spread > 0, spread, 1), axis=1)[:, middle, None]
        # Full rank on a sample settles the question, and nearly always does.
        for part in (sample, x) if sample.shape[1] < x.shape[1] else (sample,):
            triangle = _factor(terms, (to_numpy(part) - origin) / unit)
            dropped = np.flatnonzero(triangle.inverse == 0).tolist()
            if not dropped:
                return None
        gaps = solve(triangle, np.eye(len(terms), dtype=unit.dtype)[..., None]).gaps
        return cls(terms, dropped, origin, unit, gaps[dropped, :, 0])

    def broken_by(self, queries: Array) -> Array:
        """Return which queries (d, m) do not obey the relations."""
        xp, move = namespace(queries), backend_of(queries).move
        terms, relations = (
            self.terms.at((queries - move(self.origin)) / move(self.unit)),
            move(self.relations),
        )
        size = xp.abs(relations) @ xp.abs(terms) + 1
        return xp.any(xp.abs(relations @ terms) > 100 * RANK_TOLERANCE * size, axis=0)


def _factor(terms: Terms, offsets: np.ndarray) -> Triangle:
    step, summary = 4096 + 4 * len(terms), np.empty((len(terms), 0), offsets.dtype)
    for start in range(0, offsets.shape[1], step):
        rows = terms.at(offsets[:, start : start + step])
        # Rows of equal size have the same rank, and no huge row can hide the others.
        rows /= abs(rows).max(axis=0)
        before = np.transpose(np.linalg.qr(summary.T, mode="r")) if start else summary
        summary = np.hstack([before, rows])
    with np.errstate(divide="ignore"):
        return orthogonalise(summary[:, None], summary[:0, None], rank_tolerance(offsets)).triangle


def rank_tolerance(like: Array) -> float:
    """Return R's tolerance, or what the dtype can resolve on a device without float64."""
    return max(RANK_TOLERANCE, 100 * float(namespace(like).finfo(like.dtype).eps))
