"""What the fits at the training rows give, computed once and together."""

from dataclasses import replace
from functools import cached_property

from ._backend import Array, clamp, device_of, gather, put, untracked
from ._core.model import Estimates, Request
from ._core.radius import Rule
from ._smoother import Smoother

_HAT_NEAR_ONE = 0.8  # beyond it, dividing by 1 - hat would magnify rounding too much


class InSample:
    """Results at the training rows, with y standardised."""

    def __init__(self, smoother: Smoother, rule: Rule, known: Estimates | None = None) -> None:
        self.smoother, self.xp, self._known = smoother, smoother.backend.xp, known
        self.request = Request(smoother.x, (rule,))

    def estimates(self, variance: bool = False) -> Estimates:
        if self._known is None or (variance and self._known.variance is None):
            (self._known,) = self.smoother.estimate(replace(self.request, variance=variance))
        return self._known

    def fitted(self) -> Array:
        """(t, n)"""
        return self.smoother.tracked(self.request, self.estimates().values[0, ...])

    def left_out(self) -> Array:
        """(t, n): the fit at each row when that row has no weight."""
        rows = self.xp.arange(self.smoother.rows, device=device_of(self.smoother.x))
        return self.smoother.tracked(replace(self.request, left_out=rows), self._left_out)

    @cached_property
    def prior(self) -> Array:
        return untracked(self.smoother.prior)

    @cached_property
    def residuals(self) -> Array:
        return untracked(self.smoother.y) - self.estimates().values[0, ...]

    @cached_property
    def hat(self) -> Array:
        """(R, n)"""
        return self.prior * self.estimates().leverage

    @cached_property
    def count(self) -> Array:
        """(R,): the rows that have weight."""
        return self.xp.sum(self.xp.astype(self.prior > 0, self.prior.dtype), axis=1)

    @cached_property
    def parameters(self) -> Array:
        """(R,): the effective number of parameters."""
        return self.xp.sum(self.hat, axis=1)

    @cached_property
    def degrees_of_freedom(self) -> Array:
        """(R,): the expected residual sum of squares over sigma^2, or NaN if that is 0."""
        variance = self.estimates(variance=True).variance
        assert variance is not None
        delta = (
            self.count - 2 * self.parameters + self.xp.sum(self.prior * variance[0, ...], axis=1)
        )
        noise = self.count * 1000 * self.xp.finfo(delta.dtype).eps
        return self.xp.where(delta > noise, delta, self.xp.nan)

    def sigma_squared(self) -> Array:
        """(t,): the variance of a row of mean prior weight."""
        freedom = self.degrees_of_freedom  # first, so that one pass gives the residuals too
        return self.squares(self.residuals) / freedom

    def squares(self, residuals: Array) -> Array:
        """(t,): the weighted sum of squares."""
        return self.xp.sum(self.xp.where(self.prior > 0, self.prior * residuals**2, 0.0), axis=1)

    def score(self, criterion: str) -> Array:
        """(t,): a criterion for choosing the radius, in the units of y. Smaller is better."""
        xp, scale = self.xp, self.smoother.y_scale[:, 0]
        total = xp.sum(self.prior, axis=1)
        if criterion == "loo":
            return (
                xp.sqrt(self.squares(untracked(self.smoother.y) - self._left_out) / total) * scale
            )
        mean_square = self.squares(self.residuals) / total * scale**2
        spare = self.count - self.parameters - (2 if criterion == "aicc" else 0)
        positive = clamp(spare, 1e-9)
        if criterion == "gcv":
            score = mean_square * (self.count / positive) ** 2
        else:
            tiny = xp.finfo(mean_square.dtype).smallest_normal
            score = xp.log(clamp(mean_square, tiny)) + 1 + 2 * (self.parameters + 1) / positive
        return xp.where(spare > 1e-6, score, xp.inf)

    @cached_property
    def _left_out(self) -> Array:
        xp, smoother = self.xp, self.smoother
        near_one = self.hat > _HAT_NEAR_ONE
        values = untracked(smoother.y) - self.residuals / xp.where(near_one, 1.0, 1 - self.hat)
        rows = xp.nonzero(xp.any(near_one, axis=0))[0]
        if rows.shape[0]:
            request = replace(self.request, queries=gather(smoother.x, rows), left_out=rows)
            put(values, rows, smoother.estimate(request)[0].values[0, ...])
        return values


def made_robust(smoother: Smoother, rule: Rule) -> Smoother:
    """Return the smoother after its passes of reweighting by the bisquare of the residuals."""
    xp = smoother.backend.xp
    for _ in range(smoother.settings.robust):
        size = xp.abs(smoother.y - InSample(smoother, rule).fitted())
        weighted = xp.nonzero(smoother.weights[0, :] > 0)[0]
        ordered, count = xp.sort(gather(size, weighted), axis=1), weighted.shape[0]
        median = (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
        ratio = clamp(size / (6 * clamp(median, 1e-7)[:, None]), high=1.0)
        smoother = smoother.reweighted((1 - ratio**2) ** 2)
    return smoother
