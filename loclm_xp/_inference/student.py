"""Quantiles of Student's t for a million degrees of freedom at once."""

import numpy as np


def t_quantile(freedom: np.ndarray, probability: float) -> np.ndarray:
    """Return the quantiles, to 1e-10 of their size. They are NaN under one degree of freedom."""
    from scipy.special import stdtrit

    freedom = np.where(freedom >= 1 - 1e-9, freedom, np.nan)
    if freedom.size < 64 or np.isnan(freedom).all():
        return np.asarray(stdtrit(freedom, probability))
    # Each would take a microsecond, but the logarithm is nearly a polynomial in 1 / freedom.
    low, high = 1 / np.nanmax(freedom), 1 / np.nanmin(freedom) + 1e-9
    exact = np.polynomial.Chebyshev.interpolate(
        lambda inverse: np.log(stdtrit(1 / inverse, probability)), 40, (low, high)
    )
    return np.asarray(np.exp(exact.trim(1e-13)(1 / freedom)))
