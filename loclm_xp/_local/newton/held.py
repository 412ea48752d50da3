"""Newton's method on rows that are in memory, for the plain way."""

from typing import NamedTuple

import numpy as np

from ..._backend import Array, beside, contract, dot, gather, namespace
from ..._geometry.cells import Cells
from ..._geometry.space import of_problems
from ..ldl import LDL, solve
from ..links import Link
from ..request import Fits, Request
from ..stack import Loss
from . import minimise
from .loop import Local


class HeldRows(NamedTuple):
    """`PairSums` for queries that each have their own rows."""

    link: Link
    design: Array  # (P, q, N)
    y: Array  # (1, q, N)
    weights: Array  # (q, N)
    kernel: Array  # (q, N)
    leaders: None = None

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.y.dtype == namespace(self.y).float32 else 1e-9

    def minimise(
        self, loss: Loss, request: Request, cells: Cells, ldl: LDL, targets: Array,
        penalty_rows: Array | None, fits: Fits,
    ) -> Fits:  # fmt: skip
        """Work in the orthogonal terms that least squares found, so that no digits are lost."""
        xp, live = namespace(targets), ldl.inverse > 0
        identity = beside(np.eye(live.shape[0])[..., None], targets) + 0 * targets[:1, :1, :]
        basis = xp.where(live[:, None, :], solve(ldl, identity).gaps, 0.0)  # (new, old, q)

        def turned(terms: Array) -> Array:
            matrices = xp.permute_dims(basis, (2, 0, 1))
            return xp.permute_dims(matrices @ xp.permute_dims(terms, (1, 0, 2)), (1, 0, 2))

        rows = self._replace(design=turned(self.design))
        targets = xp.permute_dims(turned(xp.permute_dims(targets, (0, 2, 1))), (0, 2, 1))
        unit = xp.broadcast_to(of_problems(loss.unit, cells.problems), fits.accepted.shape)
        more = None if penalty_rows is None else turned(penalty_rows)
        local = Local(
            fits.accepted & live[0, :],
            _outer(rows.design * self.weights, rows.design),
            dot(rows.design * self.weights, self.y),
            None if more is None else _outer(more, more) / unit,
            live,
            targets[:, 0, :],
            unit,
            gather(request.aims, cells.queries[:, 0]),
        )
        found = minimise(loss, request, local, targets, rows)
        found = found._replace(
            coefficients=contract(basis, found.coefficients[:, None, :]),
            duals=contract(basis[:, :, None, :], found.duals[:, None, ...]),
        )
        return found.in_place_of(fits, fits.accepted)

    def plain(self, ids: Array, planes: Array, damping: Array) -> tuple[Array, Array]:
        terms, weights, residuals, slopes = self._at(ids, planes, damping[:, None])
        return dot(terms, weights * residuals), _outer(terms[:-1, ...] * (weights * slopes), terms)

    def squared(self, planes: Array, duals: Array) -> Array:
        xp = namespace(planes)
        _, _, residuals, slopes = self._at(
            xp.arange(planes.shape[1], device=planes.device), planes, 0.0
        )
        shares = contract(duals[..., None], self.design[:, None, ...]) ** 2 * self.weights
        return xp.stack(
            [dot(shares, self.weights * residuals**2), dot(shares, self.kernel * slopes)]
        )

    def _at(self, ids: Array, planes: Array, damping: Array) -> tuple[Array, Array, Array, Array]:
        terms = namespace(ids).concat([gather(a, ids, axis=1) for a in (self.design, self.y)])
        eta = contract(planes[..., None], terms[: planes.shape[0], ...])
        mean, slopes = self.link.at(eta, damping)
        residuals = -mean if self.link is Link.SIGN else terms[-1, ...] - mean
        return terms, gather(self.weights, ids, axis=0), residuals, slopes


def _outer(left: Array, right: Array) -> Array:
    """Return the sums (A, B, q) of the products of (A, q, N) and (B, q, N)."""
    xp = namespace(left)
    product = xp.permute_dims(left, (1, 0, 2)) @ xp.permute_dims(right, (1, 2, 0))
    return xp.permute_dims(product, (1, 2, 0))
