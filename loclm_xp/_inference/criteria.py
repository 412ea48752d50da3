"""Leave-one-out error, GCV and AICc."""

from typing import NamedTuple, Self

import numpy as np

from .._backend import to_numpy
from .stack_fit import StackFit

CRITERIA = ("loo", "gcv", "aicc")


class Totals(NamedTuple):
    """What a criterion needs, on the host. The totals of several problems add up."""

    squares: np.ndarray  # weighted, of the residuals or the leave-one-out ones
    weight: np.ndarray
    rows: np.ndarray
    parameters: np.ndarray

    @classmethod
    def of(cls, fit: StackFit, criterion: str) -> Self:
        """Return totals (t, B), with y standardised."""
        squares = fit.squares(fit.loo_residuals if criterion == "loo" else fit.residuals)
        parts = (squares, fit.total(fit.prior), fit.count, fit.parameters)
        return cls(*np.broadcast_arrays(*map(to_numpy, parts)))

    @np.errstate(all="ignore")
    def score(self, criterion: str, scale: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the criterion for a y of standard deviation `scale`. Smaller is better."""
        mean_square = self.squares / self.weight * scale**2
        if criterion == "loo":
            return np.asarray(np.sqrt(self.squares / self.weight) * scale)
        spare = self.rows - self.parameters - (2 if criterion == "aicc" else 0)
        if criterion == "gcv":
            score = mean_square * (self.rows / spare) ** 2
        else:
            tiny = np.finfo(mean_square.dtype).smallest_normal
            score = np.log(mean_square.clip(tiny)) + 1 + 2 * (self.parameters + 1) / spare
        return np.where(spare > 1e-6, score, np.inf)
