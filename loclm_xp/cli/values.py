"""From the text of a column to its values. A value that does not fit is an error, never a guess.

Users' text reaches DuckDB only as data and as bound parameters.
"""

import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import compute

from .._data.limits import NUMBER
from .._data.variables import Variable
from .._messages import BadValue, listing, warn
from .reading import connect

# How each kind of value is read from the trimmed text `v`, in the order that they are tried.
_CASTS = {
    "number": "TRY_CAST(v AS DOUBLE)",
    "boolean": "CASE lower(v) WHEN 'true' THEN true WHEN 'false' THEN false END",
    "date": "CASE WHEN regexp_matches(v, '^\\d{4}\\D') THEN TRY_CAST(v AS TIMESTAMPTZ) END",
    "time": "CASE WHEN regexp_matches(v, '^\\d+:[\\d:.]+$') THEN TRY_CAST(v AS TIME) END",
    "duration": "TRY_CAST(v AS INTERVAL)",
}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Text that is surely meant as one of those kinds, whether or not it can be read as one.
_LOOKS = {
    "number": (
        r"[-+\x{2212}('$€£¥\s]*[.,]?\d[\d.,'\x{2019}\s\x{a0}\x{202f}]*(e[-+]?\d+)?"
        r"[%$€£)\-\s\x{a0}]*"
    ),
    "date": (
        r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{4}[-/]\d\d"
        rf"|\d\d?\W*{_MONTH}\W*\d{{2,4}}|{_MONTH}\W*\d\d?\W+\d{{4}})([ t].*)?"
    ),
    "time": r"\d+:\d\d([:.]\d+)*\s*([ap]m)?",
}
_ADVICE = {
    "number": "a number. Correct it, or pass --na for a missing value or --decimal for the mark",
    "date": "a date. Correct it, or pass --date-format, such as '%d/%m/%Y'",
    "time": "a time of day such as 13:30:00. Correct it",
    "duration": "a duration such as '2 days' or 01:30:00. Correct it",
}


