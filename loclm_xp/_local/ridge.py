"""The ridge penalty: the sum of s_j^2 b_j^2 over the terms, each centred on the query.

s_j^2 is the term's weighted variance in the neighbourhood, so the intercept has none. Fits are
solved about another origin, which matters only if there are quadratic terms.
"""

from typing import NamedTuple, Self

import numpy as np

from .._backend import Array, beside, clamp, contract, dot, gather, indices, namespace
from .terms import Terms


class Scatter(NamedTuple):
    """The weighted moments of the terms about an origin, for a run of queries."""

    total: Array  # (q,): the weight
    mean: Array  # (P, q)
    covariance: Array  # (P, P, q), or only its diagonal (P, q) if no term is quadratic

    @classmethod
    def of_sums(cls, terms: Terms, gram: Array) -> Self:
        """Take X'WX (P, P, q)."""
        xp, total = namespace(gram), gram[0, 0, :] * 1
        inverse = xp.where(total > 0, 1 / total, 0.0)
        mean = gram[0, ...] * inverse
        if terms.quadratic:
            return cls(total, mean, gram * inverse - mean[:, None, :] * mean)
        diagonal = xp.linalg.diagonal(xp.permute_dims(gram, (2, 0, 1))).T
        return cls(total, mean, diagonal * inverse - mean**2)

    @classmethod
    def of_rows(cls, terms: Terms, design: Array, weights: Array) -> Self:
        """Take a design (P, q, N) and its weights (q, N)."""
        xp, total = namespace(design), namespace(design).sum(weights, axis=1)
        shares = weights / xp.where(total > 0, total, 1.0)[:, None]
        mean = dot(design, shares)
        centered = design - mean[..., None]
        if not terms.quadratic:
            return cls(total, mean, dot(centered**2, shares))
        centered = xp.permute_dims(centered, (1, 0, 2))
        covariance = (centered * shares[:, None, :]) @ centered.mT
        return cls(total, mean, xp.permute_dims(covariance, (1, 2, 0)))


def penalty_rows(terms: Terms, offsets: Array, scatter: Scatter) -> Array:
    """Return R (P, P, q) such that the penalty is |R b|^2, for queries at `offsets` (d, q)."""
    xp, identity = namespace(offsets), beside(np.eye(len(terms))[..., None], offsets)
    if not terms.quadratic:
        return identity * xp.sqrt(clamp(scatter.covariance, 0.0))
    shift = _shift(terms, offsets)
    roots = xp.sqrt(clamp(_variances(identity - shift, scatter), 0.0))
    return (identity + xp.permute_dims(shift, (1, 0, 2))) * roots[:, None, :]


def penalise(system: Array, ridge: float, terms: Terms, offsets: Array, scatter: Scatter) -> None:
    """Add the penalty to [X'WX, X'Wy] (P, P + t, q), in place."""
    xp, count = namespace(system), len(terms)
    if terms.quadratic:
        rows = xp.permute_dims(penalty_rows(terms, offsets, scatter), (2, 0, 1))
        system[:, :count, :] += ridge * xp.permute_dims(rows.mT @ rows, (1, 2, 0))
        return
    added = ridge * clamp(scatter.covariance, 0.0)
    for j in range(1, count):
        system[j, j, :] += added[j, :]


class PenaltySlopes(NamedTuple):
    """The derivatives of a' (the penalty's matrix) b, with a and b held fixed.

    By a row's weight it is the sum of by_weight[f] * terms[left[f]] * terms[right[f]].
    """

    left: np.ndarray  # (H,)
    right: np.ndarray
    by_weight: Array  # (H, q)
    by_offsets: Array  # (d, q), or 0


def penalty_slopes(
    terms: Terms, offsets: Array, scatter: Scatter, a: Array, b: Array
) -> PenaltySlopes:
    """A row of terms z moves a variance by ((z - mean)^2 - the variance) / total."""
    xp, count, (total, mean, covariance) = namespace(a), len(terms), scatter
    own, by_offsets = np.arange(1, count), 0.0
    if terms.quadratic:
        identity = beside(np.eye(count)[..., None], offsets)

        def parts(at: Array) -> tuple[Array, Array, Array]:
            shift = _shift(terms, at)
            products = (a + contract(shift, a[:, None, :])) * (b + contract(shift, b[:, None, :]))
            products[0, :] = 0.0
            return (
                identity - shift,
                products,
                contract(products, _variances(identity - shift, scatter)),
            )

        # It is quadratic in the query, so a central difference is exact.
        steps = xp.unstack(beside(np.eye(offsets.shape[0])[..., None], offsets))
        by_offsets = xp.stack([parts(offsets + e)[2] - parts(offsets - e)[2] for e in steps]) / 2
        centered, products, value = parts(offsets)
        rows = xp.permute_dims(centered, (2, 0, 1))
        form = xp.permute_dims(rows.mT @ (rows * products.T[..., None]), (1, 2, 0))
        pulled, (left, right) = contract(form, mean[:, None, :]), np.triu_indices(count - 1)
        left, right = left + 1, right + 1
        second = gather(xp.reshape(form, (count**2, -1)), indices(left * count + right, a), axis=0)
        second = second * beside(np.where(left == right, 1.0, 2.0)[:, None], a)
    else:
        products = a * b
        products[0, :] = 0.0
        value, pulled, second = contract(products, covariance), products * mean, products[1:, :]
        left = right = own
    constant = contract(pulled, mean) - value
    by_weight = xp.concat([constant[None, :], -2 * pulled[1:, :], second]) / total
    return PenaltySlopes(np.r_[0, 0 * own, left], np.r_[0, own, right], by_weight, by_offsets)


def _shift(terms: Terms, offsets: Array) -> Array:
    """Return (P, P, q): the slope of each quadratic term at the query, by each linear term."""
    xp, count = namespace(offsets), len(terms)
    quadratic = np.diag(np.arange(count) > len(terms.linear)) * 1.0
    slopes = terms.pull_back(beside(quadratic[..., None], offsets), offsets)  # (d, P, q)
    shift = xp.zeros((count, *slopes.shape[1:]), dtype=offsets.dtype, device=offsets.device)
    shift[1 : 1 + len(terms.linear), ...] = gather(slopes, indices(terms.linear, slopes), axis=0)
    return xp.permute_dims(shift, (1, 0, 2))


def _variances(centered: Array, scatter: Scatter) -> Array:
    """Return the variances (P, q) of the terms but the constant, given as rows (P, P, q)."""
    xp = namespace(centered)
    rows, covariance = (xp.permute_dims(a, (2, 0, 1)) for a in (centered, scatter.covariance))
    variances = xp.sum((rows @ covariance) * rows, axis=2).T * 1
    variances[0, :] = 0.0
    return variances
