"""The rows of a stack in the units that the core works in. Each problem has its own."""

from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from .._backend import (
    Array,
    backend_of,
    beside,
    block_elements,
    clamp,
    compact,
    dot,
    host_view,
    namespace,
    needs_gradient,
    to_numpy,
    untracked,
)
from .._backend.rounding import merged_near_ties
from .._cached import cached_property
from .._data.schema import Schema
from .._data.training import Training
from .._geometry.rounds import angles, embedded
from .._geometry.space import of_problems, padding_of
from .._local.links import Link
from .._local.terms import Terms
from .columns import OwnColumns
from .problems import Members
from .settings import Settings


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """x over a power of two, y standardised, and weights of mean 1. Tensors keep their graph."""

    members: Members
    columns: OwnColumns
    terms: Terms
    x: Array  # (d, B, N)
    unit: Array  # (d, B)
    y: Array  # (t, B, N)
    y_center: Array  # (t, B)
    y_scale: Array  # (t, B)
    weights: Array  # (B, N), and 0 for padding
    weight_unit: Array  # (B,)
    link: Link | None

    @classmethod
    def of(cls, training: Training, members: Members, settings: Settings) -> Self:
        xp, sizes = training.backend.xp, members.sizes
        x, low, high = _with_ties_merged(members.take(training.x), training.schema)
        columns = OwnColumns.find(training.schema, x, low, high)
        unit = _unit_of(*(columns.from_design(end[..., None]) for end in (low, high)))
        for own, radius in zip(columns.rounds, columns.radii, strict=True):
            unit[list(own)] = _unit_of(np.array(-radius), np.array(radius))
        unit = beside(unit, x)
        y = members.take_responses(training.y)
        padding, weight_unit = padding_of(sizes, y), xp.ones_like(y[0, :, 0])
        if training.weights is None:
            weights = xp.broadcast_to(weight_unit[:, None], y.shape[1:])
            weights = weights if padding is None else xp.astype(~padding, y.dtype)
        else:
            weights, mean = _own_weights(training.weights, members, padding)
            if settings.family != "gaussian":
                # Trials and exposure count as given. Under one trial a row, weights are not trials.
                trials = xp.ones_like(mean) if training.exposure else mean
                if training.repeats is not None:
                    trials = _own_weights(training.repeats, members, padding)[1]
                least = xp.where(trials < 1, trials, 1.0)
                weights, mean = weights / least[:, None], untracked(mean / least)
            weight_unit = untracked(mean)
            weights = weights / mean[:, None]
        center, scale = map(training.backend.move, _units_of_y(y, weights, sizes, settings.link))

        factor_of = tuple(v.position if v.levels else None for v in columns.owners)
        in_model = tuple(j for j, variable in enumerate(columns.owners) if variable.in_model)
        return cls(
            members,
            columns,
            Terms.polynomial(in_model, int(settings.degree), factor_of, columns.rounds),
            embedded(columns.from_design(x), columns.rounds, columns.radii) / unit,
            unit[..., 0],
            (y - center[..., None]) / scale[..., None],
            center,
            scale,
            weights,
            weight_unit,
            settings.link,
        )

    @cached_property
    def distance_on(self) -> tuple[int, ...]:
        return tuple(j for j, variable in enumerate(self.columns.owners) if variable.in_distance)

    @cached_property
    def present_terms(self) -> np.ndarray:
        """(P, B): the terms that each problem has the columns for."""
        return np.asarray(self.terms.at(self.columns.present))

    @property
    def numeric(self) -> Array:
        """(d, 1): whether a column is not a dummy."""
        return beside(np.array([[factor is None] for factor in self.terms.factor_of]), self.x)

    def least_span(self) -> np.ndarray:
        """(B,): the span that covers one row more than there are coefficients."""
        return np.asarray((self.present_terms.sum(axis=0) + 1) / self.members.sizes)

    def queries(self, design: Array, problems: np.ndarray) -> Array:
        """Return a design (d, q) in some problems as the core takes it."""
        return self.to_core(compact(self.columns.from_design(design, problems)), problems)

    def to_core(self, own: Array, problems: np.ndarray) -> Array:
        """Take the stack's columns (d, q) in the data's units."""
        own = embedded(own, self.columns.rounds, self.columns.radii)
        return own / of_problems(self.unit, problems)

    def from_core(self, x: Array) -> Array:
        """Undo `to_core`, in a stack of one problem."""
        return angles(x * self.unit, self.columns.rounds, self.columns.radii)

    def in_y_units(self, values: Array, problems: np.ndarray) -> Array:
        scale, center = (of_problems(each, problems) for each in (self.y_scale, self.y_center))
        return self.mean(values) * scale + center

    @property
    def has_family(self) -> bool:
        return self.link in (Link.LOGIT, Link.LOG)

    def mean(self, values: Array) -> Array:
        """Return what the core's values predict for its y."""
        return self.link.mean(values) if self.link and self.has_family else values


