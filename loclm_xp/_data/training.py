"""From the arguments of `loclm` to the rows that are fitted."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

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
from .._backend.rounding import merge_near_ties
from .._messages import BadValue, counted, listing, warn
from .columns import MISSING, Column, Labels, Numbers
from .groups import Grouping
from .limits import check_size, check_text
from .outcomes import Outcome
from .schema import Schema, missing_values
from .table import Table, as_table
from .variables import Variable


@dataclass(frozen=True)
class Training:
    """A private copy of the rows that are fitted, in the data's own units."""

    schema: Schema
    x: Array  # (d, n)
    y: Array  # (t, n), NaN where a response has a gap
    weights: Array | None  # (n,)
    groups: np.ndarray | None  # (n,)
    usable: np.ndarray | None  # which of the given rows these are, unless all
    responses: tuple[str, ...]
    y_shape: tuple[int, ...]  # of one row's responses, as they were given
    is_float32: bool  # results should be, too

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.x)

    @property
    def rows(self) -> int:
        return int(self.y.shape[1])

    @cached_property
    def gaps(self) -> np.ndarray | None:
        """(t, n): where a response has no value, if anywhere."""
        return missing_values(self.y, [], "y") if self.responses[1:] else None

    def to(self, backend: Backend) -> Self:
        weights = None if self.weights is None else backend.move(self.weights)
        return replace(self, x=backend.move(self.x), y=backend.move(self.y), weights=weights)


class Roles(NamedTuple):
    """The options that say what the columns and rows of x are for."""

    factors: Any = None
    distance_on: Any = None
    regress_on: Any = None
    by: Any = None
    batches: int = 1  # the rows are this many problems of one size, one after another


class Given(NamedTuple):
    """The data of a call, found but not yet read."""

    x: Table
    outcomes: list[Outcome]  # y, then any weights

    @classmethod
    def find(cls, x: Any, y: Any, weights: Any) -> Self:
        table = as_table(x, "x")
        if not table.rows:
            raise ValueError("x has no rows. A fit needs at least one.")
        outcomes = [Outcome.find(y, "y", table)]
        outcomes += [] if weights is None else [Outcome.find(weights, "weights", table)]
        return cls(table, outcomes)

    @property
    def columns(self) -> list[Any]:
        """Enough of them to tell where the data is."""
        return [*self.x.columns, *(outcome.table.columns[0] for outcome in self.outcomes)]


def read_training(given: Given, roles: Roles, degree: int, backend: Backend) -> Training:
    table, outcomes = given
    by, regressors = _by_and_regressors(given, roles)
    factors = [] if roles.factors is None else table.positions(roles.factors, "factors")
    numbers = [outcome.read(backend) for outcome in outcomes]
    missing = np.zeros(table.rows, bool)
    for outcome, values in zip(outcomes, numbers, strict=True):
        gaps = missing_values(values, outcome.table.keys, outcome.table.source)
        missing |= False if gaps is None else gaps.all(axis=0)
    columns = [_read(table, at, at in factors, backend, missing) for at in regressors]
    grouping, groups = _groups(table, by, roles.batches, missing)
    if missing.all():
        raise ValueError("Every row has a missing value in x, y or weights, so none is left.")
    if numbers[1:]:
        _check_weights(to_numpy(numbers[1]), missing, outcomes[1].table.keys)
    kept = np.flatnonzero(~missing) if missing.any() else None
    groups = None if groups is None else _only(groups, kept)

    learned = [
        _learn(table.keys[position], position, column, kept, groups)
        for position, column in zip(regressors, columns, strict=True)
    ]
    varying = [variable for variable, values in learned if values is not None]
    constant = tuple(variable for variable, values in learned if values is None)
    variables = _assign_roles(varying, table, roles, regressors)
    schema = Schema(variables, constant, grouping, table.names is not None, len(table.columns))
    check_size(schema, degree)
    if kept is not None:
        warn(f"{counted(missing.sum(), 'row')} of {table.rows:,} left out for a missing value.")
    if constant:
        warn(f"Dropped as constant: {listing(map(schema.label, constant))}.")

    y, *weights = (_only(values, kept) for values in numbers)
    raw = [table.columns[position] for position in range(len(table.columns)) if position not in by]
    return Training(
        schema,
        schema.design([values for _, values in learned if values is not None], y.shape[1], backend),
        y,
        weights[0][0, :] if weights else None,
        groups,
        None if kept is None else ~missing,
        outcomes[0].names,
        outcomes[0].shape,
        all(map(_is_float32, raw + outcomes[0].table.columns)),
    )


