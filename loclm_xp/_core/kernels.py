"""Weights as a function of u = distance / radius."""

import math
from dataclasses import dataclass

from .._backend import Array, clamp, namespace

SMALLEST_WEIGHT = 1e-12


@dataclass(frozen=True)
class Kernel:
    """(1 - u^order)^order, or the Gaussian where order is 0."""

    order: int

    @property
    def compact(self) -> bool:
        return self.order > 0

    @property
    def edge(self) -> float:
        """The u^2 beyond which a weight counts as zero."""
        if self.compact:
            return float((1 - SMALLEST_WEIGHT ** (1 / self.order)) ** (2 / self.order))
        return -2 * math.log(SMALLEST_WEIGHT)

    def reach(self, radius: Array, nearest: Array) -> Array:
        """Return a distance beyond which no row has weight."""
        return radius if self.compact else (nearest**2 + self.edge * radius**2) ** 0.5

    def weights(self, squared: Array, radius: Array, least: Array) -> Array:
        """Return the weights at squared distances; the other arguments broadcast against them.

        The Gaussian is relative to its value at the `least` squared distance, so it never vanishes.
        """
        xp = namespace(squared)
        u2 = (squared if self.compact else squared - least) * inverse_square(radius)
        inside = u2 <= self.edge
        # A positive floor keeps the gradient of the square root finite on a training point.
        u2 = clamp(u2, xp.finfo(u2.dtype).eps ** 2, self.edge)
        if not self.compact:
            return xp.exp(u2 * -0.5) * xp.astype(inside, u2.dtype)
        if self.order == 2:
            return xp.square(xp.where(inside, 1 - u2, 0.0))
        base = xp.where(inside, 1 - u2 * xp.sqrt(u2), 0.0)
        return xp.square(base) * base


KERNELS = {"tricube": Kernel(3), "bisquare": Kernel(2), "gaussian": Kernel(0)}


def inverse_square(radius: Array) -> Array:
    """Return 1 / radius^2, huge but finite at 0, so that u is 0 where the distance is."""
    return 1 / clamp(radius**2, namespace(radius).finfo(radius.dtype).smallest_normal)