class Reader:
    """Reads text columns by one set of conventions. Other columns pass as they are."""

    def __init__(self, decimal: str, date_format: str | None, missing: Sequence[str]) -> None:
        self._connection, self._casts, self._date_format = connect(), dict(_CASTS), date_format
        self._missing, self._decimal = pa.array(["", *missing]), decimal
        if decimal == ",":  # a point is then refused: it may be a thousands mark or a slip
            self._casts["number"] = "TRY_CAST(translate(v, ',.', '.,') AS DOUBLE)"
        if date_format:
            self._connection.execute("SET VARIABLE format = ?", [date_format])
            formatted = "try_strptime(v, getvariable('format'))::TIMESTAMPTZ"
            self._casts["date"] = f"coalesce({formatted}, {_CASTS['date']})"

    def learn(self, column: Any, name: str, source: str, kind: str | None = None) -> Any:
        """Return a training column as the kind of value that it holds.

        `kind` is "number" if it must hold numbers, or "factor" if it may hold anything.
        """
        if not _is_text(column):
            return column
        text = self._trimmed(column)
        if kind == "number":
            return self._cast(text, kind, name, source)
        if kind == "factor":
            numbers = self._query(self._casts["number"], text)
            # Numbers sort as numbers, unless that would merge codes such as 1.1 and 1.10.
            whole = numbers.null_count == text.null_count
            if whole and len(numbers.unique()) == len(text.unique()) and not _too_long(numbers):
                return numbers
        order = ["number", "boolean", "date", "time"] if kind is None else ["boolean"]
        if self._date_format and kind is None:  # which may be all digits
            order.insert(0, "date")
        first = text.drop_null()[:1]
        for attempt in order:
            if not self._query(self._casts[attempt], first).null_count:
                values = self._query(self._casts[attempt], text)
                if values.null_count == text.null_count:
                    return values
        meant = None if kind else _meant_as(text)
        if meant:
            return self._cast(text, meant, name, source, f"; for categories, --factors {name!r}")
        labels = _mapped(text, _composed)
        _warn_of_doubtful_levels(labels.unique().drop_null().to_pylist(), name, kind == "factor")
        return labels

    def replay(self, column: Any, name: str, source: str, variable: Variable) -> Any:
        """Return a column of new data as the kind of value that the model has for it."""
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if not _is_text(column):
            return column
        if not variable.levels:
            return self._cast(self._trimmed(column), variable.kind, name, source)
        # A level is known to the library by its text, so other spellings are mapped to that.
        spelled = {_composed(str(level).strip()): str(level) for level in variable.levels}
        valued = {
            float(level): str(level) for level in variable.levels if not isinstance(level, str)
        }
        missing, truth = self._missing.to_pylist(), {"true": "1", "false": "0"}

        def level_of(cell: str) -> str | None:
            cell = _composed(cell.strip())
            if cell in spelled or cell in missing:
                return spelled.get(cell)
            number = truth.get(cell.lower(), cell.replace(self._decimal, "."))
            return valued.get(float(number), cell) if NUMBER.fullmatch(number) else cell

        return _mapped(column, level_of)

    def _trimmed(self, column: Any) -> Any:
        text = compute.utf8_trim_whitespace(column.cast(pa.string()))
        return compute.if_else(compute.is_in(text, self._missing), None, text)

    def _cast(self, text: Any, kind: str, name: str, source: str, hint: str = "") -> Any:
        if kind == "duration":
            values = self._query(f"epoch_us({self._casts[kind]})", text).cast(pa.duration("us"))
        else:
            values = self._query(self._casts[kind], text)
        if values.null_count > text.null_count:
            row = compute.index(compute.and_(values.is_null(), text.is_valid()), True).as_py()
            raise BadValue(
                source,
                name,
                row,
                f"holds {text[row].as_py()!r}, which is not {_ADVICE[kind]}{hint}.",
            )
        return values

    def _query(self, expression: str, text: Any) -> Any:
        self._connection.register("cells", pa.table({"v": text}))
        return self._connection.sql(f"SELECT {expression} FROM cells").to_arrow_table()[0]


def _meant_as(text: Any) -> str | None:
    """Return the kind that most of a column's rows, or of its distinct values, look like."""
    distinct, counts = text.drop_null().value_counts().flatten()
    for kind in ("date", "time", "number"):
        like = compute.match_substring_regex(distinct, f"^(?:{_LOOKS[kind]})$", ignore_case=True)
        like, rows = like.to_numpy(zero_copy_only=False), counts.to_numpy()
        if 2 * like.sum() > like.size or 2 * rows[like].sum() > rows.sum():
            return kind
    return None


def _mapped(text: Any, convert: Callable[[str], str | None]) -> Any:
    """Apply a function to each distinct value."""
    encoded = text.cast(pa.string()).combine_chunks().dictionary_encode()
    converted = pa.array(map(convert, encoded.dictionary.to_pylist()), pa.string())
    return pa.chunked_array([converted.take(encoded.indices)])


def _composed(label: str) -> str:
    """An accented letter is one character on Windows and two on a Mac."""
    return unicodedata.normalize("NFC", label)


def _too_long(numbers: Any) -> bool:
    return bool((compute.max(compute.abs(numbers)).as_py() or 0) >= 2**53)


def _warn_of_doubtful_levels(labels: list[str], name: str, declared: bool) -> None:
    words = [label for label in labels if not NUMBER.fullmatch(label)]
    if len(words) < len(labels) and not declared:
        warn(f"Column {name!r} has numbers but also {listing(words, 3)}, so it counts as a factor.")
    first: dict[str, str] = {}
    for label in labels:
        twin = first.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if twin != label:
            warn(f"Column {name!r} has both {twin!r} and {label!r}, which count as two levels.")
            return


def _is_text(column: Any) -> bool:
    return bool(
        pa.types.is_string(column.type)
        or pa.types.is_large_string(column.type)
        or pa.types.is_string_view(column.type)
    )
