"""Newton's method for many queries at once, each of which stops when it has settled."""

from typing import Any, NamedTuple, Protocol, Self, TypeVar

from ..._backend import Array, clamp, contract, gather, is_array, namespace, put
from ..ldl import LDL, eliminate, solve

Record = TypeVar("Record", bound=tuple[Any, ...])


class Local(NamedTuple):
    """What least squares knows of a run of queries. The first term is the constant."""

    wanted: Array  # (q,)
    gram: Array  # (P, P, q): X'WX
    moments: Array  # (P, q): X'Wy
    penalty: Array | None  # (P, P, q), of a ridge
    live: Array  # (P, q): false for a term that is left out
    target: Array  # (P, q): the query's terms
    unit: Array  # (q,): the trials or exposure that a weight of 1 stands for
    aim: Array  # (q,): the overall mean of y, or the level of the quantile

    @property
    def total(self) -> Array:
        return self.gram[0, 0, :]

    def factor(self, system: Array) -> LDL:
        xp = namespace(system)
        return eliminate(system, xp.where(self.live, xp.zeros_like(self.moments), xp.inf))

    def rms(self, b: Array) -> Array:
        """Return the root mean square of polynomials (P, q) over their neighbourhoods."""
        xp = namespace(b)
        return xp.sqrt(xp.abs(contract(contract(self.gram, b[:, None, :]), b)) / self.total)

    def least_squares(self, moments: Array) -> Array:
        xp, gram = namespace(moments), self.gram
        gram = gram if self.penalty is None else gram + self.penalty
        ldl = self.factor(xp.concat([gram, moments[:, None, :]], axis=1))
        return solve(ldl, self.target[:, None, :]).coefficients[:, 0, :]


class PairSums(Protocol):
    """Sums over the neighbours of some queries (k,), at their planes.

    A row has the weight w = K v and the terms z, and z+ is those and then y. The link turns
    plane . z+ into a mean with the slope c. The residual r is y, or 0 for SIGN, minus that mean.
    """

    @property
    def tolerance(self) -> float:
        """The error in a result that is acceptable at their precision."""

    @property
    def leaders(self) -> Array | None:
        """(q,): a query that has the same sums as each, if many do."""

    def plain(self, ids: Array, planes: Array, damping: Array) -> tuple[Array, Array]:
        """Return those of w r z+ (P + 1, k), and of w c z z+' (P, P + 1, k) or without y."""

    def squared(self, planes: Array, duals: Array) -> Array:
        """Return (2, K, q) those of (w r a . z)^2 and of K w c (a . z)^2, for duals a (P, K, q)."""


class Direction(NamedTuple):
    """Newton's step, and any other solutions of the same system."""

    steps: Array  # (P, any, k)
    size: Array  # (k,): its root mean square over the rows that have curvature
    at_query: Array  # (k,)


class Objective(Protocol):
    """A convex loss. It is a tuple of values for each query, which change as the search goes on."""

    @property
    def turns(self) -> int: ...

    def planes(self, b: Array) -> tuple[Array, Array]:
        """Return those to sum at, and the damping of the link's slope."""

    def slopes(self, b: Array, score: Array, system: Array) -> tuple[Array, Array, list[Array]]:
        """Turn the plain sums into minus the gradient, the Hessian and any more right sides."""

    def advance(
        self, b: Array, direction: Direction, local: Local, sound: Array
    ) -> tuple[Self, Array, Array, Array]:
        """Return what it is next, a step, whether that step is downhill, and whether it is last.

        A query that is not `sound` goes back along its last step, so its loss must stay as it is.
        """


class Step(NamedTuple):
    b: Array  # (P, q): where it ends
    step: Array  # (P, q), or 0 if there is no going back
    promised: Array  # (q,): the fall in the loss that its slope at the start promised


class Descent(NamedTuple):
    b: Array  # (P, q)
    curvature: Array  # (P, P, q)
    settled: Array  # (q,)
    moving: Array  # (q,): its turns ran out while its steps were far longer than rounding


def descend(objective: Any, start: Step, local: Local, pairs: PairSums) -> Descent:
    """Minimise an `Objective` for the queries that are wanted."""
    b, step, promised = start
    xp, eps = namespace(b), float(namespace(b).finfo(b.dtype).eps)
    found = Descent(b * 1, local.gram * 1, *(xp.zeros_like(local.wanted) for _ in range(2)))
    ids = kept = xp.nonzero(local.wanted)[0]
    for turn in range(objective.turns + 1):
        if kept.shape[0] < b.shape[1]:
            objective, local = _only(objective, kept), _only(local, kept)
            b, step, promised = (gather(each, kept) for each in (b, step, promised))
        if not ids.shape[0]:
            return found
        if turn == objective.turns:
            break
        sums = pairs.plain(ids, *objective.planes(b))
        score, curvature, others = objective.slopes(b, *sums)
        # A trace of the least-squares curvature keeps the system solvable far from the minimum.
        floor = local.gram * (4000 * eps * curvature[0, 0, :] / local.total)
        if local.penalty is not None:
            score = score - contract(local.penalty, b[:, None, :])
            curvature = curvature + local.penalty
        sides = [side[:, None, :] for side in (score, *others)]
        ldl = local.factor(xp.concat([curvature + floor, *sides], axis=1))
        solution = solve(ldl, local.target[:, None, :])
        steps = solution.coefficients
        size = xp.sqrt(xp.abs(contract(score, steps[:, 0, :])) / curvature[0, 0, :])

        # The slope along the last step judges it: the loss itself would lose too many digits.
        # A little overshoot saves turns, but only with none is the loss sure to fall.
        slope, careful = contract(score, step), turn > objective.turns // 8
        sound = (slope >= -promised * (0.0 if careful else 0.5)) & xp.isfinite(size)
        direction = Direction(steps, size, xp.abs(solution.values[0, 0, :]))
        objective, ahead, downhill, done = objective.advance(b, direction, local, sound)
        if careful:
            growth = local.rms(ahead) / (2 * local.rms(step))
            ahead = ahead / xp.where(downhill & ~done & (promised > 0), clamp(growth, 1.0), 1.0)
        share = promised / (promised - slope)
        share = xp.where(share > 0.1, clamp(share, high=0.9 if careful else 0.5), 0.1)
        b = b + xp.where(sound, ahead, step * (share - 1))
        step = xp.where(sound, xp.where(downhill, ahead, 0.0), step * share)
        promised = xp.where(sound, contract(score, step), promised * share)

        done = done & xp.all((ldl.inverse > 0) == local.live, axis=0)
        kept = xp.nonzero(~done)[0]
        if kept.shape[0] < ids.shape[0] or turn + 1 == objective.turns:
            for whole, part in zip(found[:3], (b, curvature, done), strict=True):
                put(whole, ids, part)
            ids = gather(ids, kept)
    put(found.moving, ids, local.rms(step) > 1e-3)
    return found


def _only(record: Record, kept: Array) -> Record:
    return type(record)(*(gather(part, kept) if is_array(part) else part for part in record))
