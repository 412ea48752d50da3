"""A stack under one bandwidth, and what its fits at the training rows give, computed once."""

from dataclasses import dataclass, replace
from typing import Any

from .._backend import Array, clamp, device_of, put, untracked
from .._cached import cached_property
from .._geometry.bandwidth import Bandwidth
from .._geometry.space import of_problems
from .._local.request import Estimates, Request
from .._local.terms import Terms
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
        if request is not self.at_rows:
            return self.smoother.estimate(request)[0].estimates
        self.known = self.known or self.smoother.estimate(request)[0]
        return self.known.estimates

    def predict(self, request: Request) -> Estimates:
        """Like `exact`, but the values are interpolated or else carry their gradient."""
        if self.smoother.needs_gradient(request):
            answer = (
                self._tracked_fits
                if request is self.at_rows
                else self.smoother.for_gradient(request)
            )
            return answer.estimates._replace(
                values=self.smoother.tracked(request, answer)[None, ...]
            )
        if self.surface is None:
            return self.exact(request)
        return (
            self._interpolated
            if request.at_rows
            else interpolated(self.surface, self.smoother, request)
        )

    def of_means(self, values: Array, robust: bool = True) -> "StackFit":
        """Return the fit whose values are the weighted means nearby of values (k, B, N)."""
        smoother, constant = self.smoother, Terms((), (), self.rows.terms.factor_of)
        smoother = replace(
            smoother,
            rows=replace(self.rows, y=values, terms=constant, link=None),
            settings=replace(smoother.settings, progress=False, ridge=0.0),
            robustness=smoother.robustness if robust else None,
        )
        return StackFit(smoother, self.bandwidth)

    def left_out(self) -> Estimates:
        """Return the fit at each row when that row has no weight."""
        if self.smoother.needs_gradient(self.at_rows):
            return self.predict(self._without_own_rows)
        return self._left_out

    @property
    def y(self) -> Array:
        return self.xp.reshape(self.rows.y, (self.rows.y.shape[0], -1))

    @cached_property
    def prior(self) -> Array:
        return self.xp.reshape(untracked(self.smoother.prior), (-1,))

    @cached_property
    def residuals(self) -> Array:
        return untracked(self.y) - self.rows.mean(self.exact(self.at_rows).values[0, ...])

    @property
    def loo_residuals(self) -> Array:
        return untracked(self.y) - self.rows.mean(self._left_out.values[0, ...])

    @cached_property
    def hat(self) -> Array:
        return self.prior * self.leverages(self.exact(self.at_rows))

    def leverages(self, found: Estimates) -> Array:
        """Return the hat values of rows of weight 1."""
        link = self.rows.link
        return found.leverage * link.at(found.values[0, 0, :])[1] if link else found.leverage

    @cached_property
    def count(self) -> Array:
        """The rows that have weight."""
        return self.total(self.xp.astype(self.prior > 0, self.prior.dtype))

    @cached_property
    def parameters(self) -> Array:
        """The effective number of parameters."""
        return self.total(self.hat)

    def squares(self, residuals: Array) -> Array:
        """Return the weighted sum of squares."""
        return self.total(self.xp.where(self.prior > 0, self.prior * residuals**2, 0.0))

    def total(self, values: Array) -> Array:
        by_problem = self.xp.reshape(values, (*values.shape[:-1], *self.rows.weights.shape))
        return self.xp.sum(by_problem, axis=-1)

    @cached_property
    def _tracked_fits(self) -> Answer:
        self.known = self.smoother.for_gradient(self.at_rows)
        return self.known

    @cached_property
    def _interpolated(self) -> Estimates:
        assert self.surface is not None
        return interpolated(self.surface, self.smoother, self.at_rows)

    @property
    def _without_own_rows(self) -> Request:
        rows = self.xp.arange(self.at_rows.count, device=device_of(self.prior))
        return replace(self.at_rows, left_out=rows)

    @cached_property
    def _left_out(self) -> Estimates:
        if self.rows.link:
            return self.exact(self._without_own_rows)
        xp, hat, found = self.xp, self.hat, self.exact(self.at_rows)
        # Leaving a row out divides the others' shares by 1 - hat, unless that changes the radius.
        heaviest = xp.max(untracked(self.smoother.prior), axis=1)
        noise = found.leverage * of_problems(heaviest, self.at_rows.problems) - hat**2
        may_widen = noise > self.smoother.settings.max_noise**2 * clamp(1 - hat, 0.1) ** 2
        most = 0.0 if self.smoother.settings.ridge else _HAT_NEAR_ONE  # each row moves a penalty
        anew = (hat > most) | (hat > 0) & (may_widen | (found.status > 0))
        values = untracked(self.y) - self.residuals / xp.where(anew, 1.0, 1 - hat)
        rows = xp.nonzero(anew)[0]
        if rows.shape[0]:
            put(values, rows, self.exact(self._without_own_rows.only(rows)).values[0, ...])
        return found._replace(values=values[None, ...])
