"""What can be asked of a stack, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from .._backend import Array, device_of, gather, indices, namespace, to_numpy
from .._geometry.bandwidth import Bandwidth
from .._geometry.space import of_problems
from .terms import Terms


@dataclass(frozen=True, eq=False)
class Request:
    """Local fits to compute, and what to read from them."""

    queries: Array  # (d, m), scaled as the rows are
    fences: np.ndarray  # (B + 1,): problem b has the queries from fences[b] up to fences[b + 1]
    bandwidths: tuple[Bandwidth, ...]
    at_rows: bool = False  # query i is row i. Those that are padding need not be fitted
    left_out: Array | None = None  # (m,): each query is this row, which gets no weight
    slopes: bool = False  # add the intercept and d slopes to the targets
    variance: bool = False
    coefficients: bool = False  # keep each fit whole, for its gradient
    intercept_at: Array | None = None  # (d, B): where the user's columns are 0, unless at 0

    @property
    def count(self) -> int:
        return int(self.queries.shape[1])

    @property
    def target_count(self) -> int:
        return 2 + int(self.queries.shape[0]) if self.slopes else 1

    @property
    def problems(self) -> np.ndarray:
        return problems_of(self.fences)

    def only(self, ids: Array) -> Self:
        """Return the request for some of the queries, which go problem by problem."""
        fences = np.array([0, ids.shape[0]])
        if self.fences.size > 2:
            fences = to_numpy(namespace(ids).searchsorted(ids, indices(self.fences, ids)))
        left_out = None if self.left_out is None else gather(self.left_out, ids)
        queries = gather(self.queries, ids)
        return replace(self, queries=queries, fences=fences, at_rows=False, left_out=left_out)

    def from_intercept(self, queries: Array, problems: np.ndarray) -> Array:
        """Return the queries (d, C, Q) of some cells as `targets` takes them."""
        if self.intercept_at is None:
            return queries
        return queries - of_problems(self.intercept_at, problems)[..., None]

    def targets(self, terms: Terms, queries: Array, offsets: Array) -> Array:
        """Return the targets (P, K, q) at queries (d, q) that lie `offsets` from their origin."""
        xp = namespace(queries)
        value = terms.at(offsets)[:, None, :]
        if not self.slopes:
            return value
        identity = xp.eye(len(terms), dtype=offsets.dtype, device=device_of(offsets))
        slopes = xp.permute_dims(terms.pull_back(identity[:, :, None], offsets), (1, 0, 2))
        intercept = value - xp.sum(slopes * queries, axis=1, keepdims=True)
        return xp.concat([value, intercept, slopes], axis=1)


def problems_of(fences: np.ndarray) -> np.ndarray:
    """Return the problem (m,) of each query; one value for all, if there is one problem."""
    return np.arange(fences.size - 1).repeat(fences[1:] - fences[:-1] if fences.size > 2 else 1)


class Estimates(NamedTuple):
    """What is read from local fits. Target 0 is the prediction."""

    values: Array  # (K, t, q)
    leverage: Array  # (q,)
    variance: Array | None  # (K, q): the sum of l^2 / prior over the smoother's row l

    def at(self, ids: Array) -> "Estimates":
        return Estimates(*(None if part is None else gather(part, ids) for part in self))


class LocalCoefficients(NamedTuple):
    """Local fits, whole, in terms about the origin of their cell."""

    coefficients: Array  # (P, t, q)
    dual: Array  # (P, q): (X'WX)^-1 times the query's terms


class Fits(NamedTuple):
    """A block's fits under one bandwidth. Those not `accepted` hold nothing of use."""

    accepted: Array  # (C * Q,)
    estimates: Estimates
    whole: LocalCoefficients | None
    origin: Array  # (d, C, 1)
    radius: Array  # (C, Q)


Record = TypeVar("Record", Estimates, LocalCoefficients)


def joined(parts: Sequence[Record]) -> Record:
    """Return the records of several runs of queries as one."""
    if len(parts) == 1:
        return parts[0]
    concat, fields = namespace(parts[0][0]).concat, zip(*parts, strict=True)
    return type(parts[0])(*(None if same[0] is None else concat(same, axis=-1) for same in fields))
