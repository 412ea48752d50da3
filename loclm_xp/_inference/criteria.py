"""Leave-one-out error, GCV and AICc."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._backend import Array, clamp, gather, indices, namespace, to_numpy, untracked
from .._geometry.space import of_problems
from .._local.links import Link
from .._local.request import Request
from .settings import Settings
from .stack_fit import StackFit

CRITERIA = ("loo", "gcv", "aicc")
_SUREST = 1e-12  # no prediction counts as surer, so that one row cannot make every score infinite


class Totals(NamedTuple):
    """What a criterion needs, on the host. The totals of several problems add up."""

    loss: np.ndarray  # weighted, of the fitted values or the leave-one-out ones
    weight: np.ndarray
    rows: np.ndarray
    parameters: np.ndarray

    @classmethod
    def of(cls, fit: StackFit, criterion: str) -> Self:
        """Return totals (t, B), with y standardised."""
        xp, left_out = fit.xp, criterion == "loo"
        loss = _losses(
            fit, fit.at_rows, untracked(fit.y), fit.loo_residuals if left_out else fit.residuals
        )
        # Not the robustness weights, with which a fit could discount its own misses.
        weights = xp.reshape(untracked(fit.rows.weights), (-1,))
        counted = xp.astype(weights > 0, weights.dtype)
        parts = [*map(fit.total, (xp.where(weights > 0, weights * loss, 0.0), weights, counted))]
        parts.append(0 * parts[1] if left_out else fit.parameters)
        return cls(*np.broadcast_arrays(*map(to_numpy, parts)))

    @classmethod
    def of_sample(
        cls, fits: list[StackFit], criterion: str, rows: np.ndarray, shares: np.ndarray
    ) -> list[Self]:
        """Estimate the totals of one problem, under several bandwidths, from some of its rows."""
        first, left_out, totals = fits[0], criterion == "loo", []
        ids, weights = indices(rows, first.prior), to_numpy(first.prior)
        request = replace(first.at_rows.only(ids), bandwidths=tuple(fit.bandwidth for fit in fits))
        y, counts = gather(untracked(first.y), ids), shares * weights.size * weights[rows]
        for answer in first.smoother.estimate(replace(request, left_out=ids if left_out else None)):
            found = answer.estimates
            loss = _losses(first, request, y, y - first.rows.mean(found.values[0, ...]))
            loss = np.where(counts > 0, to_numpy(loss), 0.0) @ counts
            parameters = 0.0 if left_out else to_numpy(first.leverages(found)) @ counts
            parts = (loss[:, None], weights.sum(), np.count_nonzero(weights), parameters)
            totals.append(cls(*np.broadcast_arrays(*parts)))
        return totals

    @np.errstate(all="ignore")
    def score(self, criterion: str, scale: np.ndarray, settings: Settings) -> np.ndarray:
        """Return the criterion for a y whose unit is `scale`. Smaller is better."""
        mean, is_squares = self.loss / self.weight, settings.link is None
        if is_squares:  # as the variance of normal noise
            mean = mean**2 * (np.pi / 2) if settings.robust else mean
        if criterion == "loo":
            return np.asarray((np.sqrt(mean) if is_squares else mean) * scale)
        mean = mean * scale**2
        spare = self.rows - self.parameters - (2 if criterion == "aicc" else 0)
        if criterion == "gcv":
            score = mean * (self.rows / spare) ** 2
        elif is_squares:
            tiny = np.finfo(mean.dtype).smallest_normal
            score = np.log(mean.clip(tiny)) + 1 + 2 * (self.parameters + 1) / spare
        else:  # there is no sigma to estimate
            score = mean + 2 * self.parameters / (spare + 1)
        return np.where(spare > 1e-6, score, np.inf)


def _losses(fit: StackFit, request: Request, y: Array, residuals: Array) -> Array:
    """Return what each residual (t, rows) costs at a weight of 1."""
    xp, link, problems = fit.xp, fit.rows.link, request.problems
    if link is None:
        return xp.abs(residuals) if fit.smoother.settings.robust else residuals**2
    if link is Link.SIGN:
        level = fit.smoother.aims(request)
        return xp.maximum(level * residuals, (level - 1) * residuals)
    return deviances(link, y, y - residuals) * of_problems(fit.rows.weight_unit, problems)


def deviances(link: Link | None, y: Array, mean: Array) -> Array:
    if link is None:
        return (y - mean) ** 2
    return 2 * (_divergence(y, mean) + (_divergence(1 - y, 1 - mean) if link is Link.LOGIT else 0))


def _divergence(y: Array, mean: Array) -> Array:
    xp, least = namespace(y), clamp(_SUREST * y, 1e-37)
    return y * xp.log(xp.where(y > 0, y / xp.maximum(mean, least), 1.0)) + mean - y


def name_of(criterion: str, settings: Settings) -> str:
    loss = {None: "RMSE", Link.SIGN: "check loss"}.get(settings.link, "deviance")
    return {"loo": f"leave-one-out {loss}", "gcv": "GCV", "aicc": "AICc"}[criterion]
