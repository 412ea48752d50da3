"""From the text of a column to its values. A value that does not fit is an error, never a guess."""

import unicodedata
from bisect import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import compute

from .._data.text import NUMBER, meant_as
from .._data.variables import Variable
from .._messages import BadValue, option
from . import numerals, times
from .arguments import MISSING

_ADVICE = {
    "number": (
        "a number. Correct it, or pass --na for a missing value, --decimal for the mark, "
        "or --thousands if its digits are in groups"
    ),
    "date": "a date like the others. Correct it, or pass --date-format, such as '%d/%m/%Y'",
    "time": "a time of day such as 13:30:00. Correct it, or pass --date-format, such as '%I:%M %p'",
    "duration": "a duration of fixed length, such as '2 days' or 01:30:00. Correct it",
}


class Reader:
    """Reads the columns of training data and of new data by one set of conventions."""

    def __init__(
        self, decimal: str, thousands: bool, date_formats: Sequence[str], na: Sequence[str]
    ) -> None:
        self._decimal, self._formats = decimal, date_formats
        self._na, self._missing = na, ["", *(na or MISSING)]
        self._na_values = {*map(self._value, na)}
        self._parsers: dict[str, Callable[[pa.Array], pa.Array]] = {
            "formatted": lambda text: times.dates(text, date_formats, iso=False),
            "number": lambda text: numerals.numbers(text, decimal, thousands),
            "boolean": numerals.booleans,
            "date": lambda text: times.dates(text, date_formats),
            "time": lambda text: times.times_of_day(text, date_formats),
            "duration": times.durations,
        }

    def learn(self, column: Any, name: str, kind: str | None = None) -> pa.Array:
        """Return a training column.

        Its `kind` is "number" if it must be numbers, "response" if it may also be true and false,
        "outcome" if it may also be two labels, and "factor" if it may be anything.
        """
        column = column.combine_chunks()
        if not _is_text(column.type):
            return self._without_na(column)
        text = self._trimmed(column)
        hint = "; for two labels, --family binomial" if kind == "response" else ""
        if kind == "outcome":
            found = {*map(self._value, text.drop_null().unique().to_pylist())} - self._na_values
            words = sum(isinstance(value, str) for value in found)
            kind = "factor" if words == len(found) or (words and len(found) == 2) else "response"
        if kind == "response":
            values = self._tried("number", text) or self._tried("boolean", text)
            return values or self._read(text, "number", name, hint)
        if kind == "number":
            return self._read(text, "number", name)
        # A formatted date may be all digits.
        formatted = ["formatted", "time"] if self._formats and not kind else []
        for attempt in (*formatted, "number", "boolean"):
            values = self._tried(attempt, text.drop_null()[:1]) and self._tried(attempt, text)
            if values and not (kind and attempt == "number" and not self._are_codes(text)):
                return values
        levels, counts = text.drop_null().value_counts().flatten()
        if not kind and (meant := meant_as(levels.to_pylist(), counts.to_numpy())):
            return self._read(text, meant, name, f"; for categories, {option('factors', [name])}")
        return _mapped(
            text, lambda cell: None if self._value(cell) in self._na_values else _composed(cell)
        )

    def replay(self, column: Any, name: str, variable: Variable) -> pa.Array:
        """Return a column of new data as the kind of value that the model has for it."""
        column = column.combine_chunks()
        column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        if not _is_text(column.type):
            return self._without_na(column)
        if not variable.levels:
            return self._read(self._trimmed(column), variable.kind, name)
        if variable.zone is not None:  # its levels are dates or times of day
            text = self._trimmed(column)
            return self._tried("time", text) or self._read(text, "date", name)
        # A level is known to the library by its text, so other spellings are mapped to that.
        known: dict[Any, str | None] = dict.fromkeys(self._missing)
        known |= dict.fromkeys(self._na_values)
        known |= {_composed(str(level)): str(level) for level in variable.levels}
        known |= {level: str(level) for level in variable.levels}

        def level_of(cell: str) -> str | None:
            spellings = (cell, plain := _composed(cell), self._value(plain))
            return next((known[each] for each in spellings if each in known), plain)

        return _mapped(column, level_of)

    def _value(self, cell: str) -> int | float | str:
        number = {"true": "1", "false": "0"}.get(cell.lower(), cell.replace(self._decimal, "."))
        if not NUMBER.fullmatch(number):
            return cell
        return int(Decimal(number)) if float(number).is_integer() else float(number)

    def _are_codes(self, text: pa.Array) -> bool:
        """Return whether labels are plain numbers, with no two alike as 1.1 and 1.10 are."""
        values = [*map(self._value, text.drop_null().unique().to_pylist())]
        values = [value for value in values if value not in self._na_values]
        return len({value for value in values if not isinstance(value, str)}) == len(values)

    def _trimmed(self, column: pa.Array) -> pa.Array:
        text = compute.utf8_trim_whitespace(column.cast(pa.string()))
        return _nulled(text, compute.is_in(text, pa.array(self._missing)))

    def _without_na(self, values: pa.Array) -> pa.Array:
        """Make missing what --na names by its value: -999 is also -999.0."""
        if self._na and pa.types.is_dictionary(values.type):
            gone = self._without_na(values.dictionary).is_null().take(values.indices)
            return pa.DictionaryArray.from_arrays(_nulled(values.indices, gone), values.dictionary)
        values = values.cast(pa.float32()) if pa.types.is_float16(values.type) else values
        for cell in () if pa.types.is_boolean(values.type) else self._na:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # it is of another type
                spelled = cell if _is_text(values.type) else str(self._value(cell))
                value = pa.scalar(spelled).cast(values.type)
                values = _nulled(values, compute.equal(values, value))
        return values

    def _tried(self, kind: str, text: pa.Array) -> pa.Array | None:
        try:
            return self._without_na(self._parsers[kind](text))
        except pa.ArrowInvalid:
            return None

    def _read(self, text: pa.Array, kind: str, name: str, hint: str = "") -> pa.Array:
        if (values := self._tried(kind, text)) is not None:
            return values
        # The libraries do not say which value they could not read.
        row = bisect(
            range(len(text)), False, key=lambda n: self._tried(kind, text[: n + 1]) is None
        )
        problem = f"holds {text[row].as_py()!r}, which is not {_ADVICE[kind]}{hint}."
        raise BadValue("the table", name, row, problem)


def _nulled(values: pa.Array, where: pa.Array) -> pa.Array:
    return compute.if_else(where, None, values) if where.true_count else values


def _mapped(text: pa.Array, convert: Callable[[str], str | None]) -> pa.Array:
    """Apply a function to each distinct value."""
    encoded = text.cast(pa.string()).dictionary_encode()
    return pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _composed(label: str) -> str:
    """Drop what cannot be seen: padding, the kind of a space, and how an accent is stored."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ").strip("\0").strip()


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
