"""Sending new rows to the problems that can predict them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._backend import stable_order
from .._data.labels import MISSING, UNSEEN
from .._data.schema import Queries, Schema
from .._geometry.cells import expanded
from .._geometry.space import of_problems
from .._local.request import Request, problems_of
from .._messages import BadValue, CountedWarning, listing, option, warn
from .placing import Places
from .scaling import ScaledRows
from .stack_fit import StackFit

_BATCH = 1 << 23  # elements of the queries that are on the device at once
_FAULTS = ("a missing value", "an unseen level", "an unseen group")


class Route(NamedTuple):
    """The new rows that go to one stack, problem by problem."""

    positions: np.ndarray | None  # None for all, in order
    fences: np.ndarray  # (B + 1,)

    @property
    def size(self) -> int:
        return int(self.fences[-1])

    @property
    def problems(self) -> np.ndarray:
        return problems_of(self.fences)

    def places(self, rows: ScaledRows) -> Places:
        if rows.members.listed is None:
            return Places(rows.members.responses[:, :1], self.positions)
        return Places(of_problems(rows.members.responses, self.problems), self.positions)

    def requests(self, fit: StackFit, schema: Schema, queries: Queries) -> Iterator[Request]:
        """Yield requests for runs of the rows, moving each to the device only when it is due."""
        step = max(1, _BATCH // (len(schema.owners) + fit.rows.y.shape[0]))
        for start in range(0, max(self.size, 1), step):
            stop = min(start + step, self.size)
            run = slice(start, stop)
            values = queries.values.at(run if self.positions is None else self.positions[run])
            fences = np.minimum(np.maximum(self.fences, start), stop) - start
            design = schema.design(values, stop - start, fit.smoother.backend)
            yield Request(fit.rows.queries(design, problems_of(fences)), fences, (fit.bandwidth,))


def routes(schema: Schema, stacks: list[ScaledRows], queries: Queries, unseen: str) -> list[Route]:
    """Return each stack's rows, and raise or warn about those that cannot be predicted."""
    count, groups = queries.table.rows, queries.groups
    faults = {name: np.zeros(count, bool) for name in _FAULTS}
    if groups is not None:
        faults["a missing value"] |= groups == MISSING
        faults["an unseen group"] |= groups == UNSEEN
        if unseen == "error" and faults["an unseen group"].any():
            raise _unseen_group(schema, queries, int(np.argmax(faults["an unseen group"])))
    found = []
    for rows, route in zip(stacks, _by_group(schema, stacks, queries), strict=True):
        positions = slice(None) if route.positions is None else route.positions
        problems, refused = route.problems, np.zeros(route.size, bool)
        for index, gaps in queries.gaps.items():
            matters = of_problems(rows.columns.varies[index], problems)
            marks = {"a missing value": gaps[positions] & matters}
            if index in rows.columns.seen:
                codes = queries.values.codes[index][positions]
                known = (codes >= 0) & rows.columns.seen[index][problems, codes.clip(0)]
                marks["an unseen level"] = novel = matters & ~known & (codes != MISSING)
                if unseen == "error" and novel.any():
                    row = int(np.arange(count)[positions][np.argmax(novel)])
                    problem = int(np.broadcast_to(problems, novel.shape)[np.argmax(novel)])
                    raise _unseen_level(schema, queries, row, index, rows, problem)
            for name, marked in marks.items():
                if marked.any():
                    faults[name][np.arange(count)[positions][marked]] = True
                    refused |= marked
        if refused.any():
            fences = np.r_[0, np.cumsum(~refused)][route.fences]
            route = Route(np.arange(count)[positions][~refused], fences)
        found.append(route)
    for name, marked in faults.items():
        if marked.any():
            warn(CountedWarning(marked.sum(), f"of new data with {name} gave NaN."))
    return found


def _by_group(schema: Schema, stacks: list[ScaledRows], queries: Queries) -> Iterator[Route]:
    count = queries.table.rows
    if stacks[0].members.listed is None:  # one problem, or equal batches
        problems = schema.grouping.count
        yield Route(None, np.arange(problems + 1) * (count // problems))
        return
    groups = np.zeros(count, np.intp) if queries.groups is None else queries.groups
    order = stable_order(groups - UNSEEN)
    ends = np.bincount(groups - UNSEEN, minlength=schema.grouping.count - UNSEEN).cumsum()
    for rows in stacks:
        start, stop = (ends[rows.members.groups - UNSEEN + shift] for shift in (-1, 0))
        owners, nth = expanded(stop - start)
        yield Route(order[start[owners] + nth], np.r_[0, np.cumsum(stop - start)])


def _value(queries: Queries, position: int, row: int) -> object:
    column = queries.table.read_as_factor(position)
    return column.labels[column.codes[row]]


def _unseen_group(schema: Schema, queries: Queries, row: int) -> BadValue:
    positions = range(-len(schema.grouping.variables), 0)
    group = listing(_value(queries, position, row) for position in positions)
    problem = (
        f"is in the group {group}, which the training data lacks. "
        f"Drop such rows, or fit with {option('unseen', 'nan')}."
    )
    return BadValue("newdata", queries.table.keys[positions[0]], row, problem)


def _unseen_level(
    schema: Schema, queries: Queries, row: int, index: int, rows: ScaledRows, problem: int
) -> BadValue:
    levels = np.array(schema.variables[index].levels, object)[rows.columns.seen[index][problem]]
    where = "" if rows.members.is_everything else " for one of the responses"
    if schema.grouping:
        where = f" in the group {schema.grouping.label(rows.members.groups[problem])!r}"
    index -= sum(at < index for at in queries.absent)
    fault = (
        f"has the level {_value(queries, index, row)!r}, which the training data lacks{where} "
        f"(it has {listing(levels)}). Drop such rows, or fit with {option('unseen', 'nan')}."
    )
    return BadValue("newdata", queries.table.keys[index], row, fault)
