"""Local logistic and log-linear regression, of a y that is drawn a little toward its mean."""

from typing import NamedTuple, Self

from ..._backend import Array, clamp, compact, contract, namespace
from ..links import MOST_EXPONENT, Link
from ..stack import Loss
from .loop import Direction, Local, Move, Step


class Shrinkage(NamedTuple):
    """What is fitted is y* = kept y + added. The others are derivatives of the prediction."""

    kept: Array  # (q,)
    added: Array
    by_total: Array  # the neighbourhood's weight
    by_mean: Array  # the overall one

    @classmethod
    def of(cls, loss: Loss, local: Local, dual: Array) -> Self:
        share, mean = _share(loss, local), local.aim
        by_one = contract(dual, local.gram[0, ...])
        by_odds = (mean * by_one - contract(dual, local.moments)) * share * (1 - share)
        by_mean = share * by_one - (by_odds / _positive(mean) if loss.link is Link.LOG else 0.0)
        return cls(1 - share, share * mean, -by_odds / local.total, by_mean)


def _share(loss: Loss, local: Local) -> Array:
    """Return the pseudo-count's share of each neighbourhood's trials or exposure."""
    seen = local.total * local.unit * (_positive(local.aim) if loss.link is Link.LOG else 1.0)
    return loss.pseudo_count / (seen + loss.pseudo_count)


def _positive(mean: Array) -> Array:
    return clamp(mean, 1e-30)


class Likelihood(NamedTuple):
    """An `Objective`: half the deviance."""

    shift: Array  # (P, q): X'W (y* - y)
    is_extreme: Array  # (q,): y* is 0 throughout, or 1, and so is the fit
    tolerance: float
    turns: int

    @classmethod
    def start(cls, loss: Loss, local: Local, tolerance: float) -> tuple[Self, Step]:
        """Return it, and a Newton step from the best constant."""
        xp = namespace(local.gram)
        shift = (local.aim * local.gram[0, ...] - local.moments) * _share(loss, local)
        mean = clamp((local.moments[0, :] + shift[0, :]) / local.total, 0.0)
        if loss.link is Link.LOGIT:
            mean = xp.where(mean < 1 - 64 * xp.finfo(mean.dtype).eps, mean, 1.0)
        level = loss.link.of(mean)
        is_extreme, variance = xp.abs(level) == MOST_EXPONENT, loss.link.at(level)[1]
        if local.penalty is not None:
            local = local._replace(penalty=local.penalty / variance)
        score = local.moments + shift - mean * local.gram[0, ...]
        step = local.least_squares(score) / variance
        length = local.rms(step)
        step = xp.where(is_extreme | (length < tolerance), 0.0, step / clamp(length, 1.0))
        b = compact(step)
        b[0, :] += level
        turns = 300 if loss.pseudo_count else 100  # without one, there may be nothing to find
        return cls(shift, is_extreme, tolerance, turns), Step(b, step, contract(score, step))

    def planes(self, b: Array) -> tuple[Array, Array]:
        return b, namespace(b).zeros_like(b[0, :])

    def slopes(self, b: Array, score: Array, system: Array) -> tuple[Array, Array, list[Array]]:
        xp, count = namespace(b), b.shape[0]
        score = xp.where(self.is_extreme, 0.0, score[:count, :] + self.shift)
        return score, system[:, :count, :], []

    def advance(
        self, b: Array, direction: Direction, local: Local, sound: Array
    ) -> tuple[Self, Move]:
        step = direction.steps[:, 0, :]
        length = local.rms(step) / (1 + local.rms(b))
        # A prediction may rest on rows of so little weight that no mean over the rows shows them.
        moved = direction.at_query / (1 + namespace(b).abs(contract(local.target, b)))
        done = sound & (direction.size < self.tolerance) & (length + moved < self.tolerance)
        # Where the curve is flat, a step can be vast. It may at most double the polynomial.
        return self, Move(step / clamp(length, 1.0), sound, done)
