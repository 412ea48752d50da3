"""The training rows as the core sees them, and what can be asked of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from .._backend import Array, Namespace, clamp, contract, device_of, namespace
from .kernels import Kernel
from .radius import Rule
from .terms import Products, Terms, select


@dataclass(frozen=True)
class Model:
    """Training rows, the distance between them and the local polynomial.

    x is neither centred nor scaled, except by powers of two. Differences are taken first and
    scaled afterwards, which keeps ties exact and large offsets harmless.
    """

    x: Array  # (d, n)
    y: Array  # (t, n), standardised
    prior: Array  # (n,), of order 1
    distance_on: tuple[int, ...]
    metric: Array  # (len(distance_on),): what a difference is multiplied by
    terms: Terms
    kernel: Kernel
    # Orderings of x, shared by models that differ only in `prior`.
    orders: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def xp(self) -> Namespace:
        return namespace(self.x)

    @property
    def rows(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def products(self) -> Products:
        return self.terms.products(self.y.shape[0])

    def rms_of_y(self, weight: Array) -> Array:
        """Return a bound on the weighted root mean square of y, given the total weight."""
        largest, squares = self._size_of_y
        return clamp(self.xp.sqrt(squares / weight), 1.0, largest)

    @cached_property
    def _size_of_y(self) -> tuple[float, float]:
        squares = self.y**2
        weighted = contract(squares.T, self.prior[:, None])
        return max(float(self.xp.max(squares)), 1.0) ** 0.5, float(self.xp.max(weighted))

    @cached_property
    def numeric(self) -> Array:
        """(d, 1, 1): 1 for a numeric column and 0 for a dummy."""
        flags = [[[float(factor is None)]] for factor in self.terms.factor_of]
        return self.xp.asarray(flags, dtype=self.x.dtype, device=device_of(self.x))

    @cached_property
    def layouts(self) -> dict[Any, Any]:
        """Copies of the rows, arranged for gathering. They are made on first use."""
        return {}

    def locate(self, x: Array) -> Array:
        """Return coordinates in which the distance is Euclidean, for x (d, ...)."""
        return select(x, self.distance_on) * self.xp.reshape(
            self.metric, (-1,) + (1,) * (x.ndim - 1)
        )


@dataclass(frozen=True)
class Request:
    """Local fits to compute, and what to read from them."""

    queries: Array  # (d, m), scaled as Model.x is
    rules: tuple[Rule, ...]
    left_out: Array | None = None  # (m,): each query is this training row, which gets no weight
    slopes: bool = False  # add the intercept and d slopes to the targets
    variance: bool = False
    planes: bool = False  # keep each fit whole, for its gradient

    @property
    def target_count(self) -> int:
        return 2 + int(self.queries.shape[0]) if self.slopes else 1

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


class Estimates(NamedTuple):
    """What is read from local fits. Target 0 is the prediction."""

    values: Array  # (K, t, q)
    leverage: Array  # (q,)
    variance: Array | None  # (K, q): the sum of l^2 / prior over the smoother's row l


class Planes(NamedTuple):
    """A block's fits, whole."""

    queries: Array  # (d, C, Q)
    origin: Array  # (d, C, 1)
    radius: Array  # (C, Q)
    coefficients: Array  # (P, t, C * Q)
    dual: Array  # (P, C * Q): (X'WX)^-1 times the query's terms


class Solved(NamedTuple):
    """A block's fits under one rule. Those not `accepted` hold nothing of use."""

    accepted: Array  # (C * Q,)
    estimates: Estimates
    planes: Planes | None
