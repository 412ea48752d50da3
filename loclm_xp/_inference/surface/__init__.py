"""`tol=`: predictions interpolated from exact fits on an adaptive grid."""

from ..._backend import host_view
from ..._local.request import Estimates, Request
from ..smoother import Smoother
from .build import build_surface
from .grid import EXACT, Surface

__all__ = ["Surface", "build_surface", "interpolated"]


def interpolated(surface: Surface, smoother: Smoother, request: Request) -> Estimates:
    """Answer a request for predictions; where the surface has no leaf, the smoother does."""
    xp, move, rows = smoother.backend.xp, smoother.backend.move, smoother.rows
    values, leaves = surface.predict(host_view(rows.from_core(request.queries)))
    found = Estimates.blank(request, rows.y)
    found.values[0, ...] = (move(values) - rows.y_center) / rows.y_scale
    rest = xp.nonzero(move(leaves == EXACT, xp.bool))[0]
    if rest.shape[0]:
        found.put(rest, smoother.estimate(request.only(rest))[0].estimates)
    return found
