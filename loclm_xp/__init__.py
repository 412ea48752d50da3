"""Exact, fast local linear regression (LOESS) on NumPy, PyTorch and CuPy."""

from ._fit import Fit, Interval
from ._loclm import loclm, tune
from ._messages import LoclmWarning
from ._scale import scale_df
from ._store import load
from ._summary import Summary
from ._tuning import Tuning

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "Interval",
    "LoclmWarning",
    "Summary",
    "Tuning",
    "load",
    "loclm",
    "scale_df",
    "tune",
]