def _units_of_y(y: Array, weights: Array, sizes: np.ndarray, link: Link | None) -> list[Array]:
    """Return the centre and the scale (t, B) by which y (t, B, N) is standardised."""
    y, weights = host_view(y), host_view(weights)
    xp = namespace(y)
    if link is None:
        unit = beside(_unit_of(*_range_of(y)), y)
        return [each * unit for each in center_and_scale(y / unit[..., None], sizes)]
    if link is not Link.SIGN:
        return [xp.zeros_like(y[..., 0]), xp.ones_like(y[..., 0])]
    center = median(y[0, ...], weights > 0)  # outliers must not cost a quantile its digits
    deviations = xp.abs(y[0, ...] - center)
    scale = median(deviations, (weights > 0) & (deviations > 0))
    return [center.T, xp.where(xp.isfinite(scale), scale, 1.0).T]


def median(values: Array, counted: Array) -> Array:
    """Return (B, 1) the median of the values (B, N) that are counted, or infinity if none is."""
    xp = namespace(values)
    ordered = xp.sort(xp.where(counted, values, xp.inf), axis=1, stable=False)
    count = xp.count_nonzero(counted, axis=1, keepdims=True)
    middle = xp.concat([clamp(count - 1, 0) // 2, count // 2], axis=1)
    return xp.mean(xp.take_along_axis(ordered, middle, axis=1), axis=1, keepdims=True)


def standardised_design(training: Training, members: Members) -> Array:
    """Return the whole design (d, B, N), with each problem's numeric columns standardised."""
    x, low, high = _with_ties_merged(members.take(training.x), training.schema)
    scaled = x / beside(_unit_of(low, high), x)[..., None]
    center, scale = (each[..., None] for each in center_and_scale(scaled, members.sizes))
    as_it_is = np.array([[[bool(v.levels) or v.is_round]] for v in training.schema.owners])
    return namespace(x).where(beside(as_it_is, x), x, (scaled - center) / scale)


def center_and_scale(values: Array, sizes: np.ndarray) -> tuple[Array, Array]:
    """Return the mean and the standard deviation (k, B) of values (k, B, N); 1 for a constant."""
    move, plain = backend_of(values).move, host_view(values)
    xp, last, padding = namespace(plain), plain[..., -1:], padding_of(sizes, plain)
    shifted = plain - last  # which makes padding zero, and the mean of a constant exact
    count, freedom = beside(sizes, plain), beside(np.maximum(sizes - 1, 1), plain)
    mean = xp.sum(shifted, axis=2) / count
    real = 1.0 if padding is None else xp.astype(~padding, plain.dtype)
    deviations = shifted - mean[..., None]
    deviations = deviations if padding is None else deviations * real
    variance = dot(deviations, deviations) / freedom
    scale = xp.sqrt(xp.where(variance > 0, variance, 1.0))
    both = move(xp.stack([last[..., 0] + mean, scale]))
    if needs_gradient(values):  # by hand, since autograd would take a dozen steps
        from .._backend.autograd import with_gradient

        def backward(upstream: Array) -> tuple[Array]:
            by_center, by_scale = xp.unstack(host_view(upstream))
            slopes = (by_scale / (scale * freedom))[..., None]
            return (move(deviations * slopes + (by_center / count)[..., None] * real),)

        both = with_gradient(both, (values,), backward)
    return both[0, ...], both[1, ...]


def _own_weights(weights: Array, members: Members, padding: Array | None) -> tuple[Array, Array]:
    """Return each problem's weights (B, N), and the mean of those that are positive."""
    xp, weights = namespace(weights), members.take(weights[None, :])[0, ...]
    weights = weights if padding is None else xp.where(padding, 0.0, weights)
    largest = xp.max(untracked(weights), axis=1)
    counted = xp.astype(xp.count_nonzero(weights > 0, axis=1), weights.dtype)
    return weights, xp.sum(weights / largest[:, None], axis=1) / counted * largest


def _with_ties_merged(x: Array, schema: Schema) -> tuple[Array, np.ndarray, np.ndarray]:
    """Return a design (d, B, N) with near ties merged, and its columns' least and greatest."""
    plain, changes, (_, problems, rows) = host_view(x), [], x.shape
    xp, ends = namespace(plain), np.empty((2, *x.shape[:2]), to_numpy(plain[:0, ...]).dtype)
    step, start = max(1, block_elements(plain) // (problems * rows)), 0
    for is_dummy, owners in groupby(schema.owners, key=lambda owner: bool(owner.levels)):
        stop = start + len(list(owners))
        for run in (slice(j, min(j + step, stop)) for j in range(start, stop, step)):
            if is_dummy:
                ends[:, run] = _range_of(plain[run, ...])
                continue
            columns = xp.reshape(plain[run, ...], (-1, rows))
            merged, ordered = merged_near_ties(columns)
            ends[:, run] = [to_numpy(ordered[:, end]).reshape(-1, problems) for end in (0, -1)]
            changes += [] if merged is columns else [(run, merged - columns)]
        start = stop
    if changes:  # adding them is exact, and keeps any graph
        total = xp.zeros_like(plain)
        for run, change in changes:
            total[run, ...] = xp.reshape(change, (-1, problems, rows))
        x = x + backend_of(x).move(total)
    return x, ends[0], ends[1]


def _range_of(values: Array) -> tuple[np.ndarray, np.ndarray]:
    values = host_view(values)
    xp = namespace(values)
    return to_numpy(xp.min(values, axis=-1)), to_numpy(xp.max(values, axis=-1))


def _unit_of(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a power of two near each range. Dividing by it is exact."""
    return np.asarray(np.ldexp(np.ones_like(low), np.frexp(high / 2 - low / 2)[1]))
