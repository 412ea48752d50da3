"""The fit over two regressors or the globe, and against the data."""

from typing import Any

import numpy as np

from ..._data.variables import Variable
from ..._messages import UserValueError
from .axes import drawn, name_axis
from .picture import Picture

_GRID = 60


def draw_map(
    picture: Picture, axes: list[Any], pair: list[Variable], style: dict[str, Any]
) -> None:
    """Draw contours if nothing else moves the fit, and else colour each row by its fitted value."""
    (across, up), columns, shown = pair, {v: picture.column(v) for v in pair}, picture.shown
    dots = [*(drawn(v, column[shown]) for v, column in columns.items()), picture.sizes[shown]]
    if len(axes) < len(picture.responses):
        raise UserValueError(
            f"Each of {len(picture.responses)} quantiles has a map, so ax must be as many."
        )
    is_whole = len(picture.schema.inputs) == 2
    mesh = np.meshgrid(*(np.linspace(c.min(), c.max(), _GRID) for c in columns.values()))
    new = {v: grid.ravel() for v, grid in zip(columns, mesh, strict=True)}
    found = picture.predict(new if is_whole else None)
    for index, (ax, values) in enumerate(zip(axes, found, strict=False)):
        if is_whole:
            own = {"levels": 14} | {k: v for k, v in style.items() if k != "color"}
            colours = ax.contourf(*map(drawn, columns, mesh), values.reshape(_GRID, _GRID), **own)
            ax.scatter(*dots, color=style.get("color", "black"), alpha=0.5, linewidths=0)
        else:
            own = _for_dots(style, s=3 * dots[2])
            own.pop("color", None)
            colours = ax.scatter(*dots[:2], c=values[shown], **own)
        label = picture.y_name if is_whole else f"fitted {picture.y_name}"
        label += f", quantile {picture.levels[index]}" if picture.levels else ""
        ax.figure.colorbar(colours, ax=ax, label=label)
        for axis, variable in ((ax.xaxis, across), (ax.yaxis, up)):
            name_axis(axis, variable, picture.schema.label(variable))
        if up.sphere:  # a kilometre is as long either way, in the middle
            middle = np.radians(columns[up].min() + columns[up].max()) / 2
            ax.set_aspect(1 / max(np.cos(middle), 0.2))


def draw_diagnostics(picture: Picture, axes: list[Any], style: dict[str, Any]) -> None:
    """Draw y and the residuals against the fitted values: of any quantiles, the most central."""
    central = np.argmin(np.abs(np.subtract(picture.levels or [0.5], 0.5)))
    fitted, y = picture.predict(None)[central, picture.shown], picture.y[picture.shown]
    ends = [np.nanmin(fitted), np.nanmax(fitted)]
    panels = [(y, ends, picture.y_name), (y - fitted, [0, 0], "residual")]
    for ax, (values, line, label) in zip(axes, panels, strict=False):
        ax.scatter(fitted, values, **_for_dots(style, s=picture.sizes[picture.shown], alpha=0.6))
        ax.plot(ends, line, color="0.3", linewidth=1)
        ax.set(xlabel=f"fitted {picture.y_name}", ylabel=label)


def _for_dots(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    from matplotlib import cbook, collections

    return {"linewidth": 0, **defaults, **cbook.normalize_kwargs(style, collections.PathCollection)}
