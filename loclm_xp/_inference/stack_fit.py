"""A stack under one bandwidth, and what its fits at the training rows give, computed once."""

from dataclasses import dataclass, replace
from typing import Any

from .._backend import Array, device_of, put, untracked
from .._cached import cached_property
from .._geometry.bandwidth import Bandwidth
from .._local.request import Estimates, Request
from .._run.driver import Answer
from .scaling import ScaledRows
from .smoother import Smoother
from .surface import Surface, interpolated

_HAT_NEAR_ONE = 0.8  # beyond it, dividing by 1 - hat would magnify rounding too much


@dataclass(eq=False)
class StackFit:
    """y is standardised. Values at the rows are flat, (..., B * N), and totals are (..., B)."""

    smoother: Smoother
    bandwidth: Bandwidth
    surface: Surface | None = None
    known: Answer | None = None  # at the rows

    @property
    def rows(self) -> ScaledRows:
        return self.smoother.rows

    @property
    def xp(self) -> Any:
        return self.smoother.backend.xp

    @cached_property
    def at_rows(self) -> Request:
        return self.smoother.at_rows(self.bandwidth)

    def exact(self, request: Request) -> Estimates:
        if not request.at_rows or request.slopes:
            return self.smoother.estimate(request)[0].estimates
        if self.known is None or (request.variance and self.known.estimates.variance is None):
            (self.known,) = self.smoother.estimate(request)
        return self.known.estimates

    def predict(self, request: Request) -> Estimates:
        """Like `exact`, but the values are interpolated or else carry their gradient."""
        if self.surface and not self.smoother.needs_gradient(request):
            if request.at_rows:
                return self._interpolated
            return interpolated(self.surface, self.smoother, request)
        found = self.exact(request)
        return found._replace(
            values=self.smoother.tracked(request, found.values[0, ...])[None, ...]
        )

    def left_out(self) -> Array:
        """(t, rows): the fit at each row when that row has no weight."""
        return self.smoother.tracked(self._without_own_rows, self._left_out)

    @property
    def y(self) -> Array:
        return self.xp.reshape(self.rows.y, (self.rows.y.shape[0], -1))

    @cached_property
    def prior(self) -> Array:
        return self.xp.reshape(untracked(self.smoother.prior), (-1,))

    @cached_property
    def residuals(self) -> Array:
        return untracked(self.y) - self.exact(self.at_rows).values[0, ...]

    @property
    def loo_residuals(self) -> Array:
        return untracked(self.y) - self._left_out

    @cached_property
    def hat(self) -> Array:
        return self.prior * self.exact(self.at_rows).leverage

    @cached_property
    def count(self) -> Array:
        """The rows that have weight."""
        return self.total(self.xp.astype(self.prior > 0, self.prior.dtype))

    @cached_property
    def parameters(self) -> Array:
        """The effective number of parameters."""
        return self.total(self.hat)

    @cached_property
    def degrees_of_freedom(self) -> Array:
        """The expected residual sum of squares over sigma^2, or NaN if that is 0."""
        variance = self.exact(replace(self.at_rows, variance=True)).variance
        assert variance is not None
        delta = self.count - 2 * self.parameters + self.total(self.prior * variance[0, :])
        noise = self.count * 1000 * self.xp.finfo(delta.dtype).eps
        return self.xp.where(delta > noise, delta, self.xp.nan)

    def sigma_squared(self) -> Array:
        """The variance of a row of mean prior weight."""
        freedom = self.degrees_of_freedom  # first, so that one pass gives the residuals too
        return self.squares(self.residuals) / freedom

    def squares(self, residuals: Array) -> Array:
        """Return the weighted sum of squares."""
        return self.total(self.xp.where(self.prior > 0, self.prior * residuals**2, 0.0))

    def total(self, values: Array) -> Array:
        by_problem = self.xp.reshape(values, (*values.shape[:-1], *self.rows.weights.shape))
        return self.xp.sum(by_problem, axis=-1)

    @cached_property
    def _interpolated(self) -> Estimates:
        assert self.surface is not None
        return interpolated(self.surface, self.smoother, self.at_rows)

    @property
    def _without_own_rows(self) -> Request:
        rows = self.xp.arange(self.at_rows.count, device=device_of(self.prior))
        return replace(self.at_rows, left_out=rows)

    @cached_property
    def _left_out(self) -> Array:
        xp, near_one = self.xp, self.hat > _HAT_NEAR_ONE
        values = untracked(self.y) - self.residuals / xp.where(near_one, 1.0, 1 - self.hat)
        rows = xp.nonzero(near_one)[0]
        if rows.shape[0]:
            put(values, rows, self.exact(self._without_own_rows.only(rows)).values[0, ...])
        return values
