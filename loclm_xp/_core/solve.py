"""Batched weighted least squares that leaves out dependent columns, in column order.

A library solve would fail a whole batch on one singular matrix, and those are everyday here.
Both ways in, from the normal equations and from the rows, end in one triangular form.
"""

from typing import NamedTuple

from .._backend import Array, contract, device_of, namespace


class Triangle(NamedTuple):
    """X'WX = U'DU, with U unit upper triangular."""

    upper: Array  # (P, P + t, q): U above the diagonal, then U times the coefficients
    inverse: Array  # (P, q): 1 / D, and 0 for a column that was left out


class Solution(NamedTuple):
    """Least-squares estimates of K linear functions c of the coefficients, called targets."""

    values: Array  # (K, t, q)
    leverage: Array  # (K, q): c' (X'WX)^-1 c
    coefficients: Array  # (P, t, q)
    duals: Array  # (P, K, q): (X'WX)^-1 c
    gaps: Array  # (P, K, q): c minus its regression on the columns before


class Orthogonal(NamedTuple):
    """A factorisation of the weighted rows themselves."""

    triangle: Triangle
    norms: Array  # (P, q), of the columns
    basis: Array  # (q, N, r), orthonormal
    remainders: Array  # (r, P, q): each column minus its regression on those before, in the basis

    def smoother(self, solution: Solution) -> Array:
        """Return (q, N, K): each row's share in each target, over the root of its weight."""
        xp, inverse = namespace(self.basis), self.triangle.inverse
        # A tiny remainder is multiplied by a huge step, so what is left in it of the earlier
        # columns must be taken out a second time.
        remainders = xp.asarray(self.remainders, copy=True)
        for j in range(inverse.shape[0] - 1):
            column, later = remainders[:, j : j + 1, :], remainders[:, j + 1 :, :]
            remainders[:, j + 1 :, :] = later - column * (contract(later, column) * inverse[j, :])
        steps, remainders = (
            solution.gaps * inverse[:, None, :],
            xp.permute_dims(remainders, (2, 0, 1)),
        )
        return self.basis @ (remainders @ xp.permute_dims(steps, (2, 0, 1)))


def eliminate(system: Array, floor: Array) -> Triangle:
    """Factor [X'WX, X'Wy] (P, P + t, q) in place, leaving out pivots up to `floor` (P, q)."""
    xp = namespace(system)
    pivots, inverse = xp.empty_like(floor), xp.empty_like(floor)
    for j in range(system.shape[0]):
        row = system[j, j:, :]
        if j:
            scaled = system[:j, j, :] * pivots[:j, :]
            row = row - contract(system[:j, j:, :], scaled[:, None, :])
        pivots[j, :] = row[0, :]
        inverse[j, :] = xp.where(row[0, :] > floor[j, :], 1 / row[0, :], 0.0)
        system[j, j:, :] = row * inverse[j, :]
    return Triangle(system, inverse)


def orthogonalise(columns: Array, responses: Array, tolerance: float) -> Orthogonal:
    """Factor weighted rows, columns (P, q, N) and responses (t, q, N), without squaring them.

    A column is left out if the earlier ones explain it to `tolerance` of its norm.
    """
    xp, count = namespace(columns), columns.shape[0]
    basis, r = xp.linalg.qr(xp.permute_dims(columns, (1, 2, 0)))
    rotated = xp.matrix_transpose(basis) @ xp.permute_dims(responses, (1, 2, 0))
    # R has the geometry of the columns in at most P rows, so Gram-Schmidt on it is cheap.
    small = xp.permute_dims(xp.concat([r, rotated], axis=-1), (1, 2, 0))
    squares = contract(small[:, :count, :], small[:, :count, :])
    upper = xp.zeros((count, *small.shape[1:]), dtype=small.dtype, device=device_of(small))
    inverse = xp.empty_like(squares)
    for j in range(count):
        top = min(j + 1, small.shape[0])
        column = small[:top, j : j + 1, :]
        dots = contract(small[:top, j:, :], column)
        inverse[j, :] = xp.where(dots[0, :] > tolerance**2 * squares[j, :], 1 / dots[0, :], 0.0)
        upper[j, j:, :] = dots * inverse[j, :]
        if j + 1 < small.shape[1]:
            small[:top, j + 1 :, :] -= column * upper[j, j + 1 :, :]
    return Orthogonal(Triangle(upper, inverse), xp.sqrt(squares), basis, small[:, :count, :])


def solve(triangle: Triangle, targets: Array) -> Solution:
    """Estimate the targets (P, K, q) by forward and back substitution."""
    xp, (upper, inverse), (count, wanted, _) = namespace(targets), triangle, targets.shape
    gaps = xp.asarray(targets, copy=True)
    for j in range(1, count):
        gaps[j, ...] -= contract(upper[:j, j : j + 1, :], gaps[:j, ...])
    rotated, scaled = upper[:, count:, :], gaps * inverse[:, None, :]
    both = xp.concat([scaled, rotated], axis=1)
    for j in range(count - 2, -1, -1):
        both[j, ...] -= contract(upper[j, j + 1 : count, None, :], both[j + 1 :, ...])
    values = contract(gaps[:, :, None, :], rotated[:, None, :, :])
    return Solution(values, contract(gaps, scaled), both[:, wanted:, :], both[:, :wanted, :], gaps)


def target_size(targets: Array, norms: Array) -> Array:
    """Return the largest entry (K, q) of each target, in units of the column norms (P, q)."""
    xp = namespace(targets)
    return xp.max(xp.abs(targets) * xp.where(norms > 0, 1 / norms, 0.0)[:, None, :], axis=0)


def broken_dependencies(
    triangle: Triangle, solution: Solution, norms: Array, tolerance: Array
) -> Array:
    """Return (P, K, q) where a target does not share the dependency of a left-out column.

    Such a target is not estimable. `tolerance` (K, q) is in units of the column norms.
    """
    xp = namespace(norms)
    left_out = (triangle.inverse == 0)[:, None, :]
    return left_out & (xp.abs(solution.gaps) > tolerance * norms[:, None, :])
