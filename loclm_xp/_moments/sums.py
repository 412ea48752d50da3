"""A block of fits from an engine's weighted sums, about an origin that many queries share."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._backend import Array, clamp, contract, gather, indices, namespace
from .._geometry.bandwidth import radii
from .._geometry.cells import Cells
from .._geometry.space import of_problems, push_away
from .._local.request import Fits, Request
from .._local.stack import Candidates, Stack
from .engines.base import Engine, Features, Weighting
from .normal_equations import QuerySums, solve_sums


class CenteredRows(NamedTuple):
    """Candidate rows as an engine takes them: about an origin, in the working precision."""

    origin: Array  # (d, C, 1)
    coords: Array  # (distance columns, C, N)
    terms: Array  # (P + t, C, N)
    prior: Array  # (C, N)

    @classmethod
    def about(
        cls, points: Array, stack: Stack, rows: Candidates, problems: np.ndarray, dtype: Any
    ) -> Self:
        """Take the origin from points (d, C, any): a median, which no outlier can drag off."""
        space, xp, step = stack.space, stack.space.xp, max(1, points.shape[-1] // 15)
        sample = xp.sort(points[..., step // 2 :: step], axis=-1, stable=False)
        middle = sample.shape[-1] // 2
        origin = sample[..., middle : middle + 1] * space.numeric
        offsets = rows.x - origin
        arrays = (space.coords(offsets, problems), stack.terms.at(offsets, rows.y), rows.prior)
        coords, terms, prior = (xp.astype(array, dtype, copy=False) for array in arrays)
        return cls(origin, push_away(coords, rows.padding), terms, prior)

    def for_cells(self, count: int) -> Self:
        """Spread over `count` cells whatever they share."""
        spread = namespace(self.origin).broadcast_to
        return type(self)(
            *(
                a if a.shape[-2] == count else spread(a, (*a.shape[:-2], count, a.shape[-1]))
                for a in self
            )
        )


def moment_fits(
    stack: Stack,
    request: Request,
    cells: Cells,
    engine: Engine,
    dtype: Any,
    shared: CenteredRows | None,
) -> list[Fits]:
    """Return a block's fits under each bandwidth. Without `shared` rows, each cell has its own."""
    space, xp, products, problems = stack.space, stack.space.xp, stack.products, cells.problems
    queries = gather(request.queries, cells.queries)  # (d, C, Q)
    rows = shared or CenteredRows.about(queries, stack, stack.candidates(cells), problems, dtype)
    rows = rows.for_cells(queries.shape[1])
    offsets = queries - rows.origin
    coords = xp.astype(space.coords(offsets, problems), dtype, copy=False)
    radius, nearest = radii(
        [bandwidth.of(problems) for bandwidth in request.bandwidths],
        space.kernel,
        lambda ranks: engine.kth_distances(coords, rows.coords, ranks),
        coords[0, ...],
    )
    # At an infinite radius all the queries of a cell have the same sums.
    distinct = 1 if all(bandwidth.is_infinite for bandwidth in request.bandwidths) else None

    def sums_of(count: int, power: int) -> list[Array]:
        left, right, squares = (
            products.left[:count],
            products.right[:count],
            products.slots.diagonal(),
        )
        features = Features(rows.terms, rows.prior, left, right, squares)
        weighting = Weighting(space.kernel, radius[..., :distinct], nearest[..., :distinct], power)
        sums, abs_sums = engine.weighted_sums(
            coords[..., :distinct], rows.coords, weighting, features
        )
        abs_sums = gather(sums, indices(squares, sums), axis=0) if abs_sums is None else abs_sums
        return [
            xp.broadcast_to(a, (a.shape[0], *radius.shape)) if distinct else a
            for a in (sums, abs_sums)
        ]

    sums = sums_of(products.left.size, 1) + (sums_of(products.gram, 2) if request.variance else [])
    single = dtype == xp.float32
    exact_ties = engine.exact_ties and not single and not request.coefficients
    weight_error = _weight_error_ulps(
        coords, radius, None if space.kernel.compact else nearest, exact_ties
    )
    largest, squares = (
        of_problems(stack.size_of_y, problems)[which, :, None] for which in range(2)
    )
    # The weighted mean of y^2 is at most its largest value, and at most its sum over all rows.
    rms_of_y = xp.sqrt(clamp(xp.minimum(squares / sums[0][0, ...], largest), 1.0))
    left_out = None if request.left_out is None else gather(request.left_out, cells.queries)
    kept = None
    if stack.kept is not None:
        kept = of_problems(stack.kept, problems)[..., None]
        kept = xp.broadcast_to(kept, (kept.shape[0], *cells.queries.shape))

    def flat(array: Array | None) -> Array:
        return None if array is None else xp.reshape(array, (*array.shape[:-2], -1))

    fits, levers = [], request.from_intercept(queries, problems)
    for which in range(len(request.bandwidths)):
        own = (part[..., which, :, :] for part in (weight_error, rms_of_y, *sums))
        known = QuerySums(*map(flat, (levers, offsets, left_out, kept, *own)))
        solved = solve_sums(stack, request, known, single)
        fits.append(Fits(*solved, rows.origin, radius[which, ...]))
    return fits


def _weight_error_ulps(
    coords: Array, radius: Array, nearest: Array | None, exact_ties: bool
) -> Array:
    """Return about how many ulps (S, C, Q) a kernel weight is off by.

    `nearest` is the distance that a Gaussian is relative to.
    """
    xp, info = namespace(coords), namespace(coords).finfo(coords.dtype)
    # Cubes of distances must neither overflow nor vanish. Dividing by false makes them fail.
    in_range = (radius > info.smallest_normal**0.25) & (
        (radius < info.max**0.25) | xp.isinf(radius)
    )
    inv_radius_sq = 1 / (radius**2 * xp.astype(in_range, radius.dtype))
    ulps = contract(coords, coords) * inv_radius_sq
    ulps = xp.sqrt(ulps) if exact_ties else ulps
    ulps = ulps if nearest is None else ulps + nearest**2 * inv_radius_sq
    return xp.where(radius == 0, 0.0, ulps) if exact_ties else ulps
