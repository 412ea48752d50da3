"""A CSV or TSV file as batches of text. No row is ever skipped, unless it is blank."""

import csv
import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from .._messages import UserValueError, counted
from .inputs import Input, copy_of

_BLOCK_BYTES = 1 << 22  # of a batch, and so the most in one row
_SAMPLE_LINES = 200
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_PLAIN_QUOTES = "If quotes are plain text there, pass --quote ''."


class Dialect(NamedTuple):
    """What the user has said about a text file."""

    skip: int
    delimiter: str | None
    quote: str
    encoding: str
    decimal: str


def text_batches(
    table: Input, dialect: Dialect, count_wanted: Callable[[list[str]], int]
) -> Iterator[pa.Table]:
    """Yield at least one batch, under the names in the header."""
    csv.field_size_limit(_BLOCK_BYTES)
    try:
        if dialect.encoding != "utf-8":
            # Arrow would decode in Python on a thread of its own, which can hang after an error.
            with _text(table, dialect) as text:
                chunks = iter(lambda: text.read(_BLOCK_BYTES).encode(), b"")
                with copy_of(table.name, chunks) as copy:
                    yield from text_batches(copy, dialect._replace(encoding="utf-8"), count_wanted)
            return
        with _text(table, dialect) as text:
            lines = [*islice(text, dialect.skip, dialect.skip + _SAMPLE_LINES)]
        if lines and len(first := lines[0].rstrip("\r\n")) == 5 and first.startswith("sep="):
            dialect = dialect._replace(skip=dialect.skip + 1, delimiter=first[-1])  # Excel's note
            del lines[0]
        if not dialect.delimiter:
            dialect = _with_likeliest_delimiter(lines, dialect, count_wanted)
        rows = _rows(lines, dialect)
        header = next(filter(_is_filled, rows), None)
        if header is None:
            raise UserValueError(f"{table} is empty: it has no header row.")
        if "\0" in "".join(header):  # as in UTF-16
            raise UnicodeError
        if rows.line_num == len(lines):
            _check_quotes(table, dialect)
        else:
            for batch in _body(table, dialect, len(header), dialect.skip + rows.line_num):
                yield batch.rename_columns(header)
        yield pa.schema([(name, pa.string()) for name in header]).empty_table()
    except UnicodeError:
        raise UserValueError(
            f"{table} is not {dialect.encoding} text. "
            "Pass its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None
    except csv.Error as error:
        raise UserValueError(f"Cannot read {table}: {error}. {_PLAIN_QUOTES}") from None


def holds_any(text: pa.Array, characters: str) -> bool:
    """Return whether some characters may be in a column, from one quick look at its bytes."""
    data = bytes(text.buffers()[2] or b"")
    return any(character.encode() in data for character in characters)


def _with_likeliest_delimiter(
    lines: list[str], dialect: Dialect, count_wanted: Callable[[list[str]], int]
) -> Dialect:
    def evidence(trial: Dialect) -> tuple[int, bool, float]:
        header, *rows = [*filter(_is_filled, _rows(lines, trial))] or [[]]
        divides = len(header) > 1 and trial.delimiter != dialect.decimal
        even = sum(len(row) == len(header) for row in rows) / len(rows) if rows else 1
        return count_wanted(header), divides, even

    return max((dialect._replace(delimiter=mark) for mark in ";\t,|"), key=evidence)


def _body(table: Input, dialect: Dialect, width: int, skip: int) -> Iterator[pa.Table]:
    blank, ragged, names = 0, None, [*map(str, range(width))]

    def on_odd_row(row: Any) -> str:
        nonlocal blank, ragged
        if not row.text.strip(f" \t\xa0{dialect.delimiter}"):
            blank += 1
            return "skip"
        ragged = ragged or row._replace(number=row.number - skip - blank)
        return "error"

    reading = arrow_csv.ReadOptions(
        use_threads=False,  # which numbers the rows
        block_size=_BLOCK_BYTES,
        skip_rows=skip,
        column_names=names,
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=dialect.delimiter,
        quote_char=dialect.quote or False,
        newlines_in_values=True,
        invalid_row_handler=on_odd_row,
    )
    converting = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    quotes_are_checked = False
    try:
        with arrow_csv.open_csv(_bytes(table), reading, parsing, converting) as reader:
            for batch in reader:
                if width == 1:  # where a line of spaces has the right number of fields
                    batch = batch.filter(compute.invert(compute.utf8_is_space(batch[0])))
                if not quotes_are_checked and any(holds_any(c, "\r\n") for c in batch.columns):
                    _check_quotes(table, dialect)
                    quotes_are_checked = True
                yield pa.Table.from_batches([batch])
    except pa.ArrowInvalid:
        if ragged and "\n" not in ragged.text:
            raise UserValueError(
                f"Row {ragged.number} of {table} has {counted(ragged.actual_columns, 'field')}, "
                f"but the header has {width}: {ragged.text[:60]!r}. Correct it, or pass --skip N "
                "for lines above the header, or --delimiter."
            ) from None
        _check_quotes(table, dialect)  # which also meets any byte that is not text
        raise


def _check_quotes(table: Input, dialect: Dialect) -> None:
    """Refuse a stray quote, which Arrow lets swallow the rows after it."""
    with _text(table, dialect) as text:
        deque(islice(text, dialect.skip), maxlen=0)
        rows, line = _rows(text, dialect, strict=True), 0
        try:
            for row in rows:
                # Many programs write TSV with no regard to quotes, so two may pair up by chance.
                runs_on = dialect.delimiter == "\t" and rows.line_num > line + 1
                if runs_on and any("\t" in cell and "\n" in cell for cell in row):
                    raise csv.Error
                line = rows.line_num
        except csv.Error:
            raise UserValueError(
                f"A quote on line {dialect.skip + line + 1} of {table} is not closed where its "
                f"field ends. {_PLAIN_QUOTES}"
            ) from None


def _rows(lines: Any, dialect: Dialect, strict: bool = False) -> Any:
    return csv.reader(
        lines,
        delimiter=dialect.delimiter or ",",
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        strict=strict,
    )


def _is_filled(row: list[str]) -> bool:
    return any(map(str.strip, row))


def _bytes(table: Input) -> Any:
    file = pa.OSFile(os.fsencode(table.path))
    return pa.input_stream(file, _COMPRESSIONS.get(table.start[:2]))


def _text(table: Input, dialect: Dialect) -> io.TextIOWrapper:
    encoding = "utf-8-sig" if dialect.encoding == "utf-8" else dialect.encoding
    return io.TextIOWrapper(_bytes(table), encoding, newline="")
