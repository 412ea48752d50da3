"""Standard errors and bounds of predictions."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from .._backend import (
    beside,
    full_precision,
    to_numpy,
)
from .._data.schema import Queries
from .._geometry.space import of_problems
from .._local.request import UNSETTLED, Estimates, Request
from .._messages import UserValueError, in_problems, option, warn
from .reading import Results, read_at
from .stack_fit import StackFit
from .state import FitState
from .student import t_quantile


def intervals(
    state: FitState,
    queries: Queries | None,
    level: float,
    kind: str = "confidence",
    variance: str = "local",
    debias: bool = False,
) -> Results:
    """Return the prediction, its standard error, and the lower and upper bounds."""
    band = Band.of(state, level, kind, variance, debias)
    found = read_at(band.state, queries, band.read)
    band.warn_if_starved()
    return found


@dataclass(frozen=True)
class Band:
    """A reader of intervals."""

    state: FitState
    level: float
    local: bool
    new_row: bool
    _starved: dict[StackFit, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, state: FitState, level: float, kind: str, variance: str, debias: bool) -> "Band":
        if kind not in ("confidence", "prediction"):
            raise UserValueError(f"The kind must be 'confidence' or 'prediction', not {kind!r}.")
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise UserValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if debias and state.settings.degree == 2:
            raise UserValueError(
                "debias needs a fit of one degree more, so of degree 0 or 1, not 2."
            )
        refuse_quantiles(state, "intervals", "Two, such as 0.05 and 0.95, bound a new observation")
        if kind == "prediction" and state.settings.link:
            raise UserValueError(
                f"{option('family', state.settings.family)} has intervals for its mean only: a new "
                "observation depends on its trials or exposure. Use the kind 'confidence'."
            )
        local = is_local(variance)
        return cls(state.one_degree_more if debias else state, level, local, kind == "prediction")

    def read(self, fit: StackFit, request: Request) -> tuple[Estimates, Results]:
        noise, rows, problems = self.state.noise[fit], fit.rows, request.problems
        found, squares, freedom = noise.errors(request, self.local, self.new_row)
        self._starved[fit] = noise.is_starved
        eta, se = found.values[0, ...], fit.xp.sqrt(squares[0, ...])
        slope = of_problems(rows.y_scale, problems)
        if rows.link:
            slope = fit.xp.where(found.status < UNSETTLED, rows.link.at(eta)[1], fit.xp.nan)
        margin = se * beside(t_quantile(to_numpy(freedom), (1 + self.level) / 2), se)
        with full_precision(se):
            return found, {
                "prediction": rows.in_y_units(eta, problems),
                "se": se * slope,
                "lower": rows.in_y_units(eta - margin, problems),
                "upper": rows.in_y_units(eta + margin, problems),
            }

    def warn_if_starved(self) -> None:
        few = np.concatenate(list(self._starved.values()))
        if few.any():
            warn(
                f"The residuals have under one degree of freedom{in_problems(few)}, "
                "so the bounds are NaN. Use more rows, a wider neighbourhood or a lower degree."
            )


def refuse_quantiles(state: FitState, what: str, cure: str) -> None:
    if state.settings.quantile is not None:
        raise UserValueError(f"Quantiles have no {what}. {cure}.")


def is_local(variance: str) -> bool:
    if variance not in ("local", "constant"):
        raise UserValueError(f"variance must be 'local' or 'constant', not {variance!r}.")
    return variance == "local"
