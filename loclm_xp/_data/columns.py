"""One column of any library, read as numbers or as labels."""

import datetime as dt
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from .._backend import Array, is_array, is_numpy, namespace, to_numpy

Label: TypeAlias = str | bool | int | float
# Dates, times and durations are numbers of days, but they do not mix with other numbers.
Unit: TypeAlias = Literal["number", "date", "time", "duration"]

MISSING, UNSEEN = -1, -2  # in place of the code of a level
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Numbers:
    values: Array  # (n,) of any library, NaN where missing
    unit: Unit = "number"


@dataclass(frozen=True)
class Labels:
    codes: np.ndarray  # (n,) positions in `labels`, or MISSING
    labels: list[Label]  # in the order that levels take
    is_text: bool = False  # as opposed to declared categories or booleans


Column: TypeAlias = Numbers | Labels


def read_column(raw: Any, name: Hashable) -> Column:
    """Read a 1-D array or a narwhals Series."""
    if not is_array(raw):
        return _read_series(raw, name)
    if not is_numpy(raw) and namespace(raw).isdtype(raw.dtype, ("integral", "real floating")):
        return Numbers(raw)
    if isinstance(raw, np.ma.MaskedArray):
        filler = np.array("NaT", raw.dtype) if raw.dtype.kind in "mM" else None
        raw = np.where(np.ma.getmaskarray(raw), filler, raw.data)  # type: ignore[arg-type]
    values = to_numpy(raw)
    match values.dtype.kind:
        case "f" | "i" | "u":
            return Numbers(values)
        case "b":
            return Labels(values.astype(np.intp), [False, True])
        case "M":
            return Numbers((values - np.datetime64(0, "D")) / _DAY, "date")
        case "m":
            return Numbers(values / _DAY, "duration")
        case "c":
            raise TypeError(f"Column {name!r} is complex. Pass its two parts as two columns.")
    return _read_objects(values.astype(object), name)


def read_labels(raw: Any, name: Hashable) -> Labels:
    """Read a column as a factor, whatever it holds."""
    if not is_array(raw) and raw.dtype.is_integer():  # as floats, long codes would merge
        found = _as_labels(Numbers(raw.fill_null(0).to_numpy()))
        return Labels(np.where(raw.is_null().to_numpy(), MISSING, found.codes), found.labels)
    return _as_labels(read_column(raw, name))


def _as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    import pandas as pd

    values = to_numpy(column.values)
    # Rows that come group by group are read once for each run.
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: values.size])
    codes, distinct = pd.factorize(values[starts].astype(values.dtype.newbyteorder("=")), sort=True)
    codes = (
        codes.repeat(np.diff(starts, append=values.size)) if starts.size < values.size else codes
    )
    if distinct.dtype.kind in "iu":
        return Labels(codes, distinct.tolist())
    return Labels(codes, [_number_label(value, column.unit) for value in distinct.tolist()])


def _number_label(value: float, unit: Unit) -> Label:
    if unit == "number":
        return int(value) if float(value).is_integer() else value
    span = dt.timedelta(milliseconds=round(value * 86_400_000))
    if unit == "date":
        return str(dt.datetime(1970, 1, 1) + span).removesuffix(" 00:00:00")
    return str(span)


def _read_series(series: Any, name: Hashable) -> Column:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"Column {name!r} holds nested values. Give each its own column.")
    if dtype not in (nw.Categorical, nw.Enum, nw.String):
        return read_column(series.to_numpy(), name)
    # Such a column's own library finds its distinct values without making an object of each row.
    native = series.to_native()
    if series.implementation.is_pandas() and (dtype != nw.String or native.dtype == object):
        found = _read_objects(native, name)
    else:
        import pyarrow as pa

        plain = series.to_arrow()
        plain = plain.combine_chunks() if isinstance(plain, pa.ChunkedArray) else plain
        plain = plain.dictionary_decode() if isinstance(plain, pa.DictionaryArray) else plain
        encoded = plain.dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        found = _read_distinct(encoded.indices.fill_null(MISSING).to_numpy(), distinct)
    if dtype == nw.String:
        return found
    found = _as_labels(found)
    if series.dtype == nw.Categorical and series.implementation.is_polars():
        return Labels(found.codes, found.labels)  # unlike its Enum, it has no order of its own
    if series.dtype == nw.Enum:
        declared = np.fromiter(series.dtype.categories, object)
    else:
        declared = series.cat.get_categories().to_numpy()
    order = _as_labels(read_column(declared, name))
    labels = [order.labels[code] for code in dict.fromkeys(order.codes.tolist()) if code >= 0]
    return Labels(recode(found, labels), labels)


def recode(column: Labels, levels: list[Label] | tuple[Label, ...]) -> np.ndarray:
    """Return each row's position among `levels`, or else MISSING or UNSEEN."""
    # A level is also known by its text: 1 is "1" in a column that mixes numbers with words.
    position: dict[Label, int] = {str(level): code for code, level in enumerate(levels)}
    position |= {level: code for code, level in enumerate(levels)}
    codes = [position.get(label, position.get(str(label), UNSEEN)) for label in column.labels]
    return np.array([*codes, MISSING])[column.codes]


def _read_objects(values: Any, name: Hashable) -> Column:
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} holds nested values ({error}). Give each its own column."
        ) from None
    return _read_distinct(codes, np.asarray(distinct, object))


def _read_distinct(codes: np.ndarray, distinct: np.ndarray) -> Column:
    """Read a column from its distinct values, and each row's position among them or MISSING."""
    import pandas as pd

    kinds = {type(value) for value in distinct}

    def all_are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    def numbers(days: Any, unit: Unit) -> Numbers:
        return Numbers(np.append(np.asarray(days, np.float64), np.nan)[codes], unit)

    is_boolean = bool(kinds) and all_are(bool, np.bool_)
    if all_are(dt.timedelta, np.timedelta64) and kinds:
        return numbers(pd.to_timedelta(distinct).to_numpy() / _DAY, "duration")
    if all_are(Real, Decimal) and not is_boolean:
        return numbers(distinct, "number")
    if all_are(dt.date, np.datetime64, pd.Period):
        stamps = [value.start_time if isinstance(value, pd.Period) else value for value in distinct]
        instants = pd.to_datetime(stamps, utc=True).tz_localize(None).to_numpy()
        return numbers((instants - np.datetime64(0, "D")) / _DAY, "date")
    if all_are(dt.time):
        since = [
            dt.datetime.combine(dt.date.min, time, None) - dt.datetime.min for time in distinct
        ]
        return numbers([span / dt.timedelta(1) for span in since], "time")
    labels: list[Any] = [bool(value) if is_boolean else str(value) for value in distinct]
    found, ordered = Labels(codes, labels), sorted(set(labels))
    return Labels(recode(found, ordered), ordered, is_text=not is_boolean)
