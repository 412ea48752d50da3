"""Reading a fit at its training rows or at new ones, stack by stack, into the caller's order."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._backend import Array, beside, needs_gradient, to_numpy
from .._data.schema import Queries
from .._local.request import FAR, UNSETTLED, Estimates, Request
from .._messages import CountedWarning, option, warn
from .placing import Collector, Places
from .problems import for_each_stack
from .routing import routes
from .settings import Settings
from .stack_fit import StackFit
from .state import FitState

_DOUBTS = (
    "of new data lay far outside the training rows. Such a prediction is an extrapolation.",
    "of new data broke a dependency among the training columns, so the fit there is arbitrary.",
)

Results = dict[str, Array]  # (..., responses, rows) each
# From a request to its estimates, and to what is wanted of them.
Reader = Callable[[StackFit, Request], tuple[Estimates, Results]]


def at_rows(
    state: FitState,
    read: Callable[[StackFit], Results],
    fill: float = np.nan,
    responses: int | None = None,
) -> Results:
    training, usable = state.training, state.training.usable
    count, given = (
        (training.rows, None) if usable is None else (usable.size, np.flatnonzero(usable))
    )
    collector = Collector(responses or len(training.responses), count, fill)
    state.each(lambda fit: collector.add(read(fit), Places.of_rows(fit.rows.members, given)))
    return collector.tables()


def read_at(state: FitState, queries: Queries | None, read: Reader) -> Results:
    """Read at new rows, with a warning of the doubtful ones, or else at the training rows."""
    unsettled: list[int] = []

    def checked(fit: StackFit, request: Request) -> tuple[Estimates, Results]:
        found, arrays = read(fit, request)
        if fit.rows.link:
            unsettled.append(int(fit.xp.count_nonzero(found.status & UNSETTLED)))
        return found, arrays

    if queries is None:
        tables = at_rows(state, lambda fit: checked(fit, fit.at_rows)[1])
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


def _at_new_rows(state: FitState, queries: Queries, read: Reader) -> Results:
    training, settings, backend = state.training, state.settings, state.training.backend
    if backend.name != "torch" and needs_gradient(*queries.values.numbers):
        warn(f"A fit on {backend.name} gives no gradient by newdata. Use fit.to('torch').")
    every = routes(training.schema, [fit.rows for fit in state.stacks], queries, settings.unseen)
    busy = [pair for pair in zip(state.stacks, every, strict=True) if pair[1].size]
    busy = busy or [(state.stacks[0], every[0])]  # which gives the shapes of no results
    xp, doubtful = backend.xp, np.zeros((2, queries.table.rows), bool)

    absent = [training.schema.variables[at].position for at in queries.absent]
    collector = Collector(len(training.responses), queries.table.rows)

    def answer(index: int) -> None:
        (fit, route), parts, doubts = busy[index], [], []
        for request in route.requests(fit, training.schema, queries):
            if queries.absent:
                request = _at_local_means(fit, request, absent)
            found, arrays = read(fit, request)
            broken = fit.smoother.breaks_dependence(request)
            doubts.append([to_numpy(found.status) & FAR, np.broadcast_to(broken, request.count)])
            parts.append(arrays)
        cause, marked = np.nonzero(np.concatenate(doubts, axis=1))
        doubtful[cause, marked if route.positions is None else route.positions[marked]] = True
        if parts[1:]:
            arrays = {name: xp.concat([part[name] for part in parts], axis=-1) for name in arrays}
        collector.add(arrays, route.places(fit.rows))

    members, counts = [fit.rows.members for fit, _ in busy], [route.size for _, route in busy]
    for_each_stack(answer, members, training, settings.progress, counts)
    for marked, doubt in zip(doubtful, _DOUBTS, strict=True):
        if marked.any():
            warn(CountedWarning(marked.sum(), doubt, np.flatnonzero(marked)[:5].tolist()))
    return collector.tables()


def _at_local_means(fit: StackFit, request: Request, positions: list[int]) -> Request:
    """Give the columns that queries lack their means nearby, where a fit is surest."""
    lacking = np.array([[owner.position in positions] for owner in fit.rows.columns.owners])
    means = fit.of_means(fit.rows.x).exact(request).values[0, ...]
    return replace(request, queries=fit.xp.where(beside(lacking, means), means, request.queries))
