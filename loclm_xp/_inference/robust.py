"""Robust passes: rows with large residuals are weighted down."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._backend import Array, clamp, put, to_numpy
from .scaling import median
from .smoother import Smoother
from .stack_fit import StackFit


def made_robust(smoother: Smoother, value: Any) -> StackFit:
    """Return the fit for a value of the radius parameter, after its passes of reweighting."""
    fit = StackFit(smoother, smoother.bandwidth(value))
    for _ in range(smoother.settings.robust):  # each problem then has one response
        fit = _reweighted(fit, outlyingness(fit, _misses(fit)))
    return fit


def _misses(fit: StackFit) -> Array:
    return fit.y - fit.predict(fit.at_rows).values[0, ...]


def _reweighted(fit: StackFit, ratio: Array) -> StackFit:
    return StackFit(replace(fit.smoother, robustness=(1 - ratio**2) ** 2), fit.bandwidth)


def is_flattened(fit: StackFit) -> tuple[np.ndarray, np.ndarray]:
    """Return (B,) where the passes left only one of y's values, and where it has just two."""
    y, weights, prior = map(to_numpy, (fit.rows.y[0, ...], fit.rows.weights, fit.smoother.prior))
    given = np.where(weights > 0, y, np.nan)
    low, high = np.nanmin(given, axis=1, keepdims=True), np.nanmax(given, axis=1, keepdims=True)
    left = np.where(prior > 0, y, np.nan)
    one_value = np.nanmin(left, axis=1) == np.nanmax(left, axis=1)
    two_values = ~((given > low) & (given < high)).any(axis=1)
    return one_value & (low < high)[:, 0], two_values


def outlyingness(fit: StackFit, residuals: Array) -> Array:
    """Return (B, N) the size of residuals (1, rows) over 6 m, up to 1, where m is their median."""
    xp, weighted = fit.xp, fit.rows.weights > 0
    size = xp.reshape(xp.abs(residuals), weighted.shape)
    limit = 6 * clamp(median(size, weighted), 1e-7)
    ratio = size / limit
    raised = _local_noise(fit, ratio)
    if raised is None:
        return clamp(ratio, high=1.0)
    # A burst of outliers drags the fit off their neighbours too. Only noise outlasts its removal.
    trial = _reweighted(fit, clamp(ratio, high=1.0))
    still = _local_noise(fit, xp.reshape(xp.abs(_misses(trial)), size.shape) / limit)
    return clamp(ratio if still is None else ratio / xp.minimum(raised, still), high=1.0)


def _local_noise(fit: StackFit, ratio: Array) -> Array | None:
    """Return (B, N) by how much m is raised, if most of some row's neighbours would be discarded.

    There it is the geometric mean of those neighbours' residuals, weighted by the kernel. Unlike
    their median, that costs only sums.
    """
    xp, rows = fit.xp, fit.rows
    discarded = (rows.weights > 0) & (ratio >= 1)
    ids = xp.nonzero(xp.reshape(discarded, (-1,)))[0]
    if not ids.shape[0]:
        return None
    y = xp.stack([xp.astype(discarded, ratio.dtype), xp.log(xp.where(discarded, ratio, 1.0))])
    means = fit.of_means(y, robust=False)
    # If there is such a stretch, the discarded rows lie in it, and they are usually few.
    stretches = xp.zeros_like(xp.reshape(discarded, (-1,)))
    put(stretches, ids, means.exact(means.at_rows.only(ids)).values[0, 0, :] > 0.5 + 1e-9)
    found = xp.any(xp.reshape(stretches, discarded.shape), axis=1, keepdims=True)
    if not xp.any(found):
        return None
    share, logs = (
        xp.reshape(part, ratio.shape) for part in xp.unstack(means.left_out().values[0, ...])
    )
    noisy = found & (share > 0.5 + 1e-9)
    return xp.where(
        noisy, 6 * xp.exp(xp.where(noisy, logs, 0.0) / xp.where(noisy, share, 1.0)), 1.0
    )