def _by_and_regressors(given: Given, roles: Roles) -> tuple[list[int], list[int]]:
    table, taken = given.x, [at for outcome in given.outcomes for at in outcome.positions]
    if np.ndim(roles.by) == 1 and len(roles.by) == table.rows > len(table.columns):
        raise TypeError("by takes the names of columns of x, not their values. Add them to x.")
    by = [] if roles.by is None else list(dict.fromkeys(table.positions(roles.by, "by")))
    if set(by) & set(taken):
        keys = [table.keys[position] for position in by if position in taken]
        raise ValueError(f"by names {listing(keys)}, which is the response or the weights.")
    regressors = [at for at in range(len(table.columns)) if at not in taken + by]
    if not regressors:
        raise ValueError("x has no column to regress on.")
    return by, regressors


def _groups(
    table: Table, by: list[int], batches: int, missing: np.ndarray
) -> tuple[Grouping, np.ndarray | None]:
    """Learn the groups, and mark the rows that have none. One with no complete row still counts."""
    variables, codes = [], []
    for position in by:
        column, key = table.read_as_factor(position), table.keys[position]
        _mark(column.codes < 0, key, missing)
        levels, own = _levels(column, column.codes)
        variables.append(Variable(key, position, "factor", levels))
        codes.append(own)
    return Grouping.learn(variables, codes, table.rows, batches)


def _read(
    table: Table, position: int, is_factor: bool, backend: Backend, missing: np.ndarray
) -> Column:
    """Read a regressor, and mark the rows where it is missing."""
    column, key = table.read(position), table.keys[position]
    if isinstance(column, Labels):
        _mark(column.codes < 0, key, missing)
        return replace(column, is_text=column.is_text and not is_factor)
    moved = replace(column, values=backend.move(column.values))
    gaps = missing_values(moved.values[None, :], [key], "x")
    if gaps is not None:
        _mark(gaps[0], key, missing)
    return table.read_as_factor(position) if is_factor else moved


def _mark(gaps: np.ndarray, key: Hashable, missing: np.ndarray) -> None:
    if gaps.all():
        raise ValueError(f"Column {key!r} has no values. Drop it.")
    missing |= gaps


def _levels(column: Labels, codes: np.ndarray) -> tuple[tuple[Any, ...], np.ndarray]:
    """Return the labels that some codes use, and the codes as positions among those."""
    used = np.bincount(codes + 1, minlength=len(column.labels) + 1)[1:] > 0
    if used.all():
        return tuple(column.labels), codes
    return tuple(compress(column.labels, used)), np.r_[used.cumsum() - 1, MISSING][codes]


def _learn(
    key: Hashable, position: int, column: Column, kept: np.ndarray | None, groups: np.ndarray | None
) -> tuple[Variable, Array | None]:
    """Return a regressor's variable and, unless it is constant, its numbers or level codes."""
    if isinstance(column, Numbers):
        values = _only(column.values, kept)
        merged = merge_near_ties(host_view(values), groups)
        variable, varies = (
            Variable(key, position, column.unit),
            namespace(merged).any(merged != merged[0]),
        )
        merged = backend_of(values).move(merged)
        if needs_gradient(values):
            merged = merged + (values - untracked(values))
        return variable, merged if varies else None
    levels, codes = _levels(column, _only(column.codes, kept))
    if column.is_text:
        check_text(key, levels, np.bincount(codes))
    return Variable(key, position, "factor", levels), codes if levels[1:] else None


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
