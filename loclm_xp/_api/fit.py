"""A fitted model: what users hold."""

import io
import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from .._backend import Array, choose_backend
from .._data.schema import Queries
from .._data.table import Source
from .._inference import results
from .._inference.bands import intervals
from .._inference.planes import coefficients
from .._inference.state import FitState
from . import store
from .summary import Summary, describe, summarise
from .table import as_table_of, columns_of

Method = TypeVar("Method", bound=Callable[..., Any])


def _on_its_device(method: Method) -> Method:
    @wraps(method)
    def wrapped(fit: "Fit", *arguments: Any, **options: Any) -> Any:
        with fit._state.training.backend.active():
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

    Results are arrays of the fit's backend, with a row for each of the caller's rows, and then
    any further axes that `y` had.
    """

    def __init__(self, state: FitState) -> None:
        self._state = state

    # What was fitted

    @property
    @_on_its_device
    def x(self) -> Array:
        """The design (rows used, columns): scaled numeric columns and 0/1 dummies."""
        return self._cast(results.design(self._state).T)

    @property
    def columns(self) -> list[str]:
        """The names of the design's columns, such as "Type[Van]"."""
        return self._state.training.schema.columns

    @property
    def span(self) -> float | None:
        """The span as used, which is raised to cover one row more than there are coefficients."""
        return self._bandwidth("span")

    @property
    def neighbors(self) -> int | None:
        """The number of neighbours as used, which is at most the number of rows."""
        return self._bandwidth("neighbors")

    @property
    def tau(self) -> Any:
        """The fixed radius."""
        return self._bandwidth("tau")

    @property
    def backend(self) -> str:
        """The name of the array library that the fit computes with."""
        return self._state.training.backend.name

    @property
    def device(self) -> str:
        """The name of the device that it computes on."""
        return self._state.training.backend.device_name

    # Results

    @_on_its_device
    def predict(self, newdata: Any = None) -> Array:
        """Return the predictions at the rows of `newdata`, or at the training rows."""
        return self._shaped(results.predictions(self._state, self._encode(newdata)))

    def fitted(self) -> Array:
        """Return the predictions at the training rows, NaN at those that were left out."""
        return self.predict()

    @_on_its_device
    def residuals(self) -> Array:
        """Return y minus the fitted values."""
        return self._shaped(results.residuals(self._state))

    @_on_its_device
    def loo_residuals(self) -> Array:
        """Return y minus the fit at each training row when that row has no weight."""
        return self._shaped(results.residuals(self._state, left_out=True))

    @_on_its_device
    def hatvalues(self) -> Array:
        """Return how much each fitted value moves with its own y. Their sum counts parameters."""
        hat = results.hat_values(self._state)
        return self._cast(hat[0, :]) if hat.shape[0] == 1 else self._shaped(hat)

    @_on_its_device
    def interval(
        self,
        newdata: Any = None,
        level: float = 0.95,
        kind: str = "confidence",
        *,
        variance: str = "local",
        debias: bool = False,
    ) -> Interval:
        """Return pointwise intervals for the smoothed curve, or for a new observation.

        `kind` is "confidence" or "prediction". `variance="local"` lets the noise differ from place
        to place, and "constant" does not. `debias` gives the interval of the fit of one degree
        more, which is for the true curve.
        """
        found = intervals(self._state, self._encode(newdata), level, kind, variance, debias)
        return Interval(*map(self._shaped, found.values()))

    @_on_its_device
    def coef(self, newdata: Any = None, se: bool = False, *, variance: str = "local") -> Any:
        """Return the local plane (queries, 1 + columns) in the data's own units.

        That is the intercept, then the slope for each of `columns`: NaN where the neighbourhood
        does not determine it. With `se=True`, return it and its standard errors. Up to degree 1,
        `newdata` needs only the columns in the distance.
        """
        state, queries = self._state, None
        if newdata is not None:
            queries = state.training.schema.encode(newdata, state.settings.has_one_plane)
        found = coefficients(state, queries, bool(se), variance)
        return tuple(map(self._shaped, found.values())) if se else self._shaped(found["coef"])

    @_on_its_device
    def table(
        self,
        newdata: Any = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        coef: bool = False,
        variance: str = "local",
        debias: bool = False,
    ) -> Any:
        """Return results as a table of the data's own library, with its index.

        It has `prediction` and `widened`. An `interval` of "confidence" or "prediction" adds `se`,
        `lower` and `upper`. `coef` adds `coef_` and `se_` for each local term, and `local_r2`.
        """
        columns, source = columns_of(self._state, newdata, interval, level, coef, variance, debias)
        return as_table_of(source, columns)

    @_on_its_device
    def summary(self) -> Summary:
        """Return what was fitted, how well, and where. Print it, or read its fields."""
        return summarise(self._state)

    @_on_its_device
    def plot(
        self,
        ax: Any = None,
        *,
        on: Any = None,
        level: float | None = 0.95,
        response: int | str = 0,
        variance: str = "local",
        debias: bool = False,
        **style: Any,
    ) -> Any:
        """Draw the fit with matplotlib and return the figure.

        `on` names regressors whose partial effects get a panel each, or is "residuals". `level`,
        `variance` and `debias` are as in `interval`, and `level=None` leaves out the band. Other
        keywords, such as `color` or `cmap`, go to matplotlib.
        """
        from .plot import plot_fit

        band = None if level is None else {"level": level, "variance": variance, "debias": debias}
        return plot_fit(self._state, ax, on, band, response, style)

    # Moving and keeping

    def to(self, backend: str | None = None, device: Any = None, *, engine: str = "auto") -> "Fit":
        """Return the same fit on another backend or device."""
        state = self._state
        target = choose_backend(backend, device, state.training.backend)
        settings = replace(state.settings, engine=engine)
        learned = state.robustness, state.interpolations
        return Fit(FitState.restored(state.training, settings, *learned, target))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its training rows, to one file that `load` opens on any backend."""
        store.save(self._state, path)

    def __reduce__(self) -> tuple[Any, ...]:
        place = (self.backend, self.device, self._state.settings.engine)
        return from_bytes, (store.to_bytes(self._state), *place, self._state.training.source)

    def __repr__(self) -> str:
        return describe(self._state)

    def _bandwidth(self, rule: str) -> Any:
        return self._state.bandwidth if self._state.settings.rule == rule else None

    def _encode(self, newdata: Any) -> Queries | None:
        return None if newdata is None else self._state.training.schema.encode(newdata)

    def _cast(self, values: Array) -> Array:
        xp = self._state.training.backend.xp
        return xp.astype(values, xp.float32) if self._state.training.is_float32 else values

    def _shaped(self, values: Array) -> Array:
        """Turn (..., responses, rows) into the caller's (rows, ..., the axes of y)."""
        training = self._state.training
        xp, shape = training.backend.xp, (*values.shape[:-2], *training.y_shape, values.shape[-1])
        return self._cast(xp.moveaxis(xp.reshape(values, shape), -1, 0))


def load(
    path: str | os.PathLike[str],
    backend: str | None = None,
    device: Any = None,
    *,
    engine: str = "auto",
    progress: bool = False,
) -> Fit:
    """Open a fit that `Fit.save` wrote, on any backend and device (by default NumPy)."""
    with open(path, "rb") as file:
        home = choose_backend(backend, device)
        return Fit(store.read(file, os.fspath(path), home, engine, progress))


def from_bytes(
    data: bytes, backend: str | None, device: Any, engine: str, source: Source | None = None
) -> Fit:
    """Open a pickled fit."""
    home = choose_backend(backend, device)
    state = store.read(io.BytesIO(data), "The pickle", home, engine, progress=False)
    return Fit(replace(state, training=replace(state.training, source=source or Source())))
