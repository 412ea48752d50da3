"""A fit's results in the data's own units, as (..., responses, the caller's rows)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .._backend import (
    Array,
    beside,
    full_precision,
    gather,
    indices,
    namespace,
    needs_gradient,
    to_numpy,
)
from .._data.schema import Queries
from .._geometry.space import of_problems
from .._local.request import FAR, UNSETTLED, Estimates, Request
from .._messages import CountedWarning, UserValueError, option, warn
from .placing import Collector, Places
from .problems import for_each_stack, stacks_of
from .routing import routes
from .scaling import standardised_design
from .settings import Settings
from .stack_fit import StackFit
from .state import FitState
from .student import t_quantile

_DOUBTS = (
    "of new data lay far outside the training rows. Such a prediction is an extrapolation.",
    "of new data broke a dependency among the training columns, so the fit there is arbitrary.",
)

# From a request to its estimates, and to the arrays (..., t, q) that are wanted of them.
Reader = Callable[[StackFit, Request], tuple[Estimates, Sequence[Array]]]


def predictions(state: FitState, queries: Queries | None, left_out: bool = False) -> Array:
    """With `left_out`, each training row is predicted as if it had no weight."""

    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        found = fit.left_out() if left_out else fit.predict(request)
        return found, [fit.rows.in_y_units(found.values[0, ...], request.problems)]

    values, levels = _at(state, queries, read)[0], state.settings.quantile
    if not isinstance(levels, list):
        return values
    xp, shape = namespace(values), (values.shape[0] // len(levels), len(levels), values.shape[1])
    ordered = xp.sort(xp.reshape(values, shape), axis=1)  # so that the curves never cross
    ranks = indices(np.argsort(np.argsort(levels)), values)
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

    def read(fit: StackFit) -> list[Array]:
        return [fit.xp.stack([fit.hat] * (responses or fit.y.shape[0]))]

    return _at_rows(state, read, 0.0, responses)[0]


def intervals(
    state: FitState,
    queries: Queries | None,
    level: float,
    kind: str = "confidence",
    variance: str = "local",
    debias: bool = False,
) -> Sequence[Array]:
    """Return the fit, its standard error, and the lower and upper bounds."""
    if kind not in ("confidence", "prediction"):
        raise UserValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
    if not 0 < level < 1:
        raise UserValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    if debias and state.settings.degree == 2:
        raise UserValueError("debias needs a fit of one degree more, so of degree 0 or 1, not 2.")
    _refuse_quantiles(state, "intervals", "Two, such as 0.05 and 0.95, bound a new observation")
    if kind == "prediction" and state.settings.link:
        raise UserValueError(
            f"{option('family', state.settings.family)} has intervals for its mean only: a new "
            "observation depends on its trials or exposure. Use the kind 'confidence'."
        )
    local, state = _is_local(variance), state.one_degree_more if debias else state
    noise, starved = state.noise, {}

    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        found, squares, freedom = noise[fit].errors(request, local, new_row=kind == "prediction")
        rows, eta, starved[fit] = fit.rows, found.values[0, ...], noise[fit].is_starved
        se = fit.xp.sqrt(squares[0, ...])
        margin = se * beside(t_quantile(to_numpy(freedom), (1 + level) / 2), se)
        with full_precision(se):
            center, *bounds = (
                rows.in_y_units(each, request.problems)
                for each in (eta, eta - margin, eta + margin)
            )
        slope = rows.link.at(eta)[1] if rows.link else of_problems(rows.y_scale, request.problems)
        return found, [center, se * slope, *bounds]

    tables = _at(state, queries, read)
    few = np.concatenate(list(starved.values()))
    if few.any():
        where = f" in {few.sum():,} of {few.size:,} groups or responses" if few.size > 1 else ""
        warn(
            f"The residuals have under one degree of freedom{where}, so the bounds are NaN. "
            "Use more rows, a wider neighbourhood or a lower degree."
        )
    return tables


def _refuse_quantiles(state: FitState, what: str, cure: str) -> None:
    if state.settings.quantile is not None:
        raise UserValueError(f"Quantiles have no {what}. {cure}.")


def _is_local(variance: str) -> bool:
    if variance not in ("local", "constant"):
        raise UserValueError(f"variance must be 'local' or 'constant', not {variance!r}.")
    return variance == "local"


def coefficients(
    state: FitState, queries: Queries | None, se: bool, variance: str
) -> Sequence[Array]:
    """Return the intercept and a slope for each design column, then their standard errors."""
    if se:
        _refuse_quantiles(state, "standard errors", "Ask for the coefficients alone")
    columns, offsets = state.training.x.shape[0], state.training.schema.offsets
    local, noise = _is_local(variance), state.noise

    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        xp, rows, problems = fit.xp, fit.rows, request.problems
        zero = None
        if offsets.any():
            every = np.arange(rows.members.sizes.size)
            zero = rows.queries(beside(-offsets.repeat(every.size, axis=1), rows.x), every)
        request = replace(request, slopes=True, intercept_at=zero)
        found, squares, _ = (
            noise[fit].errors(request, local) if se else (fit.exact(request), None, None)
        )
        units = np.where(dependent_columns(fit), np.nan, 1.0)
        units = xp.concat([xp.ones_like(rows.unit[:1, :]), beside(units, rows.unit) / rows.unit])
        units = of_problems(units[:, None, :] * rows.y_scale, problems)
        parts = [found.values[1:, ...] * units]
        parts[0][0, ...] += of_problems(rows.y_center, problems)
        if squares is not None:
            parts.append(xp.where(xp.isnan(parts[0]), xp.nan, xp.sqrt(squares[1:, ...]) * units))
        return found, [
            xp.concat([part[:1, ...], rows.columns.to_design(part[1:, ...], columns, problems)])
            for part in parts
        ]

    return _at(state, queries, read)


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
        collector.add([own], Places.of_rows(members))
    return collector.tables()[0][:, 0, :]


def _at_rows(
    state: FitState,
    read: Callable[[StackFit], Sequence[Array]],
    fill: float = np.nan,
    responses: int | None = None,
) -> Sequence[Array]:
    training, usable = state.training, state.training.usable
    count, given = (
        (training.rows, None) if usable is None else (usable.size, np.flatnonzero(usable))
    )
    collector = Collector(responses or len(training.responses), count, fill)
    state.each(lambda fit: collector.add(read(fit), Places.of_rows(fit.rows.members, given)))
    return collector.tables()


def _at(state: FitState, queries: Queries | None, read: Reader) -> Sequence[Array]:
    """Read at new rows, with a warning of the doubtful ones, or else at the training rows."""
    unsettled: list[int] = []

    def checked(fit: StackFit, request: Request) -> tuple[Estimates, Sequence[Array]]:
        found, arrays = read(fit, request)
        if fit.rows.link:
            unsettled.append(int(fit.xp.count_nonzero(found.status & UNSETTLED)))
        return found, arrays

    if queries is None:
        tables = _at_rows(state, lambda fit: checked(fit, fit.at_rows)[1])
    else:
        tables = _at_new_rows(state, queries, checked)
    if sum(unsettled):
        warn(CountedWarning(sum(unsettled), _why_unsettled(state.settings)))
    return tables


def _why_unsettled(settings: Settings) -> str:
    if settings.quantile is not None:
        return "did not converge, so the quantile there is not exact. Try a wider neighbourhood."
    cause = "y has only one outcome, or only zeros, in all the rows of that fit."
    if not settings.pseudo_count:
        cause = f"the outcomes nearby are separated, or all alike. Use {option('pseudo_count', 1)}."
    return f"had no maximum of the likelihood, so the fit there may be at its limit: {cause}"


def _at_new_rows(state: FitState, queries: Queries, read: Reader) -> Sequence[Array]:
    training, settings, backend = state.training, state.settings, state.training.backend
    if backend.name != "torch" and needs_gradient(*queries.values.numbers):
        warn(f"A fit on {backend.name} gives no gradient by newdata. Use fit.to('torch').")
    every = routes(training.schema, [fit.rows for fit in state.stacks], queries, settings.unseen)
    busy = [pair for pair in zip(state.stacks, every, strict=True) if pair[1].size]
    busy = busy or [(state.stacks[0], every[0])]  # which gives the shapes of no results
    xp, doubtful = backend.xp, np.zeros((2, queries.table.rows), bool)

    collector = Collector(len(training.responses), queries.table.rows)

    def answer(index: int) -> None:
        (fit, route), parts, doubts = busy[index], [], []
        for request in route.requests(fit, training.schema, queries):
            found, arrays = read(fit, request)
            broken = fit.smoother.breaks_dependence(request)
            doubts.append([to_numpy(found.status) & FAR, np.broadcast_to(broken, request.count)])
            parts.append(arrays)
        cause, marked = np.nonzero(np.concatenate(doubts, axis=1))
        doubtful[cause, marked if route.positions is None else route.positions[marked]] = True
        arrays = [
            xp.concat(same, axis=-1) if same[1:] else same[0] for same in zip(*parts, strict=True)
        ]
        collector.add(arrays, route.places(fit.rows))

    members, counts = [fit.rows.members for fit, _ in busy], [route.size for _, route in busy]
    for_each_stack(answer, members, training, settings.progress, counts)
    for marked, doubt in zip(doubtful, _DOUBTS, strict=True):
        if marked.any():
            warn(CountedWarning(marked.sum(), doubt, np.flatnonzero(marked)[:5].tolist()))
    return collector.tables()
