"""A table as a stream of Arrow batches, and its columns by name. For their types, see `values`."""

import re
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import pyarrow as pa

from .._api.archive import SIGNATURE
from .._messages import UserValueError, listing
from .delimited import Dialect, text_batches
from .inputs import Input
from .parquet import parquet_batches


@dataclass(frozen=True)
class Source:
    name: str
    header: list[str]  # as it is in the file
    batches: Iterator[pa.Table]  # at least one
    is_text: bool

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.header]

    def data_columns(self) -> list[str]:
        """Return the names of all columns but row labels, which R and pandas leave unnamed."""
        return [name for name in self.names if not re.fullmatch(r"(__index_level_\d+__)?", name)]

    def position(self, name: str) -> int:
        """Return where a column is. Case matters only if it tells two columns apart."""
        found = self.matches(name)
        if found[1:]:
            raise UserValueError(f"{self.name} has two columns named {name!r}. Rename one.")
        if not found:
            hint = " Pass --skip N for lines above its header, or its --delimiter or --encoding."
            raise UserValueError(
                f"{self.name} has no column {name!r}. It has {listing(self.names, 20)}."
                + (hint if self.is_text else "")
            )
        return found[0]

    def named(self, items: list[str]) -> list[str]:
        """Return the columns that a flag lists, apart or with commas between them."""
        names = [n for item in items for n in ([item] if self.matches(item) else item.split(","))]
        return [self.names[self.position(name)] for name in names]

    def matches(self, name: str) -> list[int]:
        exact = [at for at, own in enumerate(self.names) if own == name.strip()]
        return exact or [at for at, own in enumerate(self.names) if _folded(own) == _folded(name)]


@contextmanager
def open_table(table: Input, dialect: Dialect, wanted: Sequence[str]) -> Iterator[Source]:
    """Open a table. The names that are `wanted` of it help to find a text file's delimiter."""
    if table.start.startswith((SIGNATURE, b"\xd0\xcf")):
        raise UserValueError(
            f"{table} is a workbook, an archive or a model. Pass a CSV, TSV or Parquet table."
        )

    def count_wanted(header: list[str]) -> int:
        return len({*map(_folded, header)} & {*map(_folded, wanted)})

    is_text = not table.path.is_dir() and not table.start.startswith(b"PAR1")
    batches = text_batches(table, dialect, count_wanted) if is_text else parquet_batches(table)
    with closing(_blaming(table, batches)) as checked:
        first = next(checked)
        yield Source(table.name, first.column_names, chain([first], checked), is_text)


def _blaming(table: Input, batches: Iterator[pa.Table]) -> Generator[pa.Table, None, None]:
    """Yield the batches, and report what the reader's library cannot read as the file's fault."""
    try:
        yield from batches
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise UserValueError(f"Cannot read {table}, which may be damaged: {error}") from error


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
