"""From the arguments of `loclm` to the rows that are fitted."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import (
    Array,
    Backend,
    backend_of,
    choose_backend,
    gather,
    host_view,
    indices,
    is_array,
    is_numpy,
    namespace,
    needs_gradient,
    on_gpu,
    to_numpy,
    untracked,
)
from .._messages import BadValue, counted, listing, warn
from .._rounding import merge_near_ties
from .columns import Labels, Numbers, as_labels, recode
from .schema import Schema, Variable, missing_rows
from .table import Table, as_table

MOST_COEFFICIENTS = 1000
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_COMMA_NUMBER = re.compile(r"\s*[-+]?\d[\d.\s]*,[\d,.]*\d\s*")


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
    x: Any, y: Any, weights: Any, roles: Roles, degree: int, backend: str | None, device: Any
) -> Training:
    table = as_table(x, "x")
    y_table, y_positions = _columns_or_data(y, "y", table)
    weight_table, weight_positions = _columns_or_data(weights, "weights", table)
    if y_table is None or not y_table.columns:
        raise ValueError("y is empty. Pass the response, or the name of its column in x.")
    if weight_table and len(weight_table.columns) != 1:
        raise ValueError(f"weights must be one column, not {len(weight_table.columns)}.")
    if not table.rows:
        raise ValueError("x has no rows. A fit needs at least one.")
    regressors = [p for p in range(len(table.columns)) if p not in y_positions + weight_positions]
    if not regressors:
        raise ValueError("x has no column to regress on.")
    home = choose_backend(backend, device, _home(table, y_table, weight_table))

    factors = [] if roles.factors is None else table.positions(roles.factors, "factors")
    columns = {position: table.read(position) for position in regressors}
    y_values = _matrix(y_table, y if not y_positions else None, home)
    weight_values = None if weight_table is None else _matrix(weight_table, None, home)
    missing = missing_rows(y_values, y_table.keys, "y")
    if weight_table:
        missing = missing | missing_rows(weight_values, weight_table.keys, "weights")
    for position, column in columns.items():
        key = table.keys[position]
        if isinstance(column, Numbers):
            values = home.move(column.values)
            gaps = missing_rows(values[None, :], [key], "x")
            columns[position] = (
                as_labels(column) if position in factors else replace(column, values=values)
            )
        else:
            gaps = column.codes < 0
        if gaps.all():
            raise ValueError(f"Column {key!r} of x has no values. Drop it.")
        missing = missing | gaps
    if missing.all():
        raise ValueError("Every row has a missing value in x, y or weights, so none is left.")
    usable = ~missing if missing.any() else None
    if usable is not None:
        warn(f"{counted(missing.sum(), 'row')} of {table.rows:,} left out for a missing value.")

    def present(values: Array) -> Array:
        return values if usable is None else gather(values, indices(np.flatnonzero(usable), values))

    if weight_values is not None:
        _check_weights(weight_values[0, :], missing, weight_table.keys[0])  # type: ignore[union-attr]
    variables, constant, values = [], [], []
    for position, column in columns.items():
        key = table.keys[position]
        if isinstance(column, Numbers):
            variable, encoded = Variable(key, position, column.unit), _tied(present(column.values))
            varies = bool(home.xp.any(encoded != encoded[0]))
        else:
            column = replace(column, codes=present(column.codes))
            counts = np.bincount(column.codes, minlength=len(column.labels))
            levels = tuple(column.labels[code] for code in np.flatnonzero(counts))
            if column.is_text and position not in factors:
                _check_text(key, levels, counts)
            variable, encoded = Variable(key, position, "factor", levels), recode(column, levels)
            varies = len(levels) > 1
        (variables if varies else constant).append(variable)
        values += [encoded] if varies else []
    variables = _assign_roles(variables, table, roles, regressors)
    schema = Schema(tuple(variables), tuple(constant), table.names is not None, len(table.columns))
    _check_size(schema, degree)
    if constant:
        warn(f"Dropped as constant: {listing(map(schema.label, constant))}.")

    y_values = present(y_values)
    return Training(
        schema,
        schema.design(values, y_values.shape[1], home),
        y_values,
        None if weight_values is None else present(weight_values)[0, :],
        usable,
        tuple(map(str, y_table.names or _default_responses(y_table))),
        y_table.is_vector,
        all(_is_float32(raw) for raw in table.columns + y_table.columns),
    )


def _columns_or_data(value: Any, option: str, table: Table) -> tuple[Table | None, list[int]]:
    """Return `y` or `weights` as a table, and the columns of x that it names, if any."""
    if value is None:
        return None, []
    several = isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)
    if several and len(value) == table.rows and value[0] not in table.keys:
        several = False  # text for values, which has its own message
    if several or isinstance(value, str | int | np.integer):
        positions = table.positions(value, option)
        names = table.names and [table.names[position] for position in positions]
        columns = [table.columns[position] for position in positions]
        return Table(option, names, columns, table.rows, is_vector=not several), positions
    data = as_table(value, option)
    if data.rows != table.rows:
        raise ValueError(
            f"x has {counted(table.rows, 'row')} but {option} has {data.rows:,}. "
            "They must have one row for each observation."
        )
    return data, []


def _home(*tables: Table | None) -> Backend | None:
    """Return where the arrays already are: on a GPU if any is, else in any library but NumPy."""
    arrays = [raw for table in tables if table for raw in table.columns[:64] if is_array(raw)]
    best = max(arrays, key=lambda array: (on_gpu(array), not is_numpy(array)), default=None)
    return None if best is None else backend_of(best)


def _matrix(table: Table, whole: Any, backend: Backend) -> Array:
    """Return a copy (columns, n) of a table of numbers. `whole` may be the array that it views."""
    xp = backend.xp
    if is_array(whole) and whole.ndim == 2 and not np.ma.isMaskedArray(whole):
        if namespace(whole).isdtype(whole.dtype, "real floating"):
            flat = xp.reshape(backend.move(whole).T, (-1,))
            return xp.reshape(flat * 1, (len(table.columns), table.rows))
    rows = []
    for position, key in enumerate(table.keys):
        column = table.read(position)
        if isinstance(column, Labels) and all(isinstance(label, bool) for label in column.labels):
            column = Numbers(np.array([*column.labels, np.nan])[column.codes])
        if isinstance(column, Labels) or column.unit != "number":
            _refuse_response(table.source, key if table.names else None, column)
        rows.append(backend.move(column.values))  # type: ignore[union-attr]
    return xp.stack(rows)


def _refuse_response(source: str, name: Hashable, column: Labels | Numbers) -> None:
    if isinstance(column, Numbers):
        holds = f"{column.unit}s"
    else:
        words = [label for label in column.labels if not _NUMBER.fullmatch(str(label))]
        holds = f"text or categories ({listing(words or column.labels, 3)})"
    named = "" if name is None else f" (column {name!r})"
    raise TypeError(
        f"{source}{named} must be numeric, but it holds {holds}. Convert it to numbers."
    )


def _default_responses(table: Table) -> list[str]:
    return ["y"] if table.is_vector else [f"y{position}" for position in table.keys]


def _is_float32(raw: Any) -> bool:
    return is_array(raw) and raw.dtype == namespace(raw).float32


def _tied(values: Array) -> Array:
    """Merge near ties, leaving any gradient as it is."""
    merged = backend_of(values).move(merge_near_ties(host_view(values)))
    return merged + (values - untracked(values)) if needs_gradient(values) else merged


def _check_weights(weights: Array, missing: np.ndarray, key: Hashable) -> None:
    host = to_numpy(weights)
    if (host < 0).any():
        row = int(np.argmax(host < 0))
        raise BadValue(
            "weights", key, row, f"is negative ({host[row]:g}). Weights must be 0 or more."
        )
    if not (host[~missing] > 0).any():
        raise ValueError("All weights are zero. At least one complete row needs a positive weight.")


def _check_text(key: Hashable, levels: tuple[Any, ...], counts: np.ndarray) -> None:
    """Refuse text that was surely not meant as a factor."""
    as_factor = f"If it is a factor, pass factors=[{key!r}]."
    words = [level for level in levels if not _NUMBER.fullmatch(level)]
    commas = [word for word in words if _COMMA_NUMBER.fullmatch(word)]
    if commas and 2 * (len(words) - len(commas)) < len(levels):
        raise ValueError(
            f"Column {key!r} is text that looks like numbers with commas ({listing(commas, 3)}). "
            f"Read it with the right decimal mark. {as_factor}"
        )
    if 0 < 2 * len(words) < len(levels):
        raise ValueError(
            f"Column {key!r} is mostly numbers, but also holds {listing(words, 3)}. "
            f"Correct those values or make them missing. {as_factor}"
        )
    if len(levels) > 50 and 2 * np.count_nonzero(counts == 1) > counts.sum():
        raise ValueError(
            f"Column {key!r} looks like an identifier: it is text with {len(levels):,} different "
            f"values in {counts.sum():,} rows. Drop it, or convert it to numbers. {as_factor}"
        )


def _assign_roles(
    variables: list[Variable], table: Table, roles: Roles, regressors: list[int]
) -> list[Variable]:
    def chosen(keys: Any, option: str) -> list[int]:
        positions = regressors if keys is None else table.positions(keys, option)
        others = [table.keys[position] for position in positions if position not in regressors]
        if others:
            raise ValueError(f"{option} names {listing(others)}, which is not a regressor.")
        return positions

    distance, model = (
        chosen(roles.distance_on, "distance_on"),
        chosen(roles.regress_on, "regress_on"),
    )
    return [
        replace(v, in_distance=v.position in distance, in_model=v.position in model)
        for v in variables
    ]


def _check_size(schema: Schema, degree: int) -> None:
    """Refuse too large a model before its design is built."""
    used = [variable for variable in schema.variables if variable.in_model]
    numeric = sum(variable.kind != "factor" for variable in used)
    count = (
        1 + sum(v.width for v in used) * (degree > 0) + numeric * (numeric + 1) // 2 * (degree == 2)
    )
    widest = max(schema.variables, key=lambda variable: variable.width, default=None)
    if count > MOST_COEFFICIENTS or (widest and widest.width >= MOST_COEFFICIENTS):
        cause = "Use fewer columns or a lower degree."
        if widest and widest.width > 100:
            cause = (
                f"Column {widest.key!r} has {len(widest.levels):,} levels: merge some, or drop it."
            )
        size = max(count, widest.width + 1 if widest else 0)
        raise ValueError(
            f"The model would have {size:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. {cause}"
        )
