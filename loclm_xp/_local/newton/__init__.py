"""Fits that minimise something other than squares: a deviance, or the check loss.

They start from the least-squares sums, and need more sums over the pairs at each step.
"""

from typing import NamedTuple

from ..._backend import Array, contract, device_of, diagonal, gather, namespace
from ..ldl import solve
from ..links import Link
from ..request import UNSETTLED, Estimates, Fits, Request
from ..stack import Loss
from .likelihood import Likelihood, Shrinkage
from .loop import Local, PairSums, descend
from .quantile import CheckLoss

__all__ = ["Local", "Minimum", "PairSums", "Shrinkage", "minimise"]


class Minimum(NamedTuple):
    estimates: Estimates  # on the scale of the link; its status tells which are UNSETTLED
    coefficients: Array  # (P, q)
    duals: Array  # (P, K, q), under the curvature there
    conditioning: Array  # (q,): about how many ulps those are off by
    diverges: Array  # (q,): it is unsettled because there is no minimum to find
    shrinkage: Shrinkage | None

    def in_place_of(self, fits: Fits, accepted: Array) -> Fits:
        """Return least-squares fits with these results instead. Some may no longer be accepted."""
        xp, whole, too_narrow = namespace(accepted), fits.whole, fits.too_narrow
        assert fits.estimates is not None
        values = xp.where(xp.isnan(fits.estimates.values), xp.nan, self.estimates.values)
        if whole is not None and self.shrinkage is not None:
            own = {"coefficients": self.coefficients[:, None, :], "dual": self.duals[:, 0, :]}
            whole = whole._replace(**own, shrinkage=xp.stack(list(self.shrinkage)))
        if too_narrow is not None:
            too_narrow = too_narrow & (accepted | ~fits.accepted)
        estimates = self.estimates._replace(values=values)
        return Fits(accepted, too_narrow, estimates, fits.radius, whole)


def minimise(
    loss: Loss,
    request: Request,
    local: Local,
    targets: Array,
    pairs: PairSums,
) -> Minimum:
    """Estimate the targets (P, K, q)."""
    xp, leaders = namespace(targets), pairs.leaders
    if leaders is not None:
        local = local._replace(
            wanted=leaders == xp.arange(leaders.shape[0], device=device_of(leaders))
        )
    objective: Likelihood | CheckLoss
    if loss.link is Link.SIGN:
        objective, start = CheckLoss.start(local, pairs)
    else:
        # The last step is taken unchecked, so the curvature is only as exact as that is short.
        is_read = request.for_gradient or request.sandwich
        objective, start = Likelihood.start(
            loss, local, pairs.tolerance ** (0.9 if is_read else 0.6)
        )
    found = descend(objective, start, local, pairs)
    b, curvature, settled, moving = (a if leaders is None else gather(a, leaders) for a in found)

    ldl = local.factor(xp.concat([curvature, b[:, None, :]], axis=1))
    conditioning = contract(diagonal(curvature), ldl.inverse)
    solution = solve(ldl, targets)
    values, leverage = contract(targets, b[:, None, :])[:, None, :], solution.leverage[0, :]
    shrinkage, variance, diverges = None, None, xp.zeros_like(settled)
    if isinstance(objective, Likelihood):
        shrinkage = Shrinkage.of(loss, local, solution.duals[:, 0, :])
        leverage = leverage * shrinkage.kept
        settled = settled & ~objective.is_extreme
        diverges = objective.is_extreme | (moving & (loss.pseudo_count == 0))
    if request.sandwich:
        variance = pairs.squared(b, solution.duals)
    status = xp.astype(~settled, xp.int8) * UNSETTLED
    estimates = Estimates(values, leverage, status, variance=variance)
    return Minimum(estimates, b, solution.duals, conditioning, diverges, shrinkage)
