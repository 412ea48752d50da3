"""Anything with rows, seen as a list of columns that are read only when needed."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._backend import Array, is_array, namespace, select
from .._messages import listing
from .columns import Column, Labels, read_column, read_labels


@dataclass(frozen=True)
class Table:
    source: str  # what the user calls it: "x", "newdata"
    names: list[Hashable] | None
    columns: list[Any]  # 1-D arrays and narwhals Series
    rows: int
    is_vector: bool = False  # it was given with one dimension
    matrix: Array | None = None  # (columns, rows): all of it, if it is an array of floats

    @cached_property
    def keys(self) -> list[Hashable]:
        """What options call the columns: their names, or else their positions."""
        return list(range(len(self.columns))) if self.names is None else self.names

    def read(self, position: int) -> Column:
        return read_column(self.columns[position], self.keys[position])

    def read_as_factor(self, position: int) -> Labels:
        return read_labels(self.columns[position], self.keys[position])

    def only(self, positions: list[int]) -> "Table":
        """Return some columns, under the keys that they have here."""
        keys, columns = ([each[at] for at in positions] for each in (self.keys, self.columns))
        matrix = None if self.matrix is None else select(self.matrix, tuple(positions))
        return Table(self.source, keys, columns, self.rows, matrix=matrix)

    def position(self, key: Hashable, option: str) -> int:
        """Return where the column is that an option names."""
        if isinstance(key, bool | np.bool_):
            raise TypeError(f"{option} takes the names or positions of columns, not True or False.")
        if key in self.keys:
            return self.keys.index(key)
        if isinstance(key, int | np.integer) and -len(self.columns) <= key < len(self.columns):
            return int(key) % len(self.columns)
        raise ValueError(
            f"{option} names the column {key!r}, which {self.source} lacks. "
            f"Its columns are {listing(self.keys)}."
        )

    def positions(self, keys: Any, option: str) -> list[int]:
        """Like `position`, for one name or several."""
        several = [keys] if isinstance(keys, str | int | np.integer) else list(keys)
        return [self.position(key, option) for key in several]


def as_table(data: Any, source: str) -> Table:
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, list) and data and isinstance(data[0], Mapping):  # a list of rows
        data = {name: [row.get(name) for row in data] for name in data[0]}
    if isinstance(data, Mapping):
        return _from_mapping(data, source)
    if isinstance(data, list | tuple | range) or np.isscalar(data) or is_array(data):
        return _from_array(as_array(data, source), source)
    frame = as_frame(data, source)
    if hasattr(frame, "columns"):
        columns = [frame.get_column(name) for name in frame.columns]
        return Table(source, list(frame.columns), columns, len(frame))
    if hasattr(frame, "to_native"):
        names = None if frame.name in (None, "") else [frame.name]
        return Table(source, names, [frame], len(frame), is_vector=True)
    return _from_array(as_array(data, source), source)


def as_frame(data: Any, source: str) -> Any:
    """Return a narwhals DataFrame or Series, or None for anything else."""
    import narwhals.stable.v2 as nw

    names = getattr(data, "column_names", None) or getattr(data, "columns", ())
    if nw.dependencies.is_pandas_like_dataframe(data) or nw.dependencies.is_pyarrow_table(data):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        if repeated:
            raise ValueError(f"{source} has two columns named {repeated[0]!r}. Rename one.")
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        data = pandas.Series(data)
    elif arrow and isinstance(data, arrow.RecordBatch):
        return as_frame(arrow.table(data), source)
    elif arrow and isinstance(data, arrow.Array):
        data = arrow.chunked_array([data])
    frame = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{source} is a lazy table. Collect it first, or use loclm_xp.dask.")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def as_array(data: Any, source: str) -> Array:
    if isinstance(data, np.matrix | np.generic):
        return np.asarray(data)
    if is_array(data):
        return data
    if hasattr(data, "toarray"):
        raise TypeError(f"{source} is sparse. Pass {source}.toarray().")
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"The rows of {source} differ in length.") from None
    # NumPy would turn the numbers in a mixed list into text.
    return np.asarray(data, object) if array.dtype.kind in "US" else array


def _from_array(array: Array, source: str) -> Table:
    if array.ndim > 2:
        raise ValueError(f"{source} has the shape {tuple(array.shape)}. It must be 1-D or 2-D.")
    if array.ndim < 2:
        column = namespace(array).reshape(array, (-1,))
        return Table(source, None, [column], column.shape[0], is_vector=True)
    columns = [array[:, j] for j in range(array.shape[1])]
    floats = namespace(array).isdtype(array.dtype, "real floating")
    if floats and isinstance(array, np.ma.MaskedArray):
        array = array.filled(np.nan)
    return Table(source, None, columns, array.shape[0], matrix=array.T if floats else None)


def _from_mapping(data: Mapping[Hashable, Any], source: str) -> Table:
    parts = {name: as_table(value, f"{source}[{name!r}]") for name, value in data.items()}
    rows = max((part.rows for part in parts.values() if part.rows != 1), default=1)
    columns = []
    for name, part in parts.items():
        if len(part.columns) != 1:
            raise ValueError(f"{part.source} must be one column, not {len(part.columns)}.")
        column = part.columns[0]
        if part.rows != rows:
            if np.ndim(data[name]):
                raise ValueError(
                    f"The columns of {source} differ in length: "
                    f"{name!r} has {part.rows} values and another has {rows}."
                )
            column = namespace(column).broadcast_to(column, (rows,))
        columns.append(column)
    return Table(source, list(parts), columns, rows)
