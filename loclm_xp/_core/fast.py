"""The fast way: an engine's weighted sums about an origin that many queries share."""

import math
from typing import Any, NamedTuple, Self

from .._backend import Array, contract, gather, namespace
from .._engines.base import Engine, Features, Weighting
from .cells import Cells
from .model import Estimates, Model, Planes, Request, Solved
from .normal import Run, solve_run
from .radius import radii
from .rows import Candidates, push_away


class Frame(NamedTuple):
    """Candidate rows as an engine takes them: about an origin, in the working precision."""

    origin: Array  # (d, C, 1)
    places: Array  # (distance columns, C, N)
    terms: Array  # (P + t, C, N)
    prior: Array  # (C, N)

    @classmethod
    def about(cls, points: Array, model: Model, rows: Candidates, dtype: Any) -> Self:
        """Take the origin from points (d, C, any): a median, which no outlier can drag off."""
        xp, step = model.xp, max(1, points.shape[-1] // 15)
        sample = xp.sort(points[..., step // 2 :: step], axis=-1)
        middle = sample.shape[-1] // 2
        origin = sample[..., middle : middle + 1] * model.numeric
        offsets = rows.x - origin
        arrays = (model.locate(offsets), model.terms.at(offsets, rows.y), rows.prior)
        places, terms, prior = (xp.astype(array, dtype, copy=False) for array in arrays)
        return cls(origin, push_away(places, rows.padding), terms, prior)

    def for_cells(self, count: int) -> "Frame":
        """Spread over `count` cells whatever they share."""
        xp = namespace(self.origin)
        return Frame(
            *(
                xp.broadcast_to(a, (*a.shape[:-2], count, a.shape[-1]))
                if a.shape[-2] < count
                else a
                for a in self
            )
        )


def fast_fits(
    model: Model, request: Request, cells: Cells, engine: Engine, dtype: Any, shared: Frame | None
) -> list[Solved]:
    """Return a block's fits under each rule. Without a `shared` frame, each cell has its own."""
    xp, kernel, products = model.xp, model.kernel, model.products
    queries = gather(request.queries, cells.queries)  # (d, C, Q)
    frame = shared or Frame.about(queries, model, cells.layout.candidates(cells.leaves), dtype)
    frame = frame.for_cells(queries.shape[1])
    offsets = queries - frame.origin
    places = xp.astype(model.locate(offsets), dtype, copy=False)
    radius, nearest = radii(
        request.rules,
        kernel,
        lambda ranks: engine.kth_distances(places, frame.places, ranks),
        places[0, ...],
    )
    # At an infinite radius all the queries of a cell have the same sums.
    distinct = 1 if all(math.isinf(rule.fixed) for rule in request.rules) else None

    def sums_of(count: int, power: int) -> list[Array]:
        features = Features(frame.terms, frame.prior, products.left[:count], products.right[:count])
        weighting = Weighting(kernel, radius[..., :distinct], nearest[..., :distinct], power)
        sums = engine.weighted_sums(places[..., :distinct], frame.places, weighting, features)
        return [xp.broadcast_to(part, (count, *radius.shape)) for part in sums]

    sums = sums_of(products.left.size, 1) + (sums_of(products.gram, 2) if request.variance else [])
    single = dtype == xp.float32
    blur = _blur(places, radius, nearest, engine.exact_ties and not single and not request.planes)
    left_out = None if request.left_out is None else gather(request.left_out, cells.queries)

    def flat(array: Array | None) -> Array:
        return None if array is None else xp.reshape(array, (*array.shape[:-2], -1))

    solved = []
    for rule in range(len(request.rules)):
        own = (blur[rule, ...], left_out, *(part[:, rule, ...] for part in sums))
        run = Run(*map(flat, (queries, offsets, *own)))
        accepted, values, leverage, variance, *planes = solve_run(model, request, run, single)
        whole = Planes(queries, frame.origin, radius[rule, ...], *planes) if planes else None
        solved.append(Solved(accepted, Estimates(values, leverage, variance), whole))
    return solved


def _blur(places: Array, radius: Array, nearest: Array, exact: bool) -> Array:
    """Return about how many ulps (S, C, Q) a kernel weight is off by."""
    xp, info = namespace(places), namespace(places).finfo(places.dtype)
    blur = (contract(places, places) + nearest**2) / radius**2
    blur = xp.sqrt(blur) + (nearest / radius) ** 2 if exact else blur
    # Cubes of distances must neither overflow nor vanish.
    in_range = (radius > info.smallest_normal**0.25) & (
        (radius < info.max**0.25) | xp.isinf(radius)
    )
    return xp.where(in_range, blur, xp.where((radius == 0) & exact, xp.zeros_like(blur), xp.inf))
