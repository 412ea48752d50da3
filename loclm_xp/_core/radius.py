"""The rules that give each query its radius."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from .._backend import Array, device_of, namespace
from .kernels import Kernel


@dataclass(frozen=True)
class Rule:
    """radius = fixed + sum of share * (the distance at a rank), with ranks counted from 0."""

    shares: tuple[tuple[int, float], ...] = ()
    fixed: float = 0.0

    @classmethod
    def from_span(cls, span: float, rows: int, coefficients: int) -> Self:
        if math.isinf(span):
            return cls(fixed=math.inf)
        if span <= 1:
            span = max(span, (coefficients + 1) / rows)
        if span >= 1:
            return cls(((rows - 1, span),))
        whole, part = divmod((rows - 1) * span, 1)
        shares = ((int(whole), 1 - part), (int(whole) + 1, part))
        return cls(shares if part else shares[:1])

    @classmethod
    def from_neighbors(cls, count: int) -> Self:
        return cls(((count - 1, 1.0),))


def ranks_needed(rules: Sequence[Rule], kernel: Kernel) -> list[int]:
    ranks = {rank for rule in rules for rank, _ in rule.shares}
    return sorted(ranks if kernel.compact else ranks | {0})


def radii(
    rules: Sequence[Rule],
    kernel: Kernel,
    distances_at: Callable[[list[int]], Array],
    like: Array,
) -> tuple[Array, Array]:
    """Return each rule's radius (S, ...) and, for the Gaussian, the nearest distance (...).

    `distances_at(ranks)` gives (ranks, ...) distances; `like` has the shape of one of them.
    """
    xp, ranks = namespace(like), ranks_needed(rules, kernel)
    found = distances_at(ranks) if ranks else None
    zero = xp.zeros(like.shape, dtype=like.dtype, device=device_of(like))

    def at(rank: int) -> Array:
        assert found is not None
        return found[ranks.index(rank), ...]

    each = [
        sum((share * at(rank) for rank, share in rule.shares), start=zero + rule.fixed)
        for rule in rules
    ]
    return xp.stack(each), zero if kernel.compact else at(0)
