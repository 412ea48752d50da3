"""A fit's results in the data's own units, as (..., responses, the caller's rows)."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from .._backend import (
    Array,
    beside,
    full_precision,
    gather,
    indices,
    namespace,
    to_numpy,
    untracked,
)
from .._data.schema import Queries
from .._geometry.space import of_problems
from .._local.request import WIDENED, Estimates, Request
from .._messages import UserValueError, option, warn
from .criteria import deviances
from .noise import radius_if_widened
from .placing import Collector, Places
from .problems import stacks_of
from .reading import Reader, Results, at_rows, read_at
from .scaling import standardised_design
from .stack_fit import StackFit
from .state import FitState
from .student import t_quantile


def predictions(state: FitState, queries: Queries | None, left_out: bool = False) -> Array:
    """With `left_out`, each training row is predicted as if it had no weight."""
    found = read_at(state, queries, partial(_predict, left_out=left_out))
    return _uncrossed(found["prediction"], state)


def _predict(fit: StackFit, request: Request, left_out: bool = False) -> tuple[Estimates, Results]:
    found = fit.left_out() if left_out else fit.predict(request)
    return found, {"prediction": fit.rows.in_y_units(found.values[0, ...], request.problems)}


def _uncrossed(values: Array, state: FitState) -> Array:
    """Sort any list of quantiles at each row."""
    levels = state.settings.quantile
    if not isinstance(levels, list):
        return values
    xp, shape = namespace(values), (values.shape[0] // len(levels), len(levels), values.shape[1])
    ranks = indices(np.argsort(np.argsort(levels)), values)
    ordered = xp.sort(xp.reshape(values, shape), axis=1)
    return xp.reshape(gather(ordered, ranks, axis=1), values.shape)


def residuals(state: FitState, left_out: bool = False) -> Array:
    y, usable = state.training.y, state.training.usable
    if usable is not None:  # the other rows have no prediction
        y = gather(y, indices((usable.cumsum() - 1).clip(0), y))
    return y - predictions(state, None, left_out)


def hat_values(state: FitState) -> Array:
    """With one row for all the responses, if they share their smoother."""
    _refuse_quantiles(state, "hat values", "Use loo_residuals() to judge them")
    responses = 1 if state.shares_rows else None

    def read(fit: StackFit) -> Results:
        return {"hat": fit.xp.stack([fit.hat] * (responses or fit.y.shape[0]))}

    return at_rows(state, read, 0.0, responses)["hat"]


def intervals(
    state: FitState,
    queries: Queries | None,
    level: float,
    kind: str = "confidence",
    variance: str = "local",
    debias: bool = False,
) -> Results:
    """Return the prediction, its standard error, and the lower and upper bounds."""
    band = _Band.of(state, level, kind, variance, debias)
    found = read_at(band.state, queries, band.read)
    band.warn_if_starved()
    return found


@dataclass(frozen=True)
class _Band:
    state: FitState
    level: float
    local: bool
    new_row: bool
    _starved: dict[StackFit, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, state: FitState, level: float, kind: str, variance: str, debias: bool) -> "_Band":
        if kind not in ("confidence", "prediction"):
            raise UserValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
        if not 0 < level < 1:
            raise UserValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        if debias and state.settings.degree == 2:
            raise UserValueError(
                "debias needs a fit of one degree more, so of degree 0 or 1, not 2."
            )
        _refuse_quantiles(state, "intervals", "Two, such as 0.05 and 0.95, bound a new observation")
        if kind == "prediction" and state.settings.link:
            raise UserValueError(
                f"{option('family', state.settings.family)} has intervals for its mean only: a new "
                "observation depends on its trials or exposure. Use the kind 'confidence'."
            )
        local = _is_local(variance)
        return cls(state.one_degree_more if debias else state, level, local, kind == "prediction")

    def read(self, fit: StackFit, request: Request) -> tuple[Estimates, Results]:
        noise, rows, problems = self.state.noise[fit], fit.rows, request.problems
        found, squares, freedom = noise.errors(request, self.local, self.new_row)
        self._starved[fit], eta, se = (
            noise.is_starved,
            found.values[0, ...],
            fit.xp.sqrt(squares[0, ...]),
        )
        margin = se * beside(t_quantile(to_numpy(freedom), (1 + self.level) / 2), se)
        with full_precision(se):
            return found, {
                "prediction": rows.in_y_units(eta, problems),
                "se": se
                * (rows.link.at(eta)[1] if rows.link else of_problems(rows.y_scale, problems)),
                "lower": rows.in_y_units(eta - margin, problems),
                "upper": rows.in_y_units(eta + margin, problems),
            }

    def warn_if_starved(self) -> None:
        few = np.concatenate(list(self._starved.values()))
        if few.any():
            where = f" in {few.sum():,} of {few.size:,} groups or responses" if few.size > 1 else ""
            warn(
                f"The residuals have under one degree of freedom{where}, so the bounds are NaN. "
                "Use more rows, a wider neighbourhood or a lower degree."
            )


def _refuse_quantiles(state: FitState, what: str, cure: str) -> None:
    if state.settings.quantile is not None:
        raise UserValueError(f"Quantiles have no {what}. {cure}.")


def _is_local(variance: str) -> bool:
    if variance not in ("local", "constant"):
        raise UserValueError(f"variance must be 'local' or 'constant', not {variance!r}.")
    return variance == "local"


def coefficients(state: FitState, queries: Queries | None, se: bool, variance: str) -> Results:
    """Return the intercept and a slope for each design column, then any standard errors."""
    if se:
        _refuse_quantiles(state, "standard errors", "Ask for the coefficients alone")
    return read_at(state, queries, partial(_planes, state, se, _is_local(variance)))


def _planes(
    state: FitState, se: bool, local: bool, fit: StackFit, request: Request
) -> tuple[Estimates, Results]:
    xp, rows, problems, zero = fit.xp, fit.rows, request.problems, None
    columns, offsets = state.training.x.shape[0], state.training.schema.offsets
    if offsets.any():
        every = np.arange(rows.members.sizes.size)
        zero = rows.queries(beside(-offsets.repeat(every.size, axis=1), rows.x), every)
    request = replace(request, slopes=True, intercept_at=zero, radii=True)
    found, squares, _ = (
        state.noise[fit].errors(request, local) if se else (fit.exact(request), None, None)
    )
    units = np.where(dependent_columns(fit), np.nan, 1.0)
    units = xp.concat([xp.ones_like(rows.unit[:1, :]), beside(units, rows.unit) / rows.unit])
    units = of_problems(units[:, None, :] * rows.y_scale, problems)
    parts = {"coef": found.values[1:, ...] * units}
    parts["coef"][0, ...] += of_problems(rows.y_center, problems)
    if squares is not None:
        errors = xp.sqrt(squares[1:, ...]) * units
        parts["coef_se"] = xp.where(xp.isnan(parts["coef"]), xp.nan, errors)
    return found, {
        name: xp.concat([part[:1, ...], rows.columns.to_design(part[1:, ...], columns, problems)])
        for name, part in parts.items()
    }


def _local_r2(fit: StackFit, request: Request, found: Estimates) -> Array:
    """Return (t, q) the share of the weighted deviance nearby that the fitted values explain."""
    xp, link, y = fit.xp, fit.rows.link, untracked(fit.rows.y)
    fitted = y - xp.reshape(fit.residuals, y.shape)
    # The deviance from a local mean is that from any constant, less the mean's own.
    middle = xp.ones_like(y[:, :1, :1]) * (0.5 if link else 0.0)
    values = xp.concat([y, deviances(link, y, middle), deviances(link, y, fitted)])
    request = replace(request, start_radius=radius_if_widened(found))
    means = fit.of_means(xp.where(fit.smoother.prior > 0, values, 0.0)).exact(request).values
    mean, about_middle, left = xp.unstack(xp.reshape(means, (3, y.shape[0], request.count)))
    total = about_middle - deviances(link, mean, middle[:, 0, :])
    return 1 - left / xp.where(total > 1e-8 * about_middle, total, xp.nan)


def table(
    state: FitState, queries: Queries | None, kind: str | None, level: float, coef: bool,
    variance: str, debias: bool,
) -> Results:  # fmt: skip
    """Return all that is asked for from one reading, which warns once."""
    band = None if kind is None else _Band.of(state, level, kind, variance, debias)
    state, is_mean = band.state if band else state, state.settings.quantile is None
    readers: list[Reader] = [] if queries and queries.absent else [band.read if band else _predict]
    readers += [partial(_planes, state, is_mean, _is_local(variance))] if coef else []

    def read(fit: StackFit, request: Request) -> tuple[Estimates, Results]:
        xp = fit.xp
        results: Results = {}
        for reader in readers:
            found, more = reader(fit, request)
            results |= more
        if coef and is_mean:
            results["local_r2"] = _local_r2(fit, request, found)
        widened = xp.astype(found.status & WIDENED, found.values.dtype)
        return found, results | {"widened": xp.broadcast_to(widened, found.values.shape[1:])}

    results = read_at(state, queries, read)
    if band:
        band.warn_if_starved()
    if "prediction" in results:
        results["prediction"] = _uncrossed(results["prediction"], state)
    return results


def dependent_columns(fit: StackFit) -> np.ndarray:
    """Return (the stack's columns, B): those that are in the local model but left out."""
    dependent, linear = np.zeros_like(fit.rows.columns.present), list(fit.rows.terms.linear)
    dependent[linear] = ~fit.smoother.kept[1 : 1 + len(linear)]
    return dependent & fit.rows.columns.present


def design(state: FitState) -> Array:
    """Return the design (d, n) as the user sees it, with each group's columns standardised."""
    training, xp = state.training, state.training.backend.xp
    if not state.settings.standardises or not training.schema.owners:
        return training.x + beside(training.schema.offsets, training.x)
    one_response = replace(
        training, y=xp.zeros_like(training.x[:1, :]), weights=None, responses=("",)
    )
    collector, shape = Collector(1, training.rows), (training.x.shape[0], 1, -1)
    for members in stacks_of(one_response, False, None):
        own = xp.reshape(standardised_design(training, members), shape)
        collector.add({"x": own}, Places.of_rows(members))
    return collector.tables()["x"][:, 0, :]
