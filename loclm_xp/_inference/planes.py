"""Local coefficients, their standard errors, and the local R^2."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import (
    Array,
    beside,
    untracked,
)
from .._data.schema import Queries
from .._geometry.space import of_problems
from .._local.request import UNSETTLED, Estimates, Request
from .bands import is_local, refuse_quantiles
from .criteria import deviances
from .noise import radius_if_widened
from .reading import Results, read_at
from .stack_fit import StackFit
from .state import FitState


def coefficients(state: FitState, queries: Queries | None, se: bool, variance: str) -> Results:
    """Return the intercept and a slope for each design column, then any standard errors."""
    if se:
        refuse_quantiles(state, "standard errors", "Ask for the coefficients alone")
    return read_at(state, queries, partial(planes, state, se, is_local(variance)))


def planes(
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
    if rows.has_family:  # with no maximum, they are infinite
        parts["coef"] = xp.where(found.status < UNSETTLED, parts["coef"], xp.nan)
    if squares is not None:
        errors = xp.sqrt(squares[1:, ...]) * units
        parts["coef_se"] = xp.where(xp.isnan(parts["coef"]), xp.nan, errors)
    return found, {
        name: xp.concat([part[:1, ...], rows.columns.to_design(part[1:, ...], columns, problems)])
        for name, part in parts.items()
    }


def local_r2(fit: StackFit, request: Request, found: Estimates) -> Array:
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


def dependent_columns(fit: StackFit) -> np.ndarray:
    """Return (the stack's columns, B): those that are in the local model but left out."""
    dependent, linear = np.zeros_like(fit.rows.columns.present), list(fit.rows.terms.linear)
    dependent[linear] = ~fit.smoother.kept[1 : 1 + len(linear)]
    return dependent & fit.rows.columns.present
