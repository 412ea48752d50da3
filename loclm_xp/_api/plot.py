"""Pictures of a fit and of a tuning run."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import to_numpy
from .._data.schema import Queries
from .._data.variables import Variable
from .._inference import results
from .._inference.criteria import name_of
from .._inference.settings import Settings
from .._inference.state import FitState
from .._messages import UserImportError, UserValueError, listing, quiet

_MOST_POINTS, _MOST_CURVES = 5000, 10


def plot_fit(state: FitState, ax: Any, band: dict[str, Any] | None, response: int | str) -> Any:
    """Choose the picture that suits the regressors, and draw it."""
    names, variables = state.training.responses, state.training.schema.variables
    if response not in (*names, *range(len(names))):
        raise UserValueError(
            f"response must be one of {listing(names)} or its position, not {response!r}."
        )
    picture = _Picture(state, names.index(response) if isinstance(response, str) else response)
    numeric = [variable for variable in variables if variable.kind != "factor"]
    factors = [variable for variable in variables if variable.kind == "factor"]
    with quiet():  # a grid has corners far from the data
        if len(numeric) == 1 and len(factors) < 2 and len(picture.series[0]) <= _MOST_CURVES:
            axes = _axes(ax, 1)
            picture.curves(axes[0], numeric[0], band)
        elif len(numeric) == 2 and not picture.labelled:
            axes = _axes(ax, 1)
            picture.contours(axes[0], *numeric)
        else:
            axes = _axes(ax, 2)
            picture.diagnostics(axes)
    return axes[0].figure


def plot_tuning(scored: dict[Any, float], chosen: Settings, criterion: str, ax: Any) -> Any:
    (ax,), rule, best = _axes(ax, 1), chosen.rule, chosen.bandwidth
    day = np.timedelta64(1, "D")

    def number(size: Any) -> float:
        return float(size if isinstance(size, int | float) else np.timedelta64(size) / day)

    points = sorted((number(size), score) for size, score in scored.items())
    sizes, scores = (
        np.array([point for point in points if np.isfinite(point).all()]).reshape(-1, 2).T
    )
    ax.plot(sizes, scores, "o-", markersize=4)
    if np.isfinite(scored.get(np.inf, np.nan)):
        ax.axhline(scored[np.inf], color="0.5", linestyle=":", label=f"{rule} = inf")
    ax.plot(number(best), scored[best], "*", markersize=14, label=f"best {rule} = {best}")
    if sizes.size and sizes[-1] > 20 * sizes[0]:
        ax.set_xscale("log")
    ax.set(xlabel=rule, ylabel=name_of(criterion, chosen))
    ax.legend(frameon=False)
    return ax.figure


class _Picture:
    """One response of a fit, with a sample of its rows on the host."""

    def __init__(self, state: FitState, response: int) -> None:
        training = state.training
        self.state, self.response, self.schema = state, response, training.schema
        y, self.y_name = to_numpy(training.y)[response], training.responses[response]
        self.rows = np.flatnonzero(~np.isnan(y))
        if not self.rows.size:
            raise UserValueError(f"The response {self.y_name!r} has no values to plot.")
        self.design, self.y = to_numpy(training.x)[:, self.rows], y[self.rows]
        self.labelled = [variable for variable in self.schema.inputs if variable.levels]
        self.shown = np.random.default_rng(0).permutation(self.y.size)[:_MOST_POINTS]
        self.dots = {"s": 14 if self.shown.size < 500 else 4, "linewidths": 0}

    @cached_property
    def series(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct level codes (curves, labelled), and which curve each row is on."""
        codes = [np.zeros(self.y.size)]
        for factor in [variable for variable in self.schema.variables if variable.levels]:
            codes.append(np.arange(1, len(factor.levels)) @ self._column(factor))
        if self.state.training.groups is not None:
            codes += [*self.schema.grouping.combinations[:, self.state.training.groups[self.rows]]]
        distinct, curve = np.unique(np.array(codes, int).T, axis=0, return_inverse=True)
        return distinct[:, 1:], curve

    def curves(self, ax: Any, variable: Variable, band: dict[str, Any] | None) -> None:
        x, (series, curve), lines, labels = self._column(variable)[0], self.series, [], []
        for index, codes in enumerate(series):
            own, shown = x[curve == index], self.shown[curve[self.shown] == index]
            grid = np.linspace(own.min(), own.max(), 200)
            names = {v.key: v.levels[code] for v, code in zip(self.labelled, codes, strict=True)}
            new = {variable.key: grid} | {key: [name] * grid.size for key, name in names.items()}
            color, place = f"C{index}", _drawn(variable, grid)
            dots = _drawn(variable, x[shown])
            ax.scatter(
                dots, self.y[shown], color=color if names else "0.45", alpha=0.6, **self.dots
            )
            lines += ax.plot(place, self._predict(new), color=color, linewidth=2)
            labels.append(", ".join(map(_text, names.values())))
            if band is not None:
                found = results.intervals(self.state, self._queries(new), **band)
                ax.fill_between(
                    place, *map(self._own, found[2:]), color=color, alpha=0.2, linewidth=0
                )
        if self.labelled:
            title = ", ".join(_text(self.schema.label(v)) for v in self.labelled)
            ax.legend(lines, labels, title=title, frameon=False)
        self._name_axis(ax.xaxis, variable)
        ax.set(ylabel=_text(self.y_name))

    def contours(self, ax: Any, *variables: Variable) -> None:
        columns = [self._column(variable)[0] for variable in variables]
        mesh = np.meshgrid(*(np.linspace(column.min(), column.max(), 60) for column in columns))
        grids = {v: grid.ravel() for v, grid in zip(variables, mesh, strict=True)}
        heights = self._predict({v.key: grid for v, grid in grids.items()})
        places = [_drawn(v, grid).reshape(60, 60) for v, grid in grids.items()]
        filled = ax.contourf(*places, heights.reshape(60, 60), levels=14)
        dots = [_drawn(v, c[self.shown]) for v, c in zip(variables, columns, strict=True)]
        ax.scatter(*dots, color="black", alpha=0.5, **self.dots)
        ax.figure.colorbar(filled, ax=ax, label=_text(self.y_name))
        self._name_axis(ax.xaxis, variables[0])
        self._name_axis(ax.yaxis, variables[1])

    def diagnostics(self, axes: list[Any]) -> None:
        fitted, usable = (
            self._own(results.predictions(self.state, None)),
            self.state.training.usable,
        )
        fitted = (fitted if usable is None else fitted[usable])[self.rows][self.shown]
        y, name, ends = (
            self.y[self.shown],
            _text(self.y_name),
            [np.nanmin(fitted), np.nanmax(fitted)],
        )
        panels = [(y, ends, name), (y - fitted, [0, 0], "residual")]
        for ax, (values, line, label) in zip(axes, panels, strict=False):
            ax.scatter(fitted, values, alpha=0.6, **self.dots)
            ax.plot(ends, line, color="0.3", linewidth=1)
            ax.set(xlabel=f"fitted {name}", ylabel=label)

    def _column(self, variable: Variable) -> np.ndarray:
        return self.design[[owner is variable for owner in self.schema.owners]]

    def _own(self, result: Any) -> np.ndarray:
        return to_numpy(result[self.response, :])

    def _queries(self, new: dict[Any, Any]) -> Queries:
        """Take labels, and numbers as they are in the design."""
        plain = (
            v if v.levels else replace(v, kind="number", origin=0) for v in self.schema.variables
        )
        schema = replace(self.schema, variables=tuple(plain))
        ordered = sorted(schema.inputs, key=lambda variable: variable.position)
        return schema.encode({variable.key: new[variable.key] for variable in ordered})

    def _predict(self, new: dict[Any, Any]) -> np.ndarray:
        return self._own(results.predictions(self.state, self._queries(new)))

    def _name_axis(self, axis: Any, variable: Variable) -> None:
        units = {"duration": " (days)", "time": " (hours)"}.get(variable.kind, "")
        if variable.kind == "date" and variable.zone:
            import pandas as pd
            from matplotlib import dates

            zone = pd.Timestamp(0, tz=variable.zone).tz
            axis.set_major_locator(dates.AutoDateLocator(zone))
            axis.set_major_formatter(dates.AutoDateFormatter(axis.get_major_locator(), zone))
            units = f" ({zone})"
        axis.set_label_text(_text(self.schema.label(variable)) + units)


def _drawn(variable: Variable, design: np.ndarray) -> np.ndarray:
    """Return a column of the design in the user's terms, as matplotlib can place them."""
    if variable.kind != "date":
        return (design + variable.offset) * (24 if variable.kind == "time" else 1)
    spans = np.round(design * 86_400e6).astype("timedelta64[us]")
    return np.datetime64(variable.origin // 1000, "us") + spans


def _text(label: object) -> str:
    """Keep a user's words from being read as mathematics."""
    return str(label).replace("$", r"\$")


def _axes(given: Any, count: int) -> list[Any]:
    if given is not None:
        return list(np.ravel(given))
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise UserImportError("Plots need matplotlib. Run: pip install matplotlib") from error
    size = (6.4, 4.2) if count == 1 else (9.6, 4.2)
    return list(pyplot.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])
