"""Tables to disk or to standard output, a batch at a time."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import pyarrow as pa
from pyarrow import compute, parquet

from .._atomic import replacing
from .reading import connect


def write_table(batches: Iterator[pa.Table], path: str | None, decimal: str) -> None:
    """Write in the format that the name calls for. A file appears whole or not at all."""
    delimiter = ";" if decimal == "," else ","
    if path is None:
        _write_text(batches, sys.stdout.buffer, delimiter, decimal)
        return
    suffix = Path(path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".json", ".feather", ".gz", ".zip", ".zst"):
        raise ValueError(f"Cannot write {suffix} files. Name a .csv, .tsv or .parquet file.")
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix in (".parquet", ".pq"):
            first = next(batches)
            with parquet.ParquetWriter(file, first.schema) as writer:
                writer.write_table(first)
                for batch in batches:
                    writer.write_table(batch)
        else:
            _write_text(batches, file, "\t" if suffix == ".tsv" else delimiter, decimal)


def _write_text(batches: Iterator[pa.Table], file: BinaryIO, delimiter: str, decimal: str) -> None:
    # DuckDB quotes only the fields that need it, which Arrow cannot, but it does not append.
    with TemporaryDirectory() as folder, connect() as connection:
        part = Path(folder) / "part.csv"

        def append(columns: list[pa.Array]) -> None:
            table = pa.table(
                {f"c{j}": _with_mark(column, decimal) for j, column in enumerate(columns)}
            )
            connection.from_arrow(table).write_csv(str(part), sep=delimiter, header=False)
            with part.open("rb") as text:
                shutil.copyfileobj(text, file)

        for index, batch in enumerate(batches):
            if not index:
                append([pa.array([name or None], pa.string()) for name in batch.column_names])
            append(batch.columns)


def _with_mark(column: pa.Array, decimal: str) -> pa.Array:
    if decimal == "." or not pa.types.is_floating(column.type):
        return column
    return compute.replace_substring(column.cast(pa.string()), ".", decimal)
