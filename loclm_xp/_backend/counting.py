"""Order statistics by counting, for GPUs, where a count costs a thirtieth of a sort.

A rank is bracketed on ever larger samples, and the few values left in the bracket are sorted.
That settles nearly every list at once. The others are narrowed by pivots drawn from their bracket,
which ends whatever the ties or the distribution.
"""

from typing import NamedTuple, Protocol, Self

import numpy as np

from .arrays import Array, beside, device_of, indices, namespace

CAPACITY = 256  # values that a bracket may hold when it is sorted
_FIRST_SAMPLE = 128


class Survey(NamedTuple):
    """What lies in each list up to `low`, and strictly between `low` and `high`."""

    upto_low: Array  # (C, Q)
    below_high: Array  # (C, Q)
    inside: Array | None  # (C, Q, CAPACITY): all of them or a fair sample, padded with infinity


class Lists(Protocol):
    """C x Q lists of `size` values, which need not be in memory."""

    @property
    def size(self) -> int: ...

    def sample(self, stride: int) -> Array:
        """Return every `stride`-th value."""

    def survey(self, low: Array, high: Array, stride: int = 1, collect: bool = False) -> Survey:
        """Count among every `stride`-th value."""

    def subset(self, picks: Array) -> Self:
        """Return some lists (C, U) of each cell."""


