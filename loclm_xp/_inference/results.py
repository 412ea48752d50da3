"""A fit's results in the data's own units, as (..., responses, the caller's rows)."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import (
    Array,
    beside,
    gather,
    indices,
    namespace,
)
from .._data.schema import Queries
from .._local.request import WIDENED, Estimates, Request
from .._messages import UserValueError
from .bands import Band, is_local, refuse_quantiles
from .placing import Collector, Places
from .planes import local_r2, planes
from .problems import stacks_of
from .reading import Reader, Results, at_rows, read_at
from .scaling import standardised_design
from .stack_fit import StackFit
from .state import FitState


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
    refuse_quantiles(state, "hat values", "Use loo_residuals() to judge them")
    responses = 1 if state.shares_rows else None

    def read(fit: StackFit) -> Results:
        return {"hat": fit.xp.stack([fit.hat] * (responses or fit.y.shape[0]))}

    return at_rows(state, read, 0.0, responses)["hat"]


def table(
    state: FitState, queries: Queries | None, kind: str | None, level: float, coef: bool,
    variance: str, debias: bool,
) -> Results:  # fmt: skip
    """Return all that is asked for from one reading, which warns once."""
    if kind not in (None, "confidence", "prediction"):
        raise UserValueError(f"interval must be 'confidence' or 'prediction', not {kind!r}.")
    if kind and coef and debias:
        raise UserValueError(
            "With debias, a band is of another fit than the coefficients. Ask for each alone."
        )
    band = None if kind is None else Band.of(state, level, kind, variance, debias)
    state, is_mean = band.state if band else state, state.settings.quantile is None
    readers: list[Reader] = [] if queries and queries.absent else [band.read if band else _predict]
    readers += [partial(planes, state, is_mean, is_local(variance))] if coef else []

    def read(fit: StackFit, request: Request) -> tuple[Estimates, Results]:
        xp = fit.xp
        results: Results = {}
        for reader in readers:
            found, more = reader(fit, request)
            results |= more
        if coef and is_mean:
            results["local_r2"] = local_r2(fit, request, found)
        widened = xp.astype(found.status & WIDENED, found.values.dtype)
        return found, results | {"widened": xp.broadcast_to(widened, found.values.shape[1:])}

    results = read_at(state, queries, read)
    if band:
        band.warn_if_starved()
    if "prediction" in results:
        results["prediction"] = _uncrossed(results["prediction"], state)
    return results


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
