"""Robust passes: rows with large residuals are weighted down."""

from dataclasses import replace
from typing import Any

from .._backend import clamp
from .smoother import Smoother
from .stack_fit import StackFit


def made_robust(smoother: Smoother, value: Any) -> StackFit:
    """Return the fit for a value of the radius parameter, after its passes of reweighting."""
    xp, rows, fit = (
        smoother.backend.xp,
        smoother.rows,
        StackFit(smoother, smoother.bandwidth(value)),
    )
    for _ in range(smoother.settings.robust):  # each problem then has one response
        residuals = fit.y - fit.predict(fit.at_rows).values[0, ...]
        size = xp.reshape(xp.abs(residuals), rows.weights.shape)
        ordered = xp.sort(xp.where(rows.weights > 0, size, xp.inf), axis=1, stable=False)
        count = xp.count_nonzero(rows.weights > 0, axis=1, keepdims=True)
        middle = xp.take_along_axis(
            ordered, xp.concat([(count - 1) // 2, count // 2], axis=1), axis=1
        )
        ratio = clamp(size / (6 * clamp(xp.mean(middle, axis=1, keepdims=True), 1e-7)), high=1.0)
        fit = StackFit(replace(smoother, robustness=(1 - ratio**2) ** 2), fit.bandwidth)
    return fit
