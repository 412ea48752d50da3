"""What was learned about the regressors, and how it turns any rows into a design."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend import Array, Backend, backend_of, gather, indices, is_array, to_numpy
from .._messages import BadValue, CountedWarning, counted, listing, warn
from .columns import Column, Label, Labels, Numbers, Unit, recode
from .table import Table, as_table

_HOLDS = {"number": "numbers", "date": "dates", "time": "times of day", "duration": "durations"}


@dataclass(frozen=True)
class Variable:
    """A regressor as the user gave it: one design column, or a dummy for each level but one."""

    key: Hashable  # its name, or else its position
    position: int  # among the columns of x
    kind: Unit | Literal["factor"]
    levels: tuple[Label, ...] = ()
    in_distance: bool = True
    in_model: bool = True

    @property
    def width(self) -> int:
        return len(self.levels) - 1 if self.kind == "factor" else 1


class Queries(NamedTuple):
    """New rows that can be predicted. Their design is built a batch at a time."""

    values: list[Array]  # each variable's numbers or level codes, wherever they were
    rows: int
    usable: np.ndarray | None  # which of the given rows they are, unless all


@dataclass(frozen=True)
class Schema:
    variables: tuple[Variable, ...]
    constant: tuple[Variable, ...]  # dropped, and ignored in new data
    named: bool
    given_columns: int  # in x, with any that were the response or the weights

    def label(self, variable: Variable) -> str:
        return str(variable.key) if self.named else f"x{variable.key}"

    @property
    def columns(self) -> list[str]:
        """The names of the design columns."""
        return [
            self.label(variable) + suffix
            for variable in self.variables
            for suffix in [f"[{level}]" for level in variable.levels[1:]] or [""]
        ]

    @property
    def owners(self) -> list[Variable]:
        """The variable behind each design column."""
        return [variable for variable in self.variables for _ in range(variable.width)]

    def design(self, values: list[Array], rows: int, backend: Backend) -> Array:
        """Return the design (d, rows) from each variable's numbers or level codes."""
        xp, parts = backend.xp, []
        for variable, column in zip(self.variables, values, strict=True):
            column = backend.move(column)[None, :]
            if variable.kind == "factor":
                codes = backend.move(np.arange(1, len(variable.levels)))[:, None]
                column = xp.astype(column == codes, backend.float)
            parts.append(column)
        return xp.concat(parts) if parts else backend.move(np.empty((0, rows)))

    def encode(self, newdata: Any, unseen: str) -> Queries:
        """Check new rows against the variables."""
        if self._is_one_labelled_row(newdata):
            newdata = newdata.to_dict()
        table = self._as_rows(as_table(newdata, "newdata"))
        values, missing, novel = [], np.zeros(table.rows, bool), np.zeros(table.rows, bool)
        for variable, position in zip(self.variables, self.match(table), strict=True):
            key = table.keys[position]
            if variable.kind == "factor":
                values.append(_level_codes(variable, table.read_as_factor(position), key, unseen))
                missing |= values[-1] == -1
                novel |= values[-1] == -2
            else:
                values.append(_numbers(variable, table.read(position), key))
                missing |= missing_rows(values[-1][None, :], [key], "newdata")
        for rows, fault in ((missing, "a missing value"), (novel, "an unseen level")):
            if rows.any():
                warn(CountedWarning(rows.sum(), f"of new data with {fault} gave NaN."))
        usable = ~(missing | novel)
        if usable.all():
            return Queries(values, table.rows, None)
        kept = np.flatnonzero(usable)
        return Queries([gather(v, indices(kept, v)) for v in values], kept.size, usable)

    def _is_one_labelled_row(self, newdata: Any) -> bool:
        """Return whether this is a row of a pandas table, which is a Series of its columns."""
        if not self.named or getattr(newdata, "ndim", None) != 1 or not hasattr(newdata, "index"):
            return False
        keys = [variable.key for variable in self.variables]
        return (
            keys != [newdata.name]
            and all(isinstance(k, str) and k in newdata.index for k in keys)
            and bool(keys)
        )

    def _as_rows(self, table: Table) -> Table:
        """Read an unnamed vector as one row, where it cannot be one column."""
        if len(self.variables) < 2 or table.names or not table.is_vector:
            return table
        (vector,) = table.columns
        if table.rows == 0:
            return Table(table.source, None, [vector] * len(self.variables), 0)
        if not is_array(vector):
            return table
        return Table(table.source, None, [vector[j : j + 1] for j in range(table.rows)], 1)

    def match(self, table: Table) -> list[int]:
        """Return where each variable is among the columns of new data."""
        keys = [variable.key for variable in self.variables]
        if self.named and table.names is not None:
            lacking = [key for key in keys if key not in table.names]
            if lacking:
                raise ValueError(
                    f"newdata lacks the column {listing(lacking)}. "
                    f"It has {listing(table.names)}, and the fit needs {listing(keys)}."
                )
            return [table.names.index(key) for key in keys]
        used = [variable.position for variable in self.variables]
        regressors = sorted(variable.position for variable in self.variables + self.constant)
        for layout in (regressors, used, list(range(self.given_columns))):
            if len(layout) == len(table.columns):
                return [layout.index(position) for position in used]
        raise ValueError(
            f"newdata has {counted(len(table.columns), 'column')}, but the fit has "
            f"{len(regressors)}: {listing(map(self.label, self.variables + self.constant))}. "
            "Pass one row for each query and one column for each regressor."
        )


def missing_rows(values: Array, keys: list[Hashable], source: str) -> np.ndarray:
    """Return which rows of values (columns, n) have a NaN. An infinity is an error."""
    xp = backend_of(values).xp
    if xp.all(xp.isfinite(values)):
        return np.zeros(values.shape[1], bool)
    columns, rows = (to_numpy(where) for where in xp.nonzero(xp.isinf(values)))
    if rows.size:
        problem = "is infinite. Drop the row, or make the value missing."
        raise BadValue(source, keys[columns[0]], int(rows[0]), problem)
    return to_numpy(xp.any(xp.isnan(values), axis=0))


def _level_codes(variable: Variable, column: Labels, key: Hashable, unseen: str) -> np.ndarray:
    codes = recode(column, variable.levels)
    if unseen == "error" and (codes == -2).any():
        row = int(np.argmax(codes == -2))
        problem = (
            f"has the level {column.labels[column.codes[row]]!r}, which the training data lacks "
            f"(it has {listing(variable.levels)}). Drop such rows, or fit with unseen='nan'."
        )
        raise BadValue("newdata", key, row, problem)
    return codes


def _numbers(variable: Variable, column: Column, key: Hashable) -> Array:
    if isinstance(column, Numbers):
        if column.unit == variable.kind or np.isnan(to_numpy(column.values)).all():
            return column.values
        holds = _HOLDS[column.unit]
    elif (column.codes < 0).all():
        return np.full(column.codes.size, np.nan)
    else:
        holds = f"labels ({listing(column.labels, 3)})"
    raise TypeError(
        f"Column {key!r} of newdata holds {holds}, but in the training data it held "
        f"{_HOLDS[variable.kind]}. Convert it first."
    )
