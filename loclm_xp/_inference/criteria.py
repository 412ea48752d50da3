"""Leave-one-out error, GCV and AICc."""

from typing import NamedTuple, Self

import numpy as np

from .._backend import to_numpy, untracked
from .stack_fit import StackFit

CRITERIA = ("loo", "gcv", "aicc")


class Totals(NamedTuple):
    """What a criterion needs, on the host. The totals of several problems add up."""

    loss: np.ndarray  # weighted, of the residuals or the leave-one-out ones; if robust, their sizes
    weight: np.ndarray
    rows: np.ndarray
    parameters: np.ndarray

    @classmethod
    def of(cls, fit: StackFit, criterion: str) -> Self:
        """Return totals (t, B), with y standardised."""
        xp, residuals = fit.xp, fit.loo_residuals if criterion == "loo" else fit.residuals
        # Not the robustness weights, with which a fit could discount its own misses.
        weights = xp.reshape(untracked(fit.rows.weights), (-1,))
        loss = xp.abs(residuals) if fit.smoother.settings.robust else residuals**2
        counted = xp.astype(weights > 0, weights.dtype)
        parts = [
            *map(fit.total, (xp.where(weights > 0, weights * loss, 0.0), weights, counted)),
            fit.parameters,
        ]
        return cls(*np.broadcast_arrays(*map(to_numpy, parts)))

    @np.errstate(all="ignore")
    def score(self, criterion: str, scale: np.ndarray, robust: bool) -> np.ndarray:
        """Return the criterion for a y of standard deviation `scale`. Smaller is better."""
        mean = self.loss / self.weight
        spread = (
            mean * (np.pi / 2) ** 0.5 if robust else np.sqrt(mean)
        ) * scale  # normal noise's sd
        if criterion == "loo":
            return np.asarray(spread)
        mean_square = spread**2
        spare = self.rows - self.parameters - (2 if criterion == "aicc" else 0)
        if criterion == "gcv":
            score = mean_square * (self.rows / spare) ** 2
        else:
            tiny = np.finfo(mean_square.dtype).smallest_normal
            score = np.log(mean_square.clip(tiny)) + 1 + 2 * (self.parameters + 1) / spare
        return np.where(spare > 1e-6, score, np.inf)
