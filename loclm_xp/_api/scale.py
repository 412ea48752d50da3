"""R's scale() for the numeric columns of a table."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._data.numbers import Numbers
from .._data.table import as_frame, as_table
from .._messages import BadValue, UserTypeError, UserValueError, listing


def scale_df(x: Any, center: Any = True, scale: Any = True, *, return_params: bool = False) -> Any:
    """Centre and scale the numeric columns of a table, and leave the others as they are.

    Parameters
    ----------
    x
        A pandas, polars or pyarrow table. The result is of the same kind.
    center, scale
        True for the mean and the root mean square (over n - 1) after centring, False for neither,
        or the values to use: one for each numeric column, in order or by name.
        Missing values are skipped.
    return_params
        Return `(table, center, scale)`, the last two as dicts by column. A pandas result also has
        them as `attrs["scaled:center"]` and `attrs["scaled:scale"]`.
    """
    import narwhals.stable.v2 as nw

    frame = as_frame(x, "x")
    if not isinstance(frame, nw.DataFrame):
        raise UserTypeError(f"x must be a pandas, polars or pyarrow table, not {type(x).__name__}.")
    table, numeric, origins = as_table(x, "x"), {}, {}
    for position, name in enumerate(table.keys):
        dtype = frame.get_column(name).dtype  # type: ignore[arg-type]
        column = table.read(position) if dtype.is_numeric() or dtype == nw.Object else None
        if isinstance(column, Numbers) and column.unit == "number":
            origins[name] = column.origin() if center is True else 0
            numeric[name] = values = np.asarray(column.since(origins[name]), np.float64)
            if np.isinf(values).any():
                raise BadValue("x", name, int(np.argmax(np.isinf(values))), "is infinite.")
    present = {name: values[~np.isnan(values)] for name, values in numeric.items()}

    centers = _chosen(center, "center", numeric)
    if centers is None:
        centers = {
            name: float(v[0] + (v - v[0]).mean()) if v.size else 0.0 for name, v in present.items()
        }
    scales = _chosen(scale, "scale", numeric)
    if scales is None:
        norms = {name: np.linalg.norm(v - centers.get(name, 0.0)) for name, v in present.items()}
        # A constant column is left unscaled, where R would fill it with NaN.
        scales = {
            name: float(norm / max(present[name].size - 1, 1) ** 0.5) or 1.0
            for name, norm in norms.items()
        }
    elif 0 in scales.values():
        raise UserValueError(f"scale is 0 for {listing(n for n, s in scales.items() if not s)}.")

    def scaled(name: Hashable) -> Any:
        values = (numeric[name] - centers.get(name, 0.0)) / scales.get(name, 1.0)
        series = nw.new_series(name, values, backend=frame.implementation)  # type: ignore[arg-type]
        return series.fill_nan(None) if frame.get_column(name).null_count() else series  # type: ignore[arg-type]

    result = frame.with_columns(*map(scaled, numeric if centers or scales else ())).to_native()
    centers |= {name: value + origins[name] for name, value in centers.items()}
    if frame.implementation.is_pandas_like():
        used = {"scaled:center": centers, "scaled:scale": scales}
        kept = {key: value for key, value in x.attrs.items() if key not in used}
        result = result.copy(deep=False)
        result.attrs = kept | {key: dict(value) for key, value in used.items() if value}
    return (result, centers, scales) if return_params else result


def _chosen(
    value: Any, option: str, numeric: Mapping[Hashable, Any]
) -> dict[Hashable, float] | None:
    """Return the values that an option gives, or None if they are to be computed."""
    if isinstance(value, bool | np.bool_):
        return None if value else {}
    if hasattr(value, "keys"):
        if set(value.keys()) != set(numeric):
            raise UserValueError(
                f"{option} names {listing(value.keys(), 100)}, "
                f"but the numeric columns are {listing(numeric, 100)}."
            )
        return {name: float(value[name]) for name in numeric}
    values = np.atleast_1d(np.asarray(value, np.float64))
    if values.shape != (len(numeric),):
        raise UserValueError(
            f"{option} has {values.size} values for the numeric columns {listing(numeric, 100)}."
        )
    return dict(zip(numeric, values.tolist(), strict=True))
