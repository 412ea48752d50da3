"""A fit in words and figures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._backend import Array, to_numpy, untracked
from ._messages import counted, listing

if TYPE_CHECKING:
    from ._fit import Fit


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Fit.summary` returns. With several responses, each figure is an array over them."""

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


def summarise(fit: "Fit") -> Summary:
    in_sample, smoother, training = fit._in_sample, fit._smoother, fit._training
    xp, schema, prior = in_sample.xp, training.schema, in_sample.prior

    def figure(values: Array) -> Any:
        host = to_numpy(values)
        return float(host[0]) if host.size == 1 else host.copy()

    sigma = xp.sqrt(in_sample.sigma_squared() * smoother.weight_unit) * smoother.y_scale[:, 0]
    y = untracked(smoother.y)
    mean = xp.sum(prior * y, axis=1, keepdims=True) / xp.sum(prior, axis=1, keepdims=True)
    total = in_sample.squares(y - mean)
    unexplained = in_sample.squares(in_sample.residuals) / xp.where(total > 0, total, xp.nan)
    dependent = np.isnan(smoother.identified()[1:]).any(axis=1)
    return Summary(
        responses=training.responses,
        rows=smoother.rows,
        rows_left_out=0 if training.usable is None else int((~training.usable).sum()),
        columns=fit.columns,
        levels={schema.label(v): v.levels for v in schema.variables if v.levels},
        constant_columns=[schema.label(variable) for variable in schema.constant],
        dependent_columns=[fit.columns[j] for j in np.flatnonzero(dependent)],
        method=_method(fit),
        effective_parameters=figure(in_sample.parameters),
        degrees_of_freedom=figure(in_sample.degrees_of_freedom),
        sigma=figure(sigma),
        r_squared=figure(1 - unexplained),
        loo_rmse=figure(in_sample.score("loo")),
        gcv=figure(in_sample.score("gcv")),
        aicc=figure(in_sample.score("aicc")),
        backend=fit.backend,
        device=fit.device,
        engine=smoother.engine_used or fit._settings.engine,
        dtype=fit._settings.dtype or str(smoother.x.dtype).rpartition(".")[2],
    )


def describe(fit: "Fit") -> str:
    """Return one line about a fit, at no cost."""
    responses, columns = fit._training.responses, fit.columns
    left = responses[0] if len(responses) == 1 else counted(len(responses), "response")
    right = " + ".join(columns) if len(columns) <= 6 else counted(len(columns), "column")
    rows = counted(fit._smoother.rows, "row")
    return f"<loclm {left} ~ {right or 1}: {rows}, {_method(fit)}, {fit.backend} on {fit.device}>"


def _method(fit: "Fit") -> str:
    settings = fit._settings
    size = getattr(fit, settings.rule)
    parts = [
        f"{settings.rule}={size:.4g}" if isinstance(size, float) else f"{settings.rule}={size}",
        settings.kernel,
        f"degree {settings.degree}",
    ]
    if settings.robust:
        parts.append(counted(settings.robust, "robust pass"))
    if settings.tol is not None:
        parts.append(f"tol={settings.tol:g} ({'interpolated' if fit._surface else 'exact'})")
    return ", ".join(parts)


def _figures(values: Any) -> str:
    each = np.atleast_1d(values)
    return ", ".join(f"{value:.5g}" for value in each[:6]) + (", ..." if each.size > 6 else "")
