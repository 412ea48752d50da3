"""`tol=`: predictions interpolated from exact fits on an adaptive grid. It sits above the core."""

from .build import build_surface
from .grid import Surface

__all__ = ["Surface", "build_surface"]
