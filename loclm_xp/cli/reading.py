"""Tables on disk, as streams of Arrow batches. Text files stay text here: see `values`."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
from pyarrow import compute, parquet

from .._messages import listing

_BATCH_CELLS = 1 << 21


@dataclass(frozen=True)
class Source:
    path: str
    schema: pa.Schema  # with the names as they are in the file
    batches: Iterator[pa.Table]  # at least one
    is_text: bool

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.schema.names]

    def data_columns(self) -> list[str]:
        """Return the names of all columns but row labels, which R and pandas leave unnamed."""
        return [name for name in self.names if not re.fullmatch(r"(__index_level_\d+__)?", name)]

    def position(self, name: str) -> int:
        count = self.names.count(name.strip())
        if count > 1:
            raise ValueError(f"{self.path} has two columns named {name!r}. Rename one.")
        if not count:
            hint = " Pass --skip N for lines above its header, or its --delimiter or --encoding."
            hint = hint if self.is_text else ""
            raise ValueError(
                f"{self.path} has no column {name!r}. It has {listing(self.names, 20)}.{hint}"
            )
        return self.names.index(name.strip())

    def named(self, items: list[str]) -> list[str]:
        """Return the columns that a flag lists, apart or with commas between them."""
        names = [
            n for item in items for n in ([item] if item.strip() in self.names else item.split(","))
        ]
        return [self.names[self.position(name)] for name in names]


class Dialect(NamedTuple):
    """What the user has said about a text file."""

    skip: int
    delimiter: str | None
    quote: str
    encoding: str | None


def connect() -> Any:
    """Return a DuckDB that stays off the network and off the terminal."""
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    )
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def first_bytes(path: str) -> bytes:
    if not os.path.isfile(path):
        raise FileNotFoundError(
            f"{path} {'is not a regular file' if os.path.exists(path) else 'does not exist'}."
        )
    with open(path, "rb") as file:
        return file.read(4)


@contextmanager
def open_table(path: str, dialect: Dialect) -> Iterator[Source]:
    start = first_bytes(path)
    if not start:
        raise ValueError(f"{path} is empty.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf")):
        raise ValueError(
            f"{path} is a workbook, an archive or a model. Pass a CSV, TSV or Parquet table."
        )
    if start == b"PAR1":
        with parquet.ParquetFile(
            os.path.abspath(path), pre_buffer=False, buffer_size=1 << 20
        ) as file:
            schema = file.schema_arrow
            batches = file.iter_batches(_BATCH_CELLS // len(schema))
            yield Source(path, schema, _at_least_one(batches, schema), is_text=False)
        return
    with TemporaryDirectory() as folder, connect() as connection:
        copy, encoding = Path(folder) / "table.csv", dialect.encoding
        utf8 = path if encoding is None else _transcoded(path, encoding, copy)
        batches = _text_batches(connection, utf8, dialect, path)
        top = next(batches)
        if not top.num_rows:
            raise ValueError(f"{path} has no header row.")
        schema = pa.schema([(column[0].as_py() or "", pa.string()) for column in top.columns])

        def rows() -> Iterator[pa.Table]:
            yield top.slice(1).rename_columns(schema.names)
            yield from (batch.rename_columns(schema.names) for batch in batches)

        yield Source(path, schema, rows(), is_text=True)


def _text_batches(connection: Any, path: str, dialect: Dialect, shown: str) -> Iterator[pa.Table]:
    """Yield a text file's rows, header and all: DuckDB would alter names that it dislikes.

    Its sniffer is asked only for the delimiter and the header's width. Left to itself, it skips
    any number of rows in silence to make the rest agree.
    """
    given = {"skip": dialect.skip, "quote": dialect.quote, "escape": dialect.quote, "comment": ""}
    if dialect.delimiter or shown.lower().endswith(".tsv"):
        given["delim"] = dialect.delimiter or "\t"
    options = "".join(f", {name} = ${name}" for name in given)
    pattern = glob.escape(os.path.abspath(path))
    try:
        [(delimiter, width)] = connection.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv($path, header = false,"
            f" all_varchar = true, ignore_errors = true, strict_mode = false {options})",
            {"path": pattern, **given},
        ).fetchall()
        reader = connection.read_csv(
            pattern,
            auto_detect=False,
            header=False,
            columns={f"c{j}": "VARCHAR" for j in range(width)},
            sep=delimiter,
            skiprows=dialect.skip,
            quotechar=dialect.quote,
            escapechar=dialect.quote,
            hive_partitioning=False,
        ).to_arrow_reader(_BATCH_CELLS // width)
        for batch in _at_least_one(reader, reader.schema):
            if delimiter == "\t":  # many programs write these with no regard to quotes
                _check_quotes(batch, shown)
            yield batch
    except (duckdb.Error, OSError) as error:
        raise ValueError(f"Cannot read {shown}: {_cause(str(error))}") from error


def _check_quotes(batch: pa.Table, shown: str) -> None:
    for column in batch.columns:
        swallowed = column.filter(compute.match_substring_regex(column, "(?s)\t.*\n"))
        if len(swallowed):
            raise ValueError(
                f"In {shown}, the quote before {swallowed[0].as_py()[:20]!r} runs on over other "
                "rows. If quotes are plain text there, pass --quote ''."
            )


def _cause(report: str) -> str:
    """Return the gist of one of DuckDB's long reports, with our advice in place of its own."""
    gist = re.split(r"\s*(?:Possible (?:fix|Solution)|file = )", report)[0]
    gist = re.sub(r"^.*?Error: ", "", gist).replace("\n", ". ")[:400].rstrip(". ")
    if "unicode" in gist.lower():
        return "it is not UTF-8. Pass its encoding, such as --encoding cp1252 or --encoding utf-16."
    if "sniffing" in gist or "state machine" in gist:  # these reports name no line and no cause
        return (
            "it has an unclosed quote (--quote '' reads quotes as text), "
            "mixed line endings, or another --encoding than UTF-8."
        )
    if "quote" in gist.lower():
        return f"{gist}. If quotes are plain text there, pass --quote ''."
    if "Number of Columns" in gist:
        return f"{gist}. Correct it, or pass --skip N for lines above the header, or --delimiter."
    return f"{gist}."


def _transcoded(path: str, encoding: str, copy: Path) -> str:
    try:
        with (
            open(path, encoding=encoding, newline="") as text,
            copy.open("w", encoding="utf-8", newline="") as out,
        ):
            shutil.copyfileobj(text, out)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"Cannot read {path} with --encoding {encoding}: {error}.") from error
    return str(copy)


def _at_least_one(batches: Any, schema: pa.Schema) -> Iterator[pa.Table]:
    empty = True
    for batch in batches:
        empty = False
        yield pa.Table.from_batches([batch])
    if empty:
        yield schema.empty_table()
