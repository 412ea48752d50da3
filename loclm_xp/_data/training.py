"""From the arguments of `loclm` to the rows that are fitted."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import (
    Array,
    Backend,
    backend_of,
    gather,
    host_view,
    indices,
    is_array,
    namespace,
    needs_gradient,
    to_numpy,
    untracked,
)
from .._messages import BadValue, counted, listing, warn
from .._rounding import merge_near_ties
from .columns import Column, Numbers, recode
from .limits import check_size, check_text
from .outcomes import Outcome
from .schema import Schema, Variable, missing_rows
from .table import Table, as_table


@dataclass(frozen=True)
class Training:
    """A private copy of the rows that are fitted, in the data's own units."""

    schema: Schema
    x: Array  # (d, n)
    y: Array  # (t, n)
    weights: Array | None  # (n,)
    usable: np.ndarray | None  # which of the given rows these are, unless all
    responses: tuple[str, ...]
    y_is_vector: bool
    is_float32: bool  # results should be, too

    @property
    def backend(self) -> Backend:
        return backend_of(self.x)

    def to(self, backend: Backend) -> "Training":
        weights = None if self.weights is None else backend.move(self.weights)
        return replace(self, x=backend.move(self.x), y=backend.move(self.y), weights=weights)


class Roles(NamedTuple):
    """The options that name columns of x."""

    factors: Any = None
    distance_on: Any = None
    regress_on: Any = None


def read_training(
    x: Any, y: Any, weights: Any, roles: Roles, degree: int, place: Callable[[list[Any]], Backend]
) -> Training:
    """Read the rows onto the backend that `place` picks, given the columns that were passed."""
    table = as_table(x, "x")
    if not table.rows:
        raise ValueError("x has no rows. A fit needs at least one.")
    outcomes = [Outcome.find(y, "y", table)]
    outcomes += [] if weights is None else [Outcome.find(weights, "weights", table)]
    taken = [position for outcome in outcomes for position in outcome.positions]
    regressors = [position for position in range(len(table.columns)) if position not in taken]
    if not regressors:
        raise ValueError("x has no column to regress on.")
    backend = place([*table.columns, *(outcome.table.columns[0] for outcome in outcomes)])
    factors = [] if roles.factors is None else table.positions(roles.factors, "factors")

    numbers = [outcome.read(backend) for outcome in outcomes]
    missing = np.zeros(table.rows, bool)
    for outcome, values in zip(outcomes, numbers, strict=True):
        missing |= missing_rows(values, outcome.table.keys, outcome.table.source)
    columns = [
        _read(table, position, position in factors, backend, missing) for position in regressors
    ]
    if missing.all():
        raise ValueError("Every row has a missing value in x, y or weights, so none is left.")
    if weights is not None:
        _check_weights(to_numpy(numbers[1]), missing, outcomes[1].table.keys)
    kept = np.flatnonzero(~missing) if missing.any() else None

    learned = [
        _learn(table.keys[position], position, column, kept)
        for position, column in zip(regressors, columns, strict=True)
    ]
    varying = [variable for variable, values in learned if values is not None]
    constant = tuple(variable for variable, values in learned if values is None)
    variables = _assign_roles(varying, table, roles, regressors)
    schema = Schema(variables, constant, table.names is not None, len(table.columns))
    check_size(schema, degree)
    if kept is not None:
        warn(f"{counted(missing.sum(), 'row')} of {table.rows:,} left out for a missing value.")
    if constant:
        warn(f"Dropped as constant: {listing(map(schema.label, constant))}.")

    numbers = [_only(values, kept) for values in numbers]
    return Training(
        schema,
        schema.design(
            [values for _, values in learned if values is not None], numbers[0].shape[1], backend
        ),
        numbers[0],
        None if weights is None else numbers[1][0, :],
        None if kept is None else ~missing,
        outcomes[0].names,
        outcomes[0].table.is_vector,
        all(_is_float32(raw) for raw in table.columns + outcomes[0].table.columns),
    )


def _read(
    table: Table, position: int, is_factor: bool, backend: Backend, missing: np.ndarray
) -> Column:
    """Read a regressor, and mark the rows where it is missing."""
    column, key = table.read(position), table.keys[position]
    if isinstance(column, Numbers):
        moved = replace(column, values=backend.move(column.values))
        gaps = missing_rows(moved.values[None, :], [key], "x")
        column = table.read_as_factor(position) if is_factor else moved
    else:
        gaps, column = column.codes < 0, replace(column, is_text=column.is_text and not is_factor)
    if gaps.all():
        raise ValueError(f"Column {key!r} has no values. Drop it.")
    missing |= gaps
    return column


def _learn(
    key: Hashable, position: int, column: Column, kept: np.ndarray | None
) -> tuple[Variable, Array | None]:
    """Return a regressor's variable and, unless it is constant, its numbers or level codes."""
    if isinstance(column, Numbers):
        values = _only(column.values, kept)
        merged = merge_near_ties(host_view(values))
        variable, varies = (
            Variable(key, position, column.unit),
            namespace(merged).any(merged != merged[0]),
        )
        merged = backend_of(values).move(merged)
        if needs_gradient(values):
            merged = merged + (values - untracked(values))
        return variable, merged if varies else None
    column = replace(column, codes=_only(column.codes, kept))
    counts = np.bincount(column.codes, minlength=len(column.labels))
    levels = tuple(column.labels[code] for code in np.flatnonzero(counts))
    if column.is_text:
        check_text(key, levels, counts)
    return Variable(key, position, "factor", levels), recode(column, levels) if levels[1:] else None


def _only(values: Array, kept: np.ndarray | None) -> Array:
    return values if kept is None else gather(values, indices(kept, values))


def _is_float32(raw: Any) -> bool:
    return is_array(raw) and raw.dtype == namespace(raw).float32


def _check_weights(weights: np.ndarray, missing: np.ndarray, keys: list[Hashable]) -> None:
    if len(keys) != 1:
        raise ValueError(f"weights must be one column, not {len(keys)}.")
    if (weights < 0).any():
        row = int(np.argmax(weights < 0))
        problem = f"is negative ({weights[0, row]:g}). Weights must be 0 or more."
        raise BadValue("weights", keys[0], row, problem)
    if not (weights[0, ~missing] > 0).any():
        raise ValueError("All weights are zero. At least one complete row needs a positive weight.")


def _assign_roles(
    variables: list[Variable], table: Table, roles: Roles, regressors: list[int]
) -> tuple[Variable, ...]:
    def chosen(keys: Any, option: str) -> set[int]:
        positions = set(regressors if keys is None else table.positions(keys, option))
        others = [table.keys[position] for position in positions.difference(regressors)]
        if others:
            raise ValueError(f"{option} names {listing(others)}, which is not a regressor.")
        return positions

    distance = chosen(roles.distance_on, "distance_on")
    model = chosen(roles.regress_on, "regress_on")
    return tuple(
        replace(v, in_distance=v.position in distance, in_model=v.position in model)
        for v in variables
    )