def select(lists: Lists, ranks: np.ndarray) -> Array:
    """Return (R, C, Q) the values at ascending ranks (R, C or 1), counted from 0."""
    stride = -(-lists.size // _FIRST_SAMPLE)
    sample = lists.sample(stride)
    xp, found = namespace(sample), []
    sample = xp.sort(sample, axis=-1, stable=False)
    for index, own in enumerate(ranks):
        if stride == 1:
            found.append(_at(sample, own))
            continue
        if not index or (own > ranks[index - 1] + 1).any():  # else the last bracket will do
            surveys = _close_in(lists, sample, own)
        rank = indices(own[:, None], sample)
        bracket = (xp.full_like(sample[..., 0], -xp.inf), xp.full_like(sample[..., 0], xp.inf))
        for low, high, survey in surveys:
            bracket = _tightened(*bracket, low, high, survey, rank)
        found.append(_settle(lists, rank, *bracket, surveys[-1][2]))
    return xp.stack(found)


def _at(values: Array, positions: np.ndarray) -> Array:
    """Return (C, Q) from values (C, Q, any), at one position (C or 1,) for each cell."""
    if (positions == positions[0]).all():
        return values[..., int(positions[0])]
    xp, slots = namespace(values), indices(positions[:, None, None], values)
    return xp.take_along_axis(values, xp.broadcast_to(slots, (*values.shape[:2], 1)), axis=2)[
        ..., 0
    ]


def _close_in(lists: Lists, sample: Array, ranks: np.ndarray) -> list[tuple[Array, Array, Survey]]:
    """Return the surveys of whole lists that interpolation leads to; the last one collects."""
    xp, size, last = namespace(sample), lists.size, sample.shape[-1] - 1
    shares = (ranks + 1) / size
    spread = float(1.5 * (shares * (1 - shares)).max() ** 0.5)
    middle, reach = (shares * last).astype(int), 2 + int(1.5 * spread * last**0.5)
    low, high = (_at(sample, (middle + step).clip(0, last)) for step in (-reach, reach))
    share = beside(shares[:, None], sample)
    for stride in (32, 4, 1):
        seen = -(-size // stride)
        if stride > 1 and seen < 4 * _FIRST_SAMPLE:
            continue
        counted = (low, high, lists.survey(low, high, stride))
        upto, below = (xp.astype(count, low.dtype) for count in counted[2][:2])
        slope = (high - low) / xp.where(below > upto, below - upto, 1.0)
        guess = low + slope * (share * seen - upto)
        margin = spread * seen**0.5 + 2 if stride > 1 else min(20 + size**0.5 / 13, CAPACITY / 2.6)
        low, high = guess - slope * margin, guess + slope * margin
    return [counted, (low, high, _collected(lists, low, high))]


def _collected(lists: Lists, low: Array, high: Array) -> Survey:
    survey = lists.survey(low, high, collect=True)
    return survey._replace(inside=namespace(low).sort(survey.inside, axis=-1, stable=False))


def _tightened(
    floor: Array, ceiling: Array, low: Array, high: Array, survey: Survey, rank: Array
) -> tuple[Array, Array]:
    """Return the open interval that holds a rank, given the one before and a survey."""
    xp = namespace(floor)
    above_low, below_high = survey.upto_low <= rank, survey.below_high > rank
    # Each count speaks for itself, which is what ends a tie: both can cut at once.
    for moves, bound in ((above_low, low), (~below_high, _step(high, -1))):
        floor = xp.where(moves & (bound > floor), bound, floor)
    for moves, bound in ((below_high, high), (~above_low, _step(low, 1))):
        ceiling = xp.where(moves & (bound < ceiling), bound, ceiling)
    return floor, ceiling


def _settle(lists: Lists, rank: Array, floor: Array, ceiling: Array, survey: Survey) -> Array:
    """Read off what a collecting survey has settled, and go round again with the other lists."""
    xp = namespace(floor)
    count, place = survey.below_high - survey.upto_low, rank - survey.upto_low
    hit = (place >= 0) & (place < count)

    def inside(position: Array) -> Array:
        position = xp.where(position < CAPACITY, xp.where(position > 0, position, 0), CAPACITY - 1)
        position = xp.astype(position, xp.int64)[..., None]
        return xp.take_along_axis(survey.inside, position, axis=-1)[..., 0]

    tied = _step(floor, 1) >= _step(ceiling, -1)
    found, pending = (
        xp.where(tied, _step(floor, 1), inside(place)),
        ~(tied | (hit & (count <= CAPACITY))),
    )
    most = int(xp.max(xp.count_nonzero(pending, axis=1)))
    if not most:
        return found
    # A bracket that overflowed gives pivots about the rank; one that missed is surveyed whole.
    expected = xp.astype(place, xp.int64) * CAPACITY // xp.astype(xp.where(hit, count, 1), xp.int64)
    low = xp.where(hit, inside(expected - CAPACITY // 12), floor)
    high = xp.where(hit, inside(expected + CAPACITY // 12), ceiling)
    floor, ceiling = (
        xp.where(pending, floor, _step(found, -1)),
        xp.where(pending, ceiling, _step(found, 1)),
    )
    order = xp.argsort(xp.astype(~pending, xp.int8), axis=1, stable=True)
    picks = order[:, :most]
    floor, ceiling, low, high = (
        xp.take_along_axis(a, picks, axis=1) for a in (floor, ceiling, low, high)
    )
    fewer = lists.subset(picks)
    survey = _collected(fewer, low, high)
    rest = _settle(fewer, rank, *_tightened(floor, ceiling, low, high, survey, rank), survey)
    slots = xp.where(pending, xp.argsort(order, axis=1), 0)
    return xp.where(pending, xp.take_along_axis(rest, slots, axis=1), found)


def _step(values: Array, direction: int) -> Array:
    xp = namespace(values)
    return xp.nextafter(values, xp.full_like(values, direction * xp.inf))


class HeldLists(NamedTuple):
    """Lists that are in memory."""

    values: Array  # (1, Q, size)

    @property
    def size(self) -> int:
        return int(self.values.shape[-1])

    def sample(self, stride: int) -> Array:
        return self.values[..., ::stride]

    def survey(self, low: Array, high: Array, stride: int = 1, collect: bool = False) -> Survey:
        xp, values = namespace(low), self.sample(stride)
        upto, below = values <= low[..., None], values < high[..., None]
        counts = xp.count_nonzero(upto, axis=-1), xp.count_nonzero(below, axis=-1)
        if not collect:
            return Survey(*counts, None)
        sizes = xp.where(counts[1] > counts[0], counts[1] - counts[0], 0)[..., None]
        flat = xp.concat([values[below & ~upto], xp.full_like(low[0, :1], xp.inf)])
        slots = xp.arange(CAPACITY, device=device_of(low))
        spaced = xp.where(sizes > CAPACITY, slots * sizes // CAPACITY, slots)
        source = xp.where(
            slots < sizes, xp.cumulative_sum(sizes, axis=1) - sizes + spaced, flat.shape[0] - 1
        )
        return Survey(*counts, xp.reshape(xp.take(flat, xp.reshape(source, (-1,))), source.shape))

    def subset(self, picks: Array) -> "HeldLists":
        return HeldLists(namespace(picks).take(self.values, picks[0, :], axis=1))
