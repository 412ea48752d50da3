"""Models that are too large to be fitted."""

from .._messages import UserValueError
from .schema import Schema

MOST_COEFFICIENTS = 1000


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
        raise UserValueError(
            f"The model would have {max(count, levels):,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS:,}. {cure}"
        )
