"""A fitted model: what users hold."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ._backend import Array, Backend, choose_backend, gather, indices, needs_gradient, to_numpy
from ._core.model import Estimates, Request
from ._data.schema import Queries
from ._data.training import Training
from ._insample import InSample
from ._messages import CountedWarning, warn
from ._settings import Settings
from ._smoother import Smoother
from ._summary import Summary, describe, summarise
from ._surface import Surface

_BATCH = 1 << 23  # elements of the queries that are on the device at once
_FAR = 100  # the leverage beyond which a prediction is an extrapolation worth a warning


Method = TypeVar("Method", bound=Callable[..., Any])


def _on_its_device(method: Method) -> Method:
    @wraps(method)
    def wrapped(fit: "Fit", *arguments: Any, **options: Any) -> Any:
        with fit._training.backend.active():
            return method(fit, *arguments, **options)

    return cast(Method, wrapped)


class Interval(NamedTuple):
    """Predictions with their standard errors and bounds."""

    fit: Array
    se: Array
    lower: Array
    upper: Array


class Fit:
    """A local regression, as `loclm` returns it.

    Results are arrays of the fit's backend, with a row for each of the caller's rows, and a last
    axis of responses if `y` was 2-D.
    """

    def __init__(self, in_sample: InSample, size: Any, surface: Surface | None = None) -> None:
        self._in_sample, self._smoother, self._surface = in_sample, in_sample.smoother, surface
        self._training = self._smoother.training
        self._settings = replace(self._smoother.settings, size=size)
        self._xp = self._training.backend.xp

    # What was fitted

    @property
    @_on_its_device
    def x(self) -> Array:
        """The design (rows used, columns): scaled numeric columns and 0/1 dummies."""
        return self._cast(self._smoother.design().T * 1)

    @property
    def columns(self) -> list[str]:
        """The names of the design's columns, such as "Type[Van]"."""
        return self._training.schema.columns

    @property
    def span(self) -> float | None:
        """The span as used, which is raised to cover one row more than there are coefficients."""
        if self._settings.rule != "span":
            return None
        span, smoother = float(self._settings.size), self._smoother
        return span if span > 1 else max(span, (len(smoother.terms) + 1) / smoother.rows)

    @property
    def neighbors(self) -> int | None:
        """The number of neighbours as used, which is at most the number of rows."""
        if self._settings.rule != "neighbors":
            return None
        return min(int(self._settings.size), self._smoother.rows)

    @property
    def tau(self) -> Any:
        """The fixed radius."""
        return self._settings.size if self._settings.rule == "tau" else None

    @property
    def backend(self) -> str:
        """The name of the array library that the fit computes with."""
        return self._training.backend.name

    @property
    def device(self) -> str:
        """The name of the device that it computes on."""
        return self._training.backend.device_name

    # Results

    @_on_its_device
    def predict(self, newdata: Any = None) -> Array:
        """Return the predictions at the rows of `newdata`, or at the training rows."""
        if newdata is None:
            return self.fitted()
        queries, parts, doubtful = self._encode(newdata), [], 0
        for request in self._batches(queries):
            if self._surface and not self._smoother.needs_gradient(request.queries):
                estimates = self._surface.estimate(self._smoother, request)
            else:
                (estimates,) = self._smoother.estimate(request)
            parts.append(self._smoother.tracked(request, estimates.values[0, ...]))
            doubtful += self._count_doubtful(request, estimates)
        self._warn_of(doubtful)
        return self._result(self._in_y_units(self._joined(parts)), queries.usable)

    @_on_its_device
    def fitted(self) -> Array:
        """Return the predictions at the training rows, NaN at those that were left out."""
        return self._result(self._in_y_units(self._fitted()), self._training.usable)

    @_on_its_device
    def residuals(self) -> Array:
        """Return y minus the fitted values."""
        return self._difference(self._fitted())

    @_on_its_device
    def loo_residuals(self) -> Array:
        """Return y minus the fit at each training row when that row has no weight."""
        return self._difference(self._in_sample.left_out())

    @_on_its_device
    def hatvalues(self) -> Array:
        """Return how much each fitted value moves with its own y. Their sum counts parameters."""
        hat = self._in_sample.hat * 1  # a copy, which the caller may write to
        return self._result(hat, self._training.usable, fill=0.0, squeeze=hat.shape[0] == 1)

    @_on_its_device
    def interval(
        self, newdata: Any = None, level: float = 0.95, kind: str = "confidence"
    ) -> Interval:
        """Return pointwise intervals for the fitted surface, or for a new observation.

        `kind` is "confidence" or "prediction". The bias of the smoother is not allowed for.
        """
        if kind not in ("confidence", "prediction"):
            raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        from scipy.special import stdtrit

        smoother, sigma_squared = self._smoother, self._in_sample.sigma_squared()[:, None]
        if newdata is None:
            estimates, usable = self._in_sample.estimates(variance=True), self._training.usable
        else:
            estimates, usable = self._estimate(newdata, variance=True)
        assert estimates.variance is not None
        variance = estimates.variance[0, ...]
        if kind == "prediction":
            variance = variance + smoother.weight_unit
        fit = self._in_y_units(estimates.values[0, ...])
        se = self._xp.sqrt(variance * sigma_squared) * smoother.y_scale
        freedom = to_numpy(self._in_sample.degrees_of_freedom)[:, None]
        margin = se * smoother.backend.move(stdtrit(freedom, (1 + level) / 2))
        return Interval(
            *(self._result(part, usable) for part in (fit, se, fit - margin, fit + margin))
        )

    @_on_its_device
    def coef(self, newdata: Any = None, se: bool = False) -> Any:
        """Return the local plane (queries, 1 + columns) in the data's own units.

        That is the intercept, then the slope for each of `columns`: NaN where the neighbourhood
        does not determine it. With `se=True`, return it and its standard errors.
        """
        xp, smoother = self._xp, self._smoother
        estimates, usable = self._estimate(newdata, slopes=True, variance=se)
        units = xp.concat([xp.ones_like(smoother.unit[:1, :]), smoother.unit])[:, None, :]
        units = smoother.y_scale / units * smoother.backend.move(smoother.identified())[..., None]
        count = 1 + len(self.columns)
        plane = estimates.values[1:, ...] * units
        plane[0, ...] += smoother.y_center
        coefficients = self._result(plane[:count, ...], usable)
        if estimates.variance is None:
            return coefficients
        variance = estimates.variance[1:, ...] * self._in_sample.sigma_squared()[:, None]
        errors = xp.where(xp.isnan(plane), xp.nan, xp.sqrt(variance) * units)
        return coefficients, self._result(errors[:count, ...], usable)

    @_on_its_device
    def summary(self) -> Summary:
        """Return what was fitted, how well, and where. Print it, or read its fields."""
        return summarise(self)

    def plot(self, ax: Any = None, *, level: float | None = 0.95, response: int | str = 0) -> Any:
        """Draw the fit with matplotlib and return the figure. `level=None` leaves out the band."""
        from ._plot import plot_fit

        return plot_fit(self, ax, level, response)

    # Moving and keeping

    def to(self, backend: str | None = None, device: Any = None, *, engine: str = "auto") -> "Fit":
        """Return the same fit on another backend or device."""
        target = choose_backend(backend, device, self._training.backend)
        settings, robustness = replace(self._settings, engine=engine), self._smoother.robustness
        return restored(self._training, settings, robustness, self._surface, target)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its training rows, to one file that `load` opens on any backend."""
        from ._store import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from ._store import from_bytes, to_bytes

        return from_bytes, (to_bytes(self), self.backend, self.device, self._settings.engine)

    def __repr__(self) -> str:
        return describe(self)

    def _fitted(self) -> Array:
        if self._surface and not self._smoother.needs_gradient(self._smoother.x):
            return self._interpolated
        return self._in_sample.fitted()

    @cached_property
    def _interpolated(self) -> Array:
        assert self._surface is not None
        return self._surface.estimate(self._smoother, self._in_sample.request).values[0, ...]

    def _loo_predictions(self) -> Array:
        return self._result(self._in_y_units(self._in_sample.left_out()), self._training.usable)

    def _encode(self, newdata: Any) -> Queries:
        return self._training.schema.encode(newdata, self._settings.unseen)

    def _batches(self, queries: Queries, **wanted: bool) -> Iterator[Request]:
        """Yield requests for runs of queries, moving each to the device only when it is due."""
        smoother, schema, backend = self._smoother, self._training.schema, self._training.backend
        if backend.name != "torch" and needs_gradient(*queries.values):
            warn(f"A fit on {backend.name} gives no gradient by newdata. Use fit.to('torch').")
        step = max(1, _BATCH // (smoother.x.shape[0] + smoother.y.shape[0]))
        for start in range(0, max(queries.rows, 1), step):
            stop = min(start + step, queries.rows)
            values = [column[start:stop] for column in queries.values]
            x = smoother.scaled(schema.design(values, stop - start, backend))
            yield replace(self._in_sample.request, queries=x, **wanted)  # type: ignore[arg-type]

    def _estimate(self, newdata: Any, **wanted: bool) -> tuple[Estimates, np.ndarray | None]:
        """Return exact estimates without gradients, and which rows they belong to."""
        if newdata is None:
            request = replace(self._in_sample.request, **wanted)  # type: ignore[arg-type]
            return self._smoother.estimate(request)[0], self._training.usable
        queries, parts, doubtful = self._encode(newdata), [], 0
        for request in self._batches(queries, **wanted):
            parts += self._smoother.estimate(request)
            doubtful += self._count_doubtful(request, parts[-1])
        self._warn_of(doubtful)
        fields = (
            None if same[0] is None else self._joined(same) for same in zip(*parts, strict=True)
        )
        return Estimates(*fields), queries.usable

    def _joined(self, parts: Any) -> Array:
        return parts[0] if len(parts) == 1 else self._xp.concat(parts, axis=-1)

    def _count_doubtful(self, request: Request, estimates: Estimates) -> int:
        far = self._xp.any(estimates.leverage > _FAR, axis=0)
        return int(self._xp.count_nonzero(far | self._smoother.breaks_dependence(request.queries)))

    def _warn_of(self, doubtful: int) -> None:
        if doubtful:
            larger = "more neighbors" if self.neighbors else f"a larger {self._settings.rule}"
            problem = (
                "of new data lay far outside the neighbours, or broke a dependency among the "
                f"training columns. Treat those results with care, or use {larger}."
            )
            warn(CountedWarning(doubtful, problem))

    def _in_y_units(self, values: Array) -> Array:
        return values * self._smoother.y_scale + self._smoother.y_center

    def _difference(self, predictions: Array) -> Array:
        residuals = (self._smoother.y - predictions) * self._smoother.y_scale
        return self._result(residuals, self._training.usable)

    def _cast(self, values: Array) -> Array:
        return self._xp.astype(values, self._xp.float32) if self._training.is_float32 else values

    def _result(
        self, values: Array, usable: np.ndarray | None, fill: float = np.nan, squeeze: bool = False
    ) -> Array:
        """Turn (..., t, rows) into the caller's (all rows, ...[, t])."""
        xp = self._xp
        if squeeze or self._training.y_is_vector:
            values = values[..., 0, :]
        if usable is not None:
            blank = xp.full((*values.shape[:-1], 1), fill, dtype=values.dtype, device=values.device)
            source = np.where(usable, np.cumsum(usable) - 1, values.shape[-1])
            values = gather(xp.concat([values, blank], axis=-1), indices(source, values))
        return self._cast(xp.moveaxis(values, -1, 0))


def restored(
    training: Training,
    settings: Settings,
    robustness: Array | None,
    surface: Surface | None,
    backend: Backend,
) -> Fit:
    """Return a fit on a backend from what an earlier one learned."""
    with backend.active():
        smoother = Smoother(training.to(backend), settings)
        if robustness is not None:
            smoother = smoother.reweighted(backend.move(robustness))
    return Fit(InSample(smoother, smoother.rule(settings.size)), settings.size, surface)
