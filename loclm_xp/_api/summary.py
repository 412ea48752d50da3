"""A fit in words and figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import to_numpy, untracked
from .._inference.criteria import CRITERIA, Totals
from .._inference.noise import Noise
from .._inference.results import dependent_columns
from .._inference.stack_fit import StackFit
from .._inference.state import FitState
from .._messages import counted, listing


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Fit.summary` returns. A figure is an array over any groups, then over any responses."""

    groups: tuple[Any, ...]
    responses: tuple[str, ...]
    rows: int
    rows_left_out: int
    columns: list[str]
    levels: dict[str, tuple[Any, ...]]
    constant_columns: list[str]
    dependent_columns: list[str]
    method: str
    effective_parameters: Any
    degrees_of_freedom: Any
    sigma: Any
    r_squared: Any
    loo_rmse: Any
    gcv: Any
    aicc: Any
    backend: str
    device: str
    engine: str
    dtype: str

    def __repr__(self) -> str:
        left_out = (
            f" ({self.rows_left_out:,} left out for missing values)" if self.rows_left_out else ""
        )
        lines = {
            "Response": ", ".join(self.responses[:6]) + (", ..." if self.responses[6:] else ""),
            "Rows": f"{self.rows:,}{left_out}",
            "Groups": self.groups and listing(self.groups[:6], 5, len(self.groups)),
            "Columns": listing(self.columns, 20),
            **{f"Levels of {name}": listing(levels) for name, levels in self.levels.items()},
            "Dropped as constant": self.constant_columns and listing(self.constant_columns),
            "Dropped as dependent": self.dependent_columns and listing(self.dependent_columns),
            "Method": self.method,
            "Effective parameters": _figures(self.effective_parameters),
            "Residual freedom": _figures(self.degrees_of_freedom),
            "Sigma": _figures(self.sigma),
            "R^2": _figures(self.r_squared),
            "Leave-one-out RMSE": _figures(self.loo_rmse),
            "GCV": _figures(self.gcv),
            "AICc": _figures(self.aicc),
            "Ran on": f"{self.backend}, {self.device}, {self.engine} engine, {self.dtype}",
        }
        width = max(len(name) for name, text in lines.items() if text)
        return "\n".join(f"{name:<{width}}  {text}" for name, text in lines.items() if text)


def summarise(state: FitState) -> Summary:
    training, settings, schema = state.training, state.settings, state.training.schema
    grouping, figures = schema.grouping, state.each(lambda fit: _figures_of(fit, state.noise[fit]))
    dependent = np.zeros(len(schema.owners) + 1, bool)  # the last is for columns that are not there
    for fit in state.stacks:
        source, marked = fit.rows.columns.source, dependent_columns(fit)
        dependent[np.nonzero(marked)[0] if source is None else source[marked]] = True

    def figure(name: str) -> Any:
        table = np.full((grouping.count, len(training.responses)), np.nan)
        for members, own in zip(state.members, figures, strict=True):
            table[members.groups, members.responses] = own[name]
        if table.shape[1] == 1 or (state.shares_rows and figures[0][name].ndim == 1):
            return table[:, 0] if grouping else float(table[0, 0])
        return table.reshape(-1, *training.y_shape)[slice(None) if grouping else 0]

    engines = {fit.known.engine for fit in state.stacks if fit.known}
    return Summary(
        groups=tuple(map(grouping.label, range(grouping.count))) if grouping else (),
        responses=training.responses,
        rows=training.rows,
        rows_left_out=0 if training.usable is None else int((~training.usable).sum()),
        columns=schema.columns,
        levels={schema.label(v): v.levels for v in schema.variables if v.levels},
        constant_columns=[schema.label(variable) for variable in schema.constant],
        dependent_columns=[schema.columns[j] for j in np.flatnonzero(dependent[:-1])],
        method=_method(state),
        **{name: figure(name) for name in figures[0]},
        backend=training.backend.name,
        device=training.backend.device_name,
        engine=" and ".join(sorted(engines)),
        dtype=settings.dtype or str(training.x.dtype).rpartition(".")[2],
    )


def _figures_of(fit: StackFit, noise: Noise) -> dict[str, np.ndarray]:
    """Return figures (t, B), or (B,) for those that depend on the smoother alone."""
    xp, rows, scale = fit.xp, fit.rows, to_numpy(fit.rows.y_scale)
    sigma = to_numpy(xp.sqrt(noise.sigma_squared * rows.weight_unit)) * scale
    mean = fit.total(fit.prior * untracked(fit.y)) / fit.total(fit.prior)
    total = fit.squares(xp.reshape(untracked(rows.y) - mean[..., None], fit.y.shape))
    unexplained = fit.squares(fit.residuals) / xp.where(total > 0, total, xp.nan)
    loo, gcv, aicc = (
        Totals.of(fit, name).score(name, scale, fit.smoother.settings.robust > 0)
        for name in CRITERIA
    )
    return {
        "effective_parameters": to_numpy(fit.parameters),
        "degrees_of_freedom": to_numpy(noise.freedom),
        "sigma": sigma,
        "r_squared": 1 - to_numpy(unexplained),
        "loo_rmse": loo,
        "gcv": gcv,
        "aicc": aicc,
    }


def describe(state: FitState) -> str:
    """Return one line about a fit, at no cost."""
    training, backend = state.training, state.training.backend
    responses, columns, grouping = (
        training.responses,
        training.schema.columns,
        training.schema.grouping,
    )
    left = responses[0] if len(responses) == 1 else counted(len(responses), "response")
    right = " + ".join(columns) if len(columns) <= 6 else counted(len(columns), "column")
    rows = counted(training.rows, "row") + (
        f" in {counted(grouping.count, 'group')}" if grouping else ""
    )
    place = f"{backend.name} on {backend.device_name}"
    return f"<loclm {left} ~ {right or 1}: {rows}, {_method(state)}, {place}>"


def _method(state: FitState) -> str:
    settings, value = state.settings, state.bandwidth
    parts = [
        f"{settings.rule}={value:.4g}" if isinstance(value, float) else f"{settings.rule}={value}",
        settings.kernel,
        f"degree {settings.degree}",
    ]
    if settings.ridge:
        parts.append(f"ridge={settings.ridge:g}")
    if settings.robust:
        parts.append(counted(settings.robust, "robust pass"))
    if settings.tol is not None:
        parts.append(
            f"tol={settings.tol:g} ({'interpolated' if state.interpolations else 'exact'})"
        )
    return ", ".join(parts)


def _figures(values: Any) -> str:
    each = np.ravel(values)
    if each.size <= 6 or not np.isfinite(each).any():
        return ", ".join(f"{value:.5g}" for value in each[:6])
    low, median, high = np.quantile(each[np.isfinite(each)], [0, 0.5, 1])
    return f"median {median:.5g}, from {low:.5g} to {high:.5g}"
