"""Terms that depend on others over the whole training set."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._backend import Array, clamp, contract, gather, indices, namespace, to_numpy
from .solve import Triangle, orthogonalise, solve
from .terms import Terms

RANK_TOLERANCE = 1e-7  # as in R's lm


@dataclass(frozen=True)
class Dependence:
    """The terms that are left out everywhere, and the relations that they obey."""

    terms: Terms
    dropped: list[int]
    origin: Array  # (d, 1)
    unit: Array  # (d, 1)
    relations: Array  # (P, dropped): each combination of terms is zero on the training rows

    @classmethod
    def find(cls, terms: Terms, x: Array) -> Self | None:
        """Return the dependence among the terms of rows x (d, n), or None if there is none."""
        xp, rows = namespace(x), x.shape[1]
        if len(terms) == 1:
            return None
        sample = x[:, :: max(1, rows // (256 + 4 * len(terms)))]
        middle = sample.shape[1] // 2
        origin = xp.sort(sample, axis=1)[:, middle : middle + 1]
        # A low quantile of the nonzero deviations: stray values do not move it.
        spread = xp.abs(sample - origin)
        unit = xp.sort(xp.where(spread > 0, spread, 1.0), axis=1)[:, middle : middle + 1]
        # Full rank on a sample settles the question, and nearly always does.
        for part in (sample, x) if sample.shape[1] < rows else (x,):
            triangle = _factor(terms.at((part - origin) / unit))
            dropped = np.flatnonzero(to_numpy(triangle.inverse[:, 0]) == 0).tolist()
            if not dropped:
                return None
        identity = xp.eye(len(terms), dtype=x.dtype, device=x.device)
        gaps = solve(triangle, identity[:, :, None]).gaps[:, :, 0]
        return cls(terms, dropped, origin, unit, gather(gaps.T, indices(dropped, x)))

    def broken_by(self, queries: Array) -> Array:
        """Return which queries (d, m) do not obey the relations."""
        xp = namespace(queries)
        terms = self.terms.at((queries - self.origin) / self.unit)
        size = xp.abs(self.relations).T @ xp.abs(terms) + 1
        return xp.any(xp.abs(self.relations.T @ terms) > 100 * RANK_TOLERANCE * size, axis=0)


def _factor(terms: Array) -> Triangle:
    # Rows of equal length have the same rank, and no huge row can hide the others.
    xp = namespace(terms)
    rows = (terms / xp.sqrt(clamp(contract(terms, terms), 1.0)))[:, None, :]
    return orthogonalise(rows, rows[:0, ...], rank_tolerance(terms)).triangle


def rank_tolerance(like: Array) -> float:
    """Return R's tolerance, or what the dtype can resolve on a device without float64."""
    return max(RANK_TOLERANCE, 100 * float(namespace(like).finfo(like.dtype).eps))
