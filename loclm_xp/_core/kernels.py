"""Weights as a function of u = distance / radius."""

import math
from dataclasses import dataclass
from functools import cached_property

from .._backend import Array, clamp, namespace

SMALLEST_WEIGHT = 1e-12


@dataclass(frozen=True)
class Kernel:
    """(1 - u^order)^order, or the Gaussian where order is 0."""

    order: int

    @property
    def compact(self) -> bool:
        return self.order > 0

    @cached_property
    def edge(self) -> float:
        """The u^2 beyond which a weight counts as zero."""
        if self.compact:
            return float((1 - SMALLEST_WEIGHT ** (1 / self.order)) ** (2 / self.order))
        return -2 * math.log(SMALLEST_WEIGHT)

    def reach(self, radius: Array, nearest: Array) -> Array:
        """Return a distance beyond which no row has weight."""
        return radius if self.compact else (nearest**2 + self.edge * radius**2) ** 0.5

    def weights(self, squared: Array, sharpness: Array, least: Array) -> Array:
        """Return the weights at squared distances, given `inverse_square` of the radius.

        The Gaussian is relative to its value at the `least` squared distance, so never all zero.
        """
        xp = namespace(squared)
        u2 = (squared if self.compact else squared - least) * sharpness
        inside = xp.astype(u2 <= self.edge, u2.dtype)
        u2 = clamp(u2, 0.0, self.edge)
        # From here on the work is in place, which keeps a tile in cache.
        if not self.compact:
            u2 *= -0.5
            inside *= xp.exp(u2)
            return inside
        if self.order == 3:
            u2 *= xp.sqrt(u2)
        base = 1 - u2
        for _ in range(self.order):
            inside *= base
        return inside

    def log_slopes(self, squared: Array, sharpness: Array) -> Array:
        """Return the derivative of the log of the weights by u^2, where they are not zero."""
        if not self.compact:
            return -0.5
        u2 = clamp(squared * sharpness, 0.0, self.edge)
        if self.order == 2:
            return 2 / (u2 - 1)
        u = namespace(u2).sqrt(u2)
        return 4.5 * u / (u * u2 - 1)


KERNELS = {"tricube": Kernel(3), "bisquare": Kernel(2), "gaussian": Kernel(0)}


def inverse_square(radius: Array) -> Array:
    """Return 1 / radius^2, huge but finite at 0, so that u is 0 where the distance is."""
    return 1 / clamp(radius**2, namespace(radius).finfo(radius.dtype).smallest_normal)
