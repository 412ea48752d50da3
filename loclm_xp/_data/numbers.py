"""Numeric columns. Times and integers stay exact until an origin has been taken from them."""

import datetime as dt
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from .._backend import Array, host_view, is_numpy, namespace, to_numpy
from .._messages import BadValue, UserValueError

# Dates, times and durations are numbers of days, but they do not mix with other numbers.
Unit: TypeAlias = Literal["number", "date", "time", "duration"]

DAY = 86_400 * 10**9  # nanoseconds
LARGE = 2**48  # from here on, neighbouring integers are only a few ulps apart as floats
_TICKS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True)
class Numbers:
    values: Array  # (n,): floats of any library, NaN where missing; or integers on the host
    unit: Unit = "number"
    missing: np.ndarray | None = None  # where integers have no value
    tick: int = 1  # the nanoseconds that a time counts in
    zone: str | None = None  # of dates and times of day: its name, or "" if they have none

    @classmethod
    def of_times(cls, times: np.ndarray, unit: Unit, zone: str | None) -> Self:
        """Take datetime64 or timedelta64 values, in any of their units."""
        name, count = np.datetime_data(times.dtype)
        if name not in _TICKS or count != 1:
            name = "s" if np.can_cast(times.dtype, f"{times.dtype.kind}8[s]") else "ns"
        times = times.astype(f"{times.dtype.kind}8[{name}]", copy=False)
        return cls(times.view(np.int64), unit, np.isnat(times), _TICKS[name], zone)

    @property
    def is_exact(self) -> bool:
        return is_numpy(self.values) and self.values.dtype.kind != "f"

    def origin(self) -> int:
        """Return a value among these, in nanoseconds for times; 0 if floats lose nothing."""
        if not self.is_exact:
            return 0
        known = self.values if self.missing is None else self.values[~self.missing]
        if self.unit != "number":
            if not (known % (DAY // self.tick)).any():
                return 0
        elif not known.size or max(int(known.max()), -int(known.min())) < LARGE:
            return 0
        return int(np.partition(known, known.size // 2)[known.size // 2]) * self.tick

    def since(self, origin: int = 0) -> Array:
        """Return the values less an origin as floats: days for times, and NaN where missing."""
        whole, rest = divmod(origin, self.tick)
        if not self.is_exact:
            if not origin:
                return self.values
            xp, near = namespace(self.values), float(origin)
            return xp.astype(self.values, xp.float64) - near - float(origin - int(near))
        found = _difference(self.values, whole)
        if self.unit != "number":
            found = (found - rest / self.tick) / (DAY // self.tick)
        return found if self.missing is None else np.where(self.missing, np.nan, found)


def is_duration(value: Any) -> bool:
    return isinstance(value, dt.timedelta | np.timedelta64)


def in_days(duration: Any, option: str) -> float:
    if isinstance(duration, dt.timedelta):
        return duration / dt.timedelta(1)
    if np.datetime_data(duration.dtype)[0] in ("M", "Y"):
        raise UserValueError(f"{option}={duration} has no fixed length. Give it in days.")
    return float(duration / np.timedelta64(1, "D"))


def _difference(integers: np.ndarray, origin: int) -> np.ndarray:
    """Return the nearest floats to the differences, which may not fit the integers' type."""
    if integers.dtype == object:
        return (integers - origin).astype(np.float64)
    rough = integers.astype(np.float64)
    if not origin:
        return rough
    rough -= float(origin)
    wrapped = (integers.astype(np.uint64) - np.uint64(origin % 2**64)).view(np.int64)
    return np.where(abs(rough) < 2.0**62, wrapped, rough)


def missing_values(values: Array, keys: list[Hashable], source: str) -> np.ndarray | None:
    """Return where values (columns, n) are NaN, or None if nowhere. An infinity is an error."""
    values = host_view(values)
    xp = namespace(values)
    if xp.all(xp.isfinite(values)):
        return None
    if xp.any(xp.isinf(values)):
        column, row = (int(where[0]) for where in xp.nonzero(xp.isinf(values)))
        problem = "is infinite. Drop the row, or make the value missing."
        raise BadValue(source, keys[column], row, problem)
    return to_numpy(xp.isnan(values))
