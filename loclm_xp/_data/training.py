"""From the arguments of `loclm` to the rows that are fitted."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend import (
    Array,
    Backend,
    backend_of,
    compact,
    gather,
    host_view,
    indices,
    is_array,
    namespace,
    select,
    to_numpy,
)
from .._backend.rounding import constant_columns
from .._messages import BadValue, UserTypeError, UserValueError, counted, listing, option, warn
from .angles import check_pair, shaped, shapes_of, wrapped
from .columns import Column
from .families import as_rates, check_counts, read_proportions
from .groups import Grouping
from .labels import MISSING, Label, Labels, as_labels
from .limits import check_size
from .numbers import Numbers
from .outcomes import Outcome
from .schema import Schema, Values, missing_values
from .table import Source, Table, as_table, shared_index
from .text import check_text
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
    successes: tuple[Label | None, ...] = ()  # of binomial responses: the label that counts as 1
    exposure: str = ""  # its name, if y is a rate
    source: Source = field(default_factory=Source)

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

    def for_quantiles(self, levels: list[float]) -> Self:
        """Return it with a last axis of responses, which repeats y for each level."""
        copies = indices(np.arange(len(self.responses)).repeat(len(levels)), self.y)
        names = tuple(f"{name}_q{level:g}" for name in self.responses for level in levels)
        y, shape = gather(self.y, copies, axis=0), (*self.y_shape, len(levels))
        return replace(self, y=y, responses=names, y_shape=shape)


class Roles(NamedTuple):
    """The options that say what the columns and rows of x are for."""

    factors: Any = None
    distance_on: Any = None
    regress_on: Any = None
    by: Any = None
    periodic: Any = None
    lonlat: Any = None
    batches: int = 1  # the rows are this many problems of one size, one after another


class Given(NamedTuple):
    """The data of a call, found but not yet read."""

    x: Table
    outcomes: list[Outcome]  # y, then any weights and exposure
    source: Source

    @classmethod
    def find(cls, x: Any, y: Any, weights: Any, exposure: Any) -> Self:
        if isinstance(x, str):
            raise UserTypeError(_not_a_table(x))
        table = as_table(x, "x")
        if not table.rows:
            raise UserValueError("x has no rows. A fit needs at least one.")
        outcomes = [Outcome.find(y, "y", table)]
        for name, value in {"weights": weights, "exposure": exposure}.items():
            outcomes += [] if value is None else [Outcome.find(value, name, table)]
        index = shared_index([table, *(outcome.table for outcome in outcomes)])
        return cls(table, outcomes, Source(table.library, index))

    @property
    def columns(self) -> list[Any]:
        """Enough of them to tell where the data is."""
        return [*self.x.columns, *(outcome.table.columns[0] for outcome in self.outcomes)]


def _not_a_table(text: str) -> str:
    """Return the advice for a formula, or for the name of a file, in the place of x."""
    if "~" not in text[1:]:
        return f"x must be a table or an array, not {text!r}. Read a file with pandas.read_csv."
    response, *regressors = (name.strip() for name in re.split(r"[~+*:]", text))
    table = "table" if regressors == ["."] else f"table[{[*regressors, response]}]"
    return f"loclm takes no formula. For {text!r}, call loclm({table}, {response!r})."


def read_training(
    given: Given, roles: Roles, degree: int, family: str, backend: Backend
) -> Training:
    table, outcomes, source = given
    by, regressors = _by_and_regressors(given, roles)
    factors = [] if roles.factors is None else table.positions(roles.factors, "factors")
    missing = np.zeros(table.rows, bool)
    y, weights, successes = _read_outcomes(outcomes, family, backend, missing)
    inputs, declared = (
        table.only(regressors),
        {j for j, at in enumerate(regressors) if at in factors},
    )
    found, x = _read(inputs, regressors, declared, backend, missing)
    if roles.periodic is not None or roles.lonlat is not None:
        found, x = _made_round(found, x, table, roles)
    grouping, groups = _groups(table, by, roles.batches, missing)
    if missing.all():
        raise UserValueError("Every row has a missing value in x, y or weights, so none is left.")
    if weights is not None and not (to_numpy(weights)[0, ~missing] > 0).any():
        raise UserValueError(
            "All weights are zero. At least one complete row needs a positive weight."
        )
    kept = np.flatnonzero(~missing) if missing.any() else None
    groups = None if groups is None else _only(groups, kept)

    varying, constant, values = _learn(found, x, kept)
    empty = [each.variable for each in found if each.is_empty]
    variables = _assign_roles(varying, table, roles, regressors)
    check_pair(variables)
    schema = Schema(
        variables, (*constant, *empty), grouping, table.names is not None, len(table.columns)
    )
    check_size(schema, degree)
    if kept is not None:
        warn(f"{counted(missing.sum(), 'row')} of {table.rows:,} left out for a missing value.")
    if empty:
        warn(f"Dropped for having no values: {listing(map(schema.label, empty))}.")
    if constant:
        warn(f"Dropped as constant: {listing(map(schema.label, constant))}.")

    y = _only(y, kept)
    raw = [table.columns[position] for position in range(len(table.columns)) if position not in by]
    return Training(
        schema,
        schema.design(values, y.shape[1], backend),
        y,
        None if weights is None else _only(weights, kept)[0, :],
        groups,
        None if kept is None else ~missing,
        outcomes[0].names,
        outcomes[0].shape,
        all(map(_is_float32, raw + outcomes[0].table.columns)),
        successes,
        "".join(
            str((o.table.names or ["exposure"])[0])
            for o in outcomes
            if o.table.source == "exposure"
        ),
        source,
    )


def _read_outcomes(
    outcomes: list[Outcome], family: str, backend: Backend, missing: np.ndarray
) -> tuple[Array, Array | None, tuple[Label | None, ...]]:
    """Return y (t, n), any weights (1, n), and the labels of successes. Mark missing rows."""
    numbers = {each.table.source: each.read(backend) for each in outcomes[1:]}
    successes: tuple[Label | None, ...] = ()
    if family == "binomial":
        numbers["y"], successes = read_proportions(outcomes[0], backend, "weights" in numbers)
    else:
        numbers["y"] = outcomes[0].read(backend)
    for table in (outcome.table for outcome in outcomes):
        gaps = missing_values(numbers[table.source], table.keys, table.source)
        missing |= False if gaps is None else gaps.all(axis=0)
        if table.source != "y":
            _check_weights(to_numpy(numbers[table.source]), table)
    y, weights, exposure = map(numbers.get, ("y", "weights", "exposure"))
    if family == "poisson":
        check_counts(y, exposure, outcomes[0].table.keys)
    elif exposure is not None:
        raise UserValueError(f"exposure is for counts. Pass {option('family', 'poisson')} too.")
    return *((y, weights) if exposure is None else as_rates(y, weights, exposure)), successes


def _by_and_regressors(given: Given, roles: Roles) -> tuple[list[int], list[int]]:
    table, taken = given.x, [at for outcome in given.outcomes for at in outcome.positions]
    if np.ndim(roles.by) == 1 and len(roles.by) == table.rows > len(table.columns):
        raise UserTypeError("by takes the names of columns of x, not their values. Add them to x.")
    by = [] if roles.by is None else list(dict.fromkeys(table.positions(roles.by, "by")))
    if set(by) & set(taken):
        keys = [table.keys[position] for position in by if position in taken]
        raise UserValueError(f"by names {listing(keys)}, which is the response or the weights.")
    regressors = [at for at in range(len(table.columns)) if at not in taken + by]
    if not regressors:
        raise UserValueError("x has no column to regress on.")
    return by, regressors


def _groups(
    table: Table, by: list[int], batches: int, missing: np.ndarray
) -> tuple[Grouping, np.ndarray | None]:
    """Learn the groups, and mark the rows that have none. One with no complete row still counts."""
    variables, codes = [], []
    for position in by:
        column, key = table.read_as_factor(position), table.keys[position]
        if (column.codes < 0).all():
            raise UserValueError(f"Column {key!r} has no values. Drop it.")
        missing |= column.codes < 0
        levels, own = _levels(column, column.codes)
        variables.append(Variable(key, position, "factor", levels, zone=column.zone))
        codes.append(own)
    return Grouping.learn(variables, codes, table.rows, batches)


class _Regressor(NamedTuple):
    variable: Variable  # with no levels yet
    labels: Labels | None = None
    is_empty: bool = False


def _read(
    table: Table, positions: list[int], factors: set[int], backend: Backend, missing: np.ndarray
) -> tuple[list[_Regressor], Array]:
    """Return the regressors, and the values (k, n) of the numeric ones. Mark missing rows."""
    if table.matrix is not None:
        columns: list[Column] = [Numbers(column) for column in table.columns]
    else:
        columns = [*map(table.read, range(len(table.columns)))]
    numeric = {at: column for at, column in enumerate(columns) if isinstance(column, Numbers)}
    origins = {at: column.origin() for at, column in numeric.items()}
    if table.matrix is not None:
        numbers = compact(backend.move(table.matrix))
    else:
        numbers = [backend.move(column.since(origins[at])) for at, column in numeric.items()]
        numbers = backend.xp.stack(numbers) if numbers else backend.move(np.empty((0, table.rows)))
    holes = missing_values(numbers, [table.keys[at] for at in numeric], "x")
    gaps = {} if holes is None else dict(zip(numeric, holes, strict=True))
    found = []
    for at, (key, position, column) in enumerate(zip(table.keys, positions, columns, strict=True)):
        own = column.codes < 0 if isinstance(column, Labels) else gaps.get(at)
        if own is not None and own.all():
            found.append(_Regressor(Variable(key, position, "number"), is_empty=True))
            continue
        if own is not None:
            missing |= own
        if at in factors:
            column = replace(as_labels(column), is_text=False, unknown_type=None)
        if isinstance(column, Numbers):
            variable = Variable(key, position, column.unit, origin=origins[at], zone=column.zone)
            found.append(_Regressor(variable))
        elif column.unknown_type:
            raise UserTypeError(
                f"Column {key!r} holds objects of the type {column.unknown_type}. Convert them to "
                f"numbers or to datetime64. If they are labels, pass {option('factors', [key])}."
            )
        else:
            found.append(_Regressor(Variable(key, position, "factor", zone=column.zone), column))
    if all(each.is_empty for each in found):
        raise UserValueError(
            f"Column {table.keys[0]!r} has no values, so none is left to regress on."
        )
    used = (j for j, at in enumerate(numeric) if at not in factors and not found[at].is_empty)
    return found, select(numbers, tuple(used))


def _made_round(
    regressors: list[_Regressor], x: Array, table: Table, roles: Roles
) -> tuple[list[_Regressor], Array]:
    shapes = shapes_of(table, roles.periodic, roles.lonlat)
    usable = {each.variable.position for each in regressors if not each.is_empty}
    if others := [table.keys[position] for position in shapes.keys() - usable]:
        raise UserValueError(
            f"periodic or lonlat names {listing(others)}, which is not a regressor with values."
        )
    regressors = [
        each._replace(variable=shaped(each.variable, shapes[each.variable.position]))
        if each.variable.position in shapes
        else each
        for each in regressors
    ]
    numeric = [each.variable for each in regressors if each.labels is None and not each.is_empty]
    return regressors, wrapped(x, numeric, [variable.key for variable in numeric], "x")


def _levels(column: Labels, codes: np.ndarray) -> tuple[tuple[Any, ...], np.ndarray]:
    """Return the labels that some codes use, and the codes as positions among those."""
    used = np.bincount(codes + 1, minlength=len(column.labels) + 1)[1:] > 0
    if used.all():
        return tuple(column.labels), codes
    return tuple(compress(column.labels, used)), np.r_[used.cumsum() - 1, MISSING][codes]


def _learn(
    regressors: list[_Regressor], numbers: Array, kept: np.ndarray | None
) -> tuple[list[Variable], list[Variable], Values]:
    """Return the variables that vary, the constant ones, and the values of the former."""
    numbers, codes = _only(numbers, kept), {}
    flat = constant_columns(host_view(numbers))
    on_sphere = [bool(r.variable.sphere) for r in regressors if r.labels is None and not r.is_empty]
    if any(on_sphere):  # a latitude matters even if it is constant
        flat[on_sphere] = flat[on_sphere].all()
    varying: list[Variable] = []
    constant: list[Variable] = []
    verdicts = iter(flat)
    for variable, labels, _ in (each for each in regressors if not each.is_empty):
        if labels is None:
            (constant if next(verdicts) else varying).append(variable)
            continue
        levels, own = _levels(labels, _only(labels.codes, kept))
        if labels.is_text:
            check_text(variable.key, levels, np.bincount(own))
        if levels[1:]:
            codes[len(varying)] = own
        (varying if levels[1:] else constant).append(replace(variable, levels=levels))
    return (
        varying,
        constant,
        Values([select(numbers, tuple(np.flatnonzero(~flat).tolist()))], codes),
    )


def _only(values: Array, kept: np.ndarray | None) -> Array:
    return values if kept is None else gather(values, indices(kept, values))


def _is_float32(raw: Any) -> bool:
    return is_array(raw) and raw.dtype == namespace(raw).float32


def _check_weights(weights: np.ndarray, table: Table) -> None:
    if len(table.keys) != 1:
        raise UserValueError(f"{table.source} must be one column, not {len(table.keys)}.")
    if (weights < 0).any():
        row = int(np.argmax(weights < 0))
        problem = f"is negative ({weights[0, row]:g}). {table.source.title()} must be 0 or more."
        raise BadValue(table.source, table.keys[0], row, problem)


def _assign_roles(
    variables: list[Variable], table: Table, roles: Roles, regressors: list[int]
) -> tuple[Variable, ...]:
    def chosen(keys: Any, role: str) -> set[int]:
        positions = set(regressors if keys is None else table.positions(keys, role))
        others = [table.keys[position] for position in positions.difference(regressors)]
        if others:
            raise UserValueError(f"{role} names {listing(others)}, which is not a regressor.")
        return positions

    distance = chosen(roles.distance_on, "distance_on")
    model = chosen(roles.regress_on, "regress_on")
    return tuple(
        replace(v, in_distance=v.position in distance, in_model=v.position in model)
        for v in variables
    )
