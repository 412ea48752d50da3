"""What y must be for each family, and the rows that follow from it."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from .._backend import Array, Backend, namespace, to_numpy
from .._messages import BadValue, UserValueError, listing, option
from .labels import Label, Labels
from .outcomes import Outcome

_MOST_COUNT = 1e30


def read_proportions(
    y: Outcome, backend: Backend, has_trials: bool
) -> tuple[Array, tuple[Label | None, ...]]:
    """Return y (t, n) from 0 to 1 and, for each response of two labels, the one that is 1."""
    columns, successes = list(y.table.columns), []
    for position, key in enumerate(y.table.keys):
        column = y.table.read(position)
        found = None
        if isinstance(column, Labels):
            found = _two_labels(column, key)
        elif column.unit == "number":
            found = _two_numbers(to_numpy(column.since()), key, has_trials)
        successes.append(found and found[1])
        columns[position] = columns[position] if found is None else found[0]
    if any(success is not None for success in successes):
        y = replace(y, table=replace(y.table, columns=columns, matrix=None))
    return y.read(backend), tuple(successes)


def _two_labels(column: Labels, key: Hashable) -> tuple[np.ndarray, Label] | None:
    if all(isinstance(label, bool) for label in column.labels):
        return None
    used = np.unique(column.codes[column.codes >= 0]) if column.labels[2:] else [0, 1]
    if len(used) != 2 or not column.labels[1:]:
        labels = [column.labels[code] for code in used[: len(column.labels)]]
        cure = "Compare it with one of them, as in y == " if labels[1:] else "Pass 0 or 1, or y == "
        raise UserValueError(
            f"{option('family', 'binomial')} needs two labels, but column {key!r} of y has "
            f"{len(labels):,}: {listing(labels, 5)}. {cure}{[*labels, 'yes'][0]!r}."
        )
    return np.where(column.codes < 0, np.nan, column.codes == used[1]), column.labels[used[1]]


def _two_numbers(
    values: np.ndarray, key: Hashable, has_trials: bool
) -> tuple[np.ndarray, Label] | None:
    outside = np.isfinite(values) & ((values < 0) | (values > 1))
    if not outside.any():
        return None
    distinct = np.unique(values[~np.isnan(values)])
    # With trials, two numbers could as well be counts of successes.
    if distinct.size == 2 and np.isfinite(distinct).all() and not has_trials:
        top = float(distinct[1])
        return np.where(np.isnan(values), np.nan, values == top), int(top) if top % 1 == 0 else top
    row = int(np.argmax(outside))
    problem = (
        f"is {values[row]:g}, but {option('family', 'binomial')} needs 0 and 1, two labels, or "
        "proportions. Divide successes by their trials, and pass the trials as weights; "
        "of more than two classes, compare y with one."
    )
    raise BadValue("y", key, row, problem)


def check_counts(y: Array, exposure: Array | None, keys: list[Hashable]) -> None:
    """Take y (t, n) and any exposure (1, n)."""
    counts = to_numpy(y)
    faults = {
        f"but {option('family', 'poisson')} needs counts of 0 or more. Make it missing if it is a "
        "code, or leave out the family.": counts < 0,
        f"which is over the limit of {_MOST_COUNT:g}. Use a larger unit.": counts > _MOST_COUNT,
    }
    if exposure is not None:
        fault = "but its exposure is 0. Correct either, or drop the row."
        faults[fault] = (counts > 0) & (to_numpy(exposure) == 0)
    for fault, marked in faults.items():
        if marked.any():
            column, row = np.argwhere(marked)[0].tolist()
            raise BadValue("y", keys[column], row, f"is {counts[column, row]:g}, {fault}")


def as_rates(y: Array, weights: Array | None, exposure: Array) -> tuple[Array, Array]:
    """Return y (t, n) over its exposure (1, n), which joins the weights (1, n)."""
    rates = y / namespace(y).where(exposure == 0, 1.0, exposure)
    return rates, exposure if weights is None else weights * exposure
