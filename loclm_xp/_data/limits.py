"""Training data that is refused at once: it was surely not meant, or could not be fitted."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._messages import listing
from .schema import Schema

MOST_COEFFICIENTS = 1000
NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_COMMA_NUMBER = re.compile(r"\s*[-+]?\d[\d.\s]*,[\d,.]*\d\s*")


def check_text(key: Hashable, levels: tuple[Any, ...], counts: np.ndarray) -> None:
    """Refuse a text column that looks like damaged numbers or like an identifier."""
    as_factor = f"If it is a factor, pass factors=[{key!r}]."
    words = [level for level in levels if not NUMBER.fullmatch(level)]
    commas = [word for word in words if _COMMA_NUMBER.fullmatch(word)]
    if commas and 2 * (len(words) - len(commas)) < len(levels):
        raise ValueError(
            f"Column {key!r} is text that looks like numbers with commas ({listing(commas, 3)}). "
            f"Read it with the right decimal mark. {as_factor}"
        )
    if 0 < 2 * len(words) < len(levels):
        raise ValueError(
            f"Column {key!r} is mostly numbers, but also holds {listing(words, 3)}. "
            f"Correct those values or make them missing. {as_factor}"
        )
    if len(levels) > 50 and 2 * np.count_nonzero(counts == 1) > counts.sum():
        raise ValueError(
            f"Column {key!r} looks like an identifier: it is text with {len(levels):,} different "
            f"values in {counts.sum():,} rows. Drop it, or convert it to numbers. {as_factor}"
        )


def check_size(schema: Schema, degree: int) -> None:
    """Refuse too large a model before its design is built."""
    used = [variable for variable in schema.variables if variable.in_model and degree]
    squared = sum(variable.kind != "factor" for variable in used) if degree == 2 else 0
    count = 1 + sum(variable.width for variable in used) + squared * (squared + 1) // 2
    levels, key = max(((len(v.levels), str(v.key)) for v in schema.variables), default=(0, ""))
    if max(count, levels) > MOST_COEFFICIENTS:
        cure = "Use fewer columns or a lower degree."
        if levels > 100:
            cure = f"Column {key!r} has {levels:,} levels: merge some, or drop it."
        raise ValueError(
            f"The model would have {max(count, levels):,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. {cure}"
        )
