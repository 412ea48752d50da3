"""Dates, times of day and durations from trimmed text. As with a cast, a misfit is ArrowInvalid.

pandas does the reading. It would also take "now", a bare 5 or "1,5 days", so it never sees those.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
from pyarrow import compute

from .._data.text import MONTH

_ISO_DATE = r"^\d{4}(-\d\d$|[-/.]\d\d?[-/.]\d)"
_NAMED_MONTH = (
    rf"(?i)^([a-z]+, )?(\d\d?[-. ]+{MONTH}|{MONTH}\.? \d\d?)[-., ]+[1-9]\d\d\d"
    r"(,? \d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?)?$"
)
_OFFSET = r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$"
_CLOCK = r"\d+:\d\d:\d\d(\.\d+)?"
_DURATION = rf"^-?((\d+(\.\d+)? ?[a-zD]+,? ?)*(\+?{_CLOCK})?|P(\d+D)?(T[\d.HMS]+)?)$"


def is_time_of_day(form: str) -> bool:
    return not re.search("%[aAbBcdFGjmuUVwWxyY]", form)


def dates(text: pa.Array, forms: Sequence[str], iso: bool = True) -> pa.Array:
    """Read by the first of the formats that fits each value, or else as ISO 8601 or 3 Jan 2024."""
    import pandas as pd

    forms = [form for form in forms if not is_time_of_day(form)]
    if iso and not forms:
        with suppress(pa.ArrowInvalid):  # the commonest form needs no more
            return text.cast(pa.timestamp("ns"))
    trials = [(form, text, "%z" in form.lower()) for form in forms]
    if iso:
        plain = compute.replace_substring_regex(_only(text, _ISO_DATE), " ?(UTC|GMT)$", "Z")
        zoned = _only(plain, _OFFSET)
        trials += [("ISO8601", compute.if_else(zoned.is_null(), plain, None), False)]
        trials += [("ISO8601", zoned, True), ("mixed", _only(text, _NAMED_MONTH), False)]
    found, zones = [], {}
    for form, some, has_zone in trials:
        found.append(_parsed(some, form))
        if (first := compute.index(found[-1].is_valid(), True).as_py()) >= 0:
            zones[has_zone] = pd.to_datetime(some[first].as_py(), format=form).tz
    if len(zones) > 1:
        raise pa.ArrowInvalid("some have a zone and some do not")
    return _first_of(found, text).cast(pa.timestamp(_finest(found), zones.get(True)))


def times_of_day(text: pa.Array, forms: Sequence[str]) -> pa.Array:
    found = [_parsed(text, form) for form in forms if is_time_of_day(form)]
    clock = _only(text, r"^\d\d?:\d\d(:\d\d(\.\d+)?)?$")
    found += [_parsed(compute.binary_join_element_wise("1970-01-01", clock, " "), "ISO8601")]
    return _first_of(found, text).cast(pa.time64("ns"))


def durations(text: pa.Array) -> pa.Array:
    import pandas as pd

    plain = compute.replace_substring_regex(text, r"^(\d+:\d\d)$", r"\1:00")
    plain = compute.replace_substring_regex(_only(plain, _DURATION), "weeks?", "W")
    spans = pd.to_timedelta(plain.to_numpy(zero_copy_only=False), errors="coerce")
    return _complete(pa.array(spans), text)


def _parsed(text: pa.Array, form: str) -> pa.Array:
    """Return the times in UTC, and null for what does not fit the format."""
    import pandas as pd

    if text.null_count == len(text):
        return pa.nulls(len(text), pa.timestamp("us"))
    for zone in (None, "UTC") if form == "ISO8601" else ():
        with suppress(pa.ArrowInvalid):  # Arrow takes fewer forms, but makes no object of each
            return text.cast(pa.timestamp("ns", zone)).cast(pa.timestamp("ns"))
    cells = _only(text, r"\d").to_numpy(zero_copy_only=False)
    return pa.array(pd.to_datetime(cells, format=form, errors="coerce", utc=True).tz_localize(None))


def _only(text: pa.Array, pattern: str) -> pa.Array:
    return compute.if_else(compute.match_substring_regex(text, pattern), text, None)


def _finest(found: list[pa.Array]) -> str:
    return "ns" if any(each.type.unit == "ns" for each in found) else "us"


def _first_of(found: list[pa.Array], text: pa.Array) -> pa.Array:
    kind = pa.timestamp(_finest(found))
    return _complete(compute.coalesce(*(each.cast(kind) for each in found)), text)


def _complete(values: pa.Array, text: pa.Array) -> pa.Array:
    if values.null_count > text.null_count:
        raise pa.ArrowInvalid("a value cannot be read")
    return values
