"""Our curve and band in seaborn: `so.Plot(...).add(so.Line(), Loess())`, and `so.Band()`."""

from typing import Any

import numpy as np
import pandas as pd
from seaborn.objects import Stat

from ._api.smoothing import curve

__all__ = ["Loess"]


class Loess(Stat):
    """Smooth each group of a layer, along its orientation.

    Parameters
    ----------
    span
        As in `loclm`, but "auto" unless `neighbors` or `tau` is given.
    level
        Of the band, or None to save its cost.
    gridsize
        The number of points on a curve.
    **options
        Those of `loclm` and of `Fit.interval`. The variable `weight` gives the weights.
    """

    def __init__(
        self, span: Any = None, *, level: float | None = 0.95, gridsize: int = 200, **options: Any
    ) -> None:
        self.level, self.gridsize, self.options = level, gridsize, {"span": span, **options}

    def __call__(self, data: pd.DataFrame, groupby: Any, orient: str, scales: Any) -> pd.DataFrame:
        other = {"x": "y", "y": "x"}[orient]

        def smooth(rows: pd.DataFrame) -> pd.DataFrame:
            x = rows[orient]
            if x.nunique() < 2:
                return pd.DataFrame({orient: [], other: []})
            grid = np.linspace(x.min(), x.max(), self.gridsize)
            found = curve(x, rows[other], rows.get("weight"), grid, self.level, self.options)
            names = {"y": other, "min": f"{other}min", "max": f"{other}max"}
            return pd.DataFrame(found).rename(columns=names).assign(**{orient: grid})

        return groupby.apply(data.dropna(subset=["x", "y"]), smooth)
