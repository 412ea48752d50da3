"""A fit's results in the data's own units, as (..., responses, the caller's rows)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .._backend import Array, beside, needs_gradient, to_numpy
from .._data.schema import Queries
from .._geometry.space import of_problems
from .._local.request import Estimates, Request
from .._messages import CountedWarning, warn
from .placing import Collector, Places
from .problems import for_each_stack, stacks_of
from .routing import routes
from .scaling import standardised_design
from .stack_fit import StackFit
from .state import FitState

_FAR = 100  # the leverage beyond which a prediction is an extrapolation worth a warning

# From a request to its estimates, and to the arrays (..., t, q) that are wanted of them.
Reader = Callable[[StackFit, Request], tuple[Estimates, Sequence[Array]]]


def predictions(state: FitState, queries: Queries | None) -> Array:
    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        found = fit.predict(request)
        return found, [fit.rows.in_y_units(found.values[0, ...], request.problems)]

    return _at(state, queries, read)[0]


def left_out_predictions(state: FitState) -> Array:
    return _at_rows(state, lambda fit: [fit.rows.in_y_units(fit.left_out(), fit.at_rows.problems)])[
        0
    ]


def residuals(state: FitState, left_out: bool = False) -> Array:
    def read(fit: StackFit) -> list[Array]:
        fitted = fit.left_out() if left_out else fit.predict(fit.at_rows).values[0, ...]
        return [(fit.y - fitted) * of_problems(fit.rows.y_scale, fit.at_rows.problems)]

    return _at_rows(state, read)[0]


def hat_values(state: FitState) -> Array:
    """With one row for all the responses, if they share their smoother."""
    responses = 1 if state.shares_rows else None

    def read(fit: StackFit) -> list[Array]:
        return [fit.xp.stack([fit.hat] * (responses or fit.y.shape[0]))]

    return _at_rows(state, read, 0.0, responses)[0]


def intervals(state: FitState, queries: Queries | None, level: float, kind: str) -> Sequence[Array]:
    """Return the fit, its standard error, and the lower and upper bounds."""
    from scipy.special import stdtrit

    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        rows, problems, sigma_squared = fit.rows, request.problems, fit.sigma_squared()
        found = fit.exact(replace(request, variance=True))
        assert found.variance is not None
        variance = found.variance[0, :]
        if kind == "prediction":
            variance = variance + of_problems(rows.weight_unit, problems)
        center = rows.in_y_units(found.values[0, ...], problems)
        se = fit.xp.sqrt(variance * of_problems(sigma_squared, problems))
        se = se * of_problems(rows.y_scale, problems)
        quantile = stdtrit(to_numpy(fit.degrees_of_freedom), (1 + level) / 2)
        margin = se * of_problems(beside(quantile, se), problems)
        return found, [center, se, center - margin, center + margin]

    return _at(state, queries, read)


def coefficients(state: FitState, queries: Queries | None, se: bool) -> Sequence[Array]:
    """Return the intercept and a slope for each design column, then their standard errors."""
    columns, offsets = state.training.x.shape[0], state.training.schema.offsets

    def read(fit: StackFit, request: Request) -> tuple[Estimates, list[Array]]:
        xp, rows, problems = fit.xp, fit.rows, request.problems
        if offsets.any():
            every = np.arange(rows.members.sizes.size)
            zero = rows.queries(beside(-offsets.repeat(every.size, axis=1), rows.x), every)
            request = replace(request, intercept_at=zero)
        found = fit.exact(replace(request, slopes=True, variance=se))
        units = np.where(dependent_columns(fit), np.nan, 1.0)
        units = xp.concat([xp.ones_like(rows.unit[:1, :]), beside(units, rows.unit) / rows.unit])
        units = of_problems(units[:, None, :] * rows.y_scale, problems)
        parts = [found.values[1:, ...] * units]
        parts[0][0, ...] += of_problems(rows.y_center, problems)
        if found.variance is not None:
            variance = found.variance[1:, None, :] * of_problems(fit.sigma_squared(), problems)
            parts.append(xp.where(xp.isnan(parts[0]), xp.nan, xp.sqrt(variance) * units))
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
    if queries is None:
        return _at_rows(state, lambda fit: read(fit, fit.at_rows)[1])
    training, settings, backend = state.training, state.settings, state.training.backend
    if backend.name != "torch" and needs_gradient(*queries.values.numbers):
        warn(f"A fit on {backend.name} gives no gradient by newdata. Use fit.to('torch').")
    every = routes(training.schema, [fit.rows for fit in state.stacks], queries, settings.unseen)
    busy = [pair for pair in zip(state.stacks, every, strict=True) if pair[1].size]
    busy = busy or [(state.stacks[0], every[0])]  # which gives the shapes of no results
    xp, doubtful = backend.xp, np.zeros(queries.table.rows, bool)

    collector = Collector(len(training.responses), queries.table.rows)

    def answer(index: int) -> None:
        (fit, route), parts, doubts = busy[index], [], []
        for request in route.requests(fit, training.schema, queries):
            found, arrays = read(fit, request)
            doubts.append(
                (to_numpy(found.leverage) > _FAR) | fit.smoother.breaks_dependence(request)
            )
            parts.append(arrays)
        marked = np.flatnonzero(np.concatenate(doubts))
        doubtful[marked if route.positions is None else route.positions[marked]] = True
        arrays = [
            xp.concat(same, axis=-1) if same[1:] else same[0] for same in zip(*parts, strict=True)
        ]
        collector.add(arrays, route.places(fit.rows))

    members, counts = [fit.rows.members for fit, _ in busy], [route.size for _, route in busy]
    for_each_stack(answer, members, training, settings.progress, counts)
    if doubtful.any():
        larger = "more neighbors" if settings.rule == "neighbors" else f"a larger {settings.rule}"
        problem = (
            "of new data lay far outside the neighbours, or broke a dependency among the "
            f"training columns. Treat those results with care, or use {larger}."
        )
        warn(CountedWarning(doubtful.sum(), problem))
    return collector.tables()
