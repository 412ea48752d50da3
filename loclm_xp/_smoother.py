"""The bridge between data in its own units and the core: scaling, weights and gradients."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ._backend import Array, gather, host_view, namespace, needs_gradient, to_numpy, untracked
from ._core.dependence import Dependence
from ._core.evaluate import Execution, evaluate
from ._core.gradient import Gradients, gradients
from ._core.kernels import KERNELS
from ._core.model import Estimates, Model, Request
from ._core.radius import Rule
from ._core.terms import Terms, select
from ._data.training import Training
from ._engines import check_engine
from ._settings import Settings, tau_by_variable


class Smoother:
    """Local fits to the training rows under one metric and one set of weights.

    Arrays in and out are the backend's. x is in units of `unit` and y is standardised.
    Robust weights differ by response, so weights and what depends on them have a leading axis R,
    which is 1 or the number of responses.
    """

    def __init__(self, training: Training, settings: Settings) -> None:
        self.training, self.settings, self.backend = training, settings, training.backend
        self.engine_used: str | None = None
        check_engine(settings.engine, self._for_core(training.x))
        if settings.dtype == "float64" and self.backend.float != self.backend.xp.float64:
            raise ValueError(f"{self.backend.device_name} has no float64. Leave dtype unset.")
        xp, owners = self.backend.xp, training.schema.owners
        x = training.x if owners else xp.zeros_like(training.y[:1, :])  # no regressor varies
        self.unit = _unit_of(x)
        self.x = x / self.unit
        y_unit = _unit_of(training.y)
        y = training.y / y_unit
        center, scale = _center_and_scale(untracked(y))
        self.y = (y - center) / scale
        self.y_center, self.y_scale = center * y_unit, scale * y_unit
        weights = xp.ones_like(x[0, :]) if training.weights is None else training.weights
        largest = xp.max(untracked(weights))
        self.weight_unit = xp.mean(untracked(weights) / largest) * largest
        self.weights = weights[None, :] / self.weight_unit
        self.robustness: Array | None = None

        factor_of = tuple(v.position if v.kind == "factor" else None for v in owners) or (None,)
        in_model = tuple(j for j, variable in enumerate(owners) if variable.in_model)
        self.terms = Terms.polynomial(in_model, int(settings.degree), factor_of)
        self.distance_on = tuple(j for j, variable in enumerate(owners) if variable.in_distance)
        self.metric = self._metric()
        self._orders: dict[str, Array] = {}

    @property
    def rows(self) -> int:
        return int(self.x.shape[1])

    @property
    def standardises(self) -> bool:
        return bool(self.settings.scale) and self.settings.rule != "tau"

    @property
    def prior(self) -> Array:
        """(R, n): prior times robustness weight, with the former scaled to mean 1."""
        return self.weights if self.robustness is None else self.weights * self.robustness

    def design(self) -> Array:
        """Return the design (d, n) as the user sees it."""
        if not self.standardises or not self.training.schema.owners:
            return self.training.x
        center, scale = _center_and_scale(self.x)
        return self.backend.xp.where(self._numeric, (self.x - center) / scale, self.x)

    def scaled(self, queries: Array) -> Array:
        """Return a design (d, m) from anywhere as the core takes it."""
        if not self.training.schema.owners:
            queries = np.zeros((1, queries.shape[1]))
        return self.backend.move(queries) / self.unit

    def identified(self) -> np.ndarray:
        """Return (1 + d, R): 1 for the intercept and each slope, or NaN if it is left out."""
        marks = np.ones((1 + self.x.shape[0], len(self.models)))
        for index, (model, _) in enumerate(self.models):
            marks[[1 + j for j in self.terms.linear if j not in model.terms.linear], index] = np.nan
        return marks

    def rule(self, size: Any) -> Rule:
        if not self.distance_on:
            return Rule(fixed=np.inf)
        if self.settings.rule == "span":
            return Rule.from_span(float(size), self.rows, len(self.terms))
        if self.settings.rule == "neighbors":
            return Rule.from_neighbors(min(int(size), self.rows))
        return Rule(fixed=1.0)  # tau is in the metric

    def reweighted(self, robustness: Array) -> Self:
        return self._changed(robustness=robustness)

    def stretched(self, stretch: Array) -> Self:
        """Return a smoother whose distance counts each standardised column `stretch` (d,) times."""
        return self._changed(metric=self.metric * stretch, _orders={})

    def in_float32(self) -> Self:
        return self._changed(settings=replace(self.settings, dtype="float32"), models=self.models)

    def estimate(self, request: Request) -> list[Estimates]:
        """Return values (K, t, m), leverage (R, m) and variance (K, R, m) under each rule.

        They carry no gradient: see `tracked`.
        """
        xp, move, parts = self.backend.xp, self.backend.move, []
        total = request.queries.shape[1] * len(request.rules) * len(self.models)
        with self._execution(total) as execution:
            for model, _ in self.models:
                parts.append(evaluate(model, self._plain(request, model), execution))

        def joined(arrays: Sequence[Array], axis: int) -> Array:
            return (
                move(arrays[0]) if len(arrays) == 1 else xp.concat([*map(move, arrays)], axis=axis)
            )

        return [
            Estimates(
                joined([part.values for part in same], 1),
                joined([part.leverage[None, :] for part in same], 0),
                joined([part.variance[:, None, :] for part in same], 1)
                if request.variance
                else None,
            )
            for same in zip(*parts, strict=True)
        ]

    def needs_gradient(self, queries: Array) -> bool:
        return needs_gradient(self.x, self.y, self.prior, self.metric, queries)

    def tracked(self, request: Request, predictions: Array) -> Array:
        """Return the predictions (t, m) for a request, joined to the autograd graph if any."""
        if not self.needs_gradient(request.queries):
            return predictions
        from ._autograd import with_gradient

        parts, metric = [], self._distance_metric
        for index, (model, _) in enumerate(self.models):
            own = slice(index, index + 1) if len(self.models) > 1 else slice(None)
            inputs = Gradients(self.x, self.y[own], self.prior[index], metric, request.queries)
            backward = partial(self._backward, model, self._plain(request, model))
            parts.append(with_gradient(predictions[own], inputs, backward))
        return self.backend.xp.concat(parts)

    def breaks_dependence(self, queries: Array) -> Array:
        """Return which queries (d, m) break a relation that all the training rows obey."""
        xp = self.backend.xp
        broken = xp.zeros_like(queries[0, :], dtype=xp.bool)
        for _, dependence in self.models:
            if dependence:
                broken |= self.backend.move(dependence.broken_by(self._for_core(queries)), xp.bool)
        return broken

    @cached_property
    def models(self) -> list[tuple[Model, Dependence | None]]:
        """The core's view of the rows under each set of weights."""
        x, y, priors, metric = map(
            self._for_core, (self.x, self.y, self.prior, self._distance_metric)
        )
        xp, kernel, models = namespace(x), KERNELS[self.settings.kernel], []
        distance_on = self.distance_on or (0,)
        for index in range(priors.shape[0]):
            prior = priors[index, :]
            weighted = x if xp.all(prior > 0) else gather(x, xp.nonzero(prior > 0)[0])
            dependence = Dependence.find(self.terms, weighted)
            terms = self.terms.without(dependence.dropped) if dependence else self.terms
            own = y if priors.shape[0] == 1 else y[index : index + 1, :]
            model = Model(x, own, prior, distance_on, metric, terms, kernel, self._orders)
            models.append((model, dependence))
        return models

    @property
    def _distance_metric(self) -> Array:
        return select(self.metric, self.distance_on or (0,))

    @property
    def _numeric(self) -> Array:
        flags = np.array([[factor is None] for factor in self.terms.factor_of])
        return self.backend.move(flags, self.backend.xp.bool)

    def _metric(self) -> Array:
        """Return (d,) what a difference in each column is multiplied by."""
        xp, schema, unit = self.backend.xp, self.training.schema, self.unit[:, 0]
        if self.settings.rule == "tau" and schema.owners:
            taus = tau_by_variable(self.settings.size, schema)
            each = [
                self.backend.move(np.asarray(tau) if isinstance(tau, float) else tau)
                for variable, tau in zip(schema.variables, taus, strict=True)
                for _ in range(variable.width)
            ]
            return unit / xp.stack(each)
        if self.standardises:
            return xp.where(self._numeric, 1 / _center_and_scale(self.x)[1], 1.0)[:, 0]
        # A radius that comes from the distances has no unit of its own.
        return unit / xp.max(xp.stack([unit[j] for j in self.distance_on or (0,)]))

    def _for_core(self, array: Array) -> Array:
        """CPU tensors go through NumPy, unless an engine that runs on tensors is asked for."""
        return host_view(array) if self.settings.engine in ("auto", "numba") else untracked(array)

    def _backward(
        self, model: Model, request: Request, upstream: Array, wanted: tuple[bool, ...]
    ) -> tuple[Array, ...]:
        needs = Gradients(*wanted)
        geometry = needs.x or needs.metric or needs.queries
        found = gradients(
            model, request, self._quiet_execution(), self._for_core(upstream), geometry
        )
        return tuple(map(self.backend.move, found))

    def _plain(self, request: Request, model: Model) -> Request:
        queries = model.x if request.queries is self.x else self._for_core(request.queries)
        left_out = None if request.left_out is None else self._for_core(request.left_out)
        return replace(request, queries=queries, left_out=left_out)

    def _changed(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).pop("models", None)
        vars(other).update(changes)
        return other

    def _quiet_execution(self) -> Execution:
        x = self.models[0][0].x
        dtype = getattr(namespace(x), self.settings.dtype) if self.settings.dtype else x.dtype
        return Execution(
            self.settings.engine, dtype, lambda name: setattr(self, "engine_used", name)
        )

    @contextmanager
    def _execution(self, fits: int) -> Iterator[Execution]:
        if not self.settings.progress:
            yield self._quiet_execution()
            return
        from tqdm.auto import tqdm

        with tqdm(total=fits, unit="fit", unit_scale=True, desc="loclm") as bar:
            yield replace(self._quiet_execution(), on_progress=bar.update)


def _unit_of(values: Array) -> Array:
    """Return a power of two (rows, 1) near the range of each row. Dividing by it is exact."""
    xp, values = namespace(values), untracked(values)
    half_range = to_numpy(xp.max(values, axis=1) / 2 - xp.min(values, axis=1) / 2)
    unit = np.ldexp(np.ones_like(half_range), np.frexp(half_range)[1])
    return xp.asarray(unit[:, None], device=values.device)


def _center_and_scale(values: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation (rows, 1) of each row; 1 for a constant."""
    xp, first = namespace(values), values[:, :1]
    center = first + xp.mean(values - first, axis=1, keepdims=True)  # exact for a constant
    squares = xp.sum((values - center) ** 2, axis=1, keepdims=True)
    return center, xp.sqrt(xp.where(squares > 0, squares / max(values.shape[1] - 1, 1), 1.0))
