"""The one record of a fit, and the ways to arrive at one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from .._backend import Array, Backend
from .._cached import cached_property
from .._data.limits import check_size
from .._data.training import Training
from .._messages import UserValueError, counted, in_problems, listing, option, quiet, warn
from .noise import Noise
from .placing import Collector, Places
from .problems import Members, for_each_stack, stacks_of
from .robust import is_flattened, made_robust
from .sandwich import Sandwich
from .scaling import ScaledRows
from .settings import Settings
from .smoother import Smoother
from .stack_fit import StackFit
from .surface import Surface, build_surface

Result = TypeVar("Result")

_WORTH_A_SURFACE = 2048  # rows, in one of several problems


class Interpolation(NamedTuple):
    """A surface, and what it is of."""

    surface: Surface
    group: int
    responses: list[int]
    rows: int


@dataclass(frozen=True, eq=False)
class FitState:
    """What was given and what was learned. Every result follows from it."""

    training: Training
    settings: Settings  # with the bandwidth as chosen
    stacks: list[StackFit]

    @classmethod
    def fitted(cls, training: Training, settings: Settings) -> Self:
        """Return the fit for the one value of the radius parameter in the settings."""
        smoothers = smoothers_of(training, settings)

        def fit(index: int) -> StackFit:
            return made_robust(smoothers[index], settings.bandwidth)

        members = [smoother.rows.members for smoother in smoothers]
        if settings.robust:
            stacks = for_each_stack(fit, members, training, settings.progress)
        else:
            stacks = [*map(fit, range(len(members)))]
        return cls(training, settings, stacks).finished()

    @classmethod
    def restored(
        cls,
        training: Training,
        settings: Settings,
        robustness: Array | None,
        interpolations: Sequence[Interpolation],
        backend: Backend,
    ) -> Self:
        """Return a fit on a backend from what an earlier one learned."""
        with backend.active():
            training, stacks = training.to(backend), []
            robustness = None if robustness is None else backend.move(robustness)
            alone_above = min((each.rows - 1 for each in interpolations), default=None)
            surfaces = {(i.group, response): i for i in interpolations for response in i.responses}
            for smoother in _smoothers(training, settings, alone_above):
                members, surface = smoother.rows.members, None
                if robustness is not None:
                    own = members.take_responses(robustness)[0, ...]
                    smoother = replace(smoother, robustness=own)
                if found := surfaces.get((members.groups[0], members.responses[0, 0])):
                    picks = [*map(found.responses.index, members.responses[:, 0])]
                    surface = replace(found.surface, values=found.surface.values[:, picks])
                stacks.append(StackFit(smoother, smoother.bandwidth(settings.bandwidth), surface))
        return cls(training, settings, stacks)

    def finished(self) -> Self:
        """Check a new fit, and give it any surfaces."""
        tol, stacks = self.settings.tol, []
        if self.settings.robust:
            _warn_of_constant_fits(self.stacks)
        if tol is None:
            return self
        for fit in self.stacks:
            members = fit.rows.members
            if members.is_everything or members.sizes[0] > _WORTH_A_SURFACE:
                fit = replace(fit, surface=build_surface(fit.smoother, fit.bandwidth, tol))
            stacks.append(fit)
        return replace(self, stacks=stacks)

    @cached_property
    def noise(self) -> dict[StackFit, Noise | Sandwich]:
        return {fit: Sandwich(fit) if fit.rows.link else Noise(fit) for fit in self.stacks}

    @cached_property
    def one_degree_more(self) -> Self:
        settings = replace(self.settings, degree=self.settings.degree + 1, tol=None)
        check_size(self.training.schema, settings.degree)
        with quiet():  # this fit has said it all
            return self.fitted(self.training, settings)

    @property
    def members(self) -> list[Members]:
        return [fit.rows.members for fit in self.stacks]

    @property
    def shares_rows(self) -> bool:
        """Whether all responses have one smoother."""
        return self.training.gaps is None and not self.settings.each_response

    @property
    def robustness(self) -> Array | None:
        """(t, n): the robustness weights."""
        if not self.settings.robust:
            return None
        collector = Collector(len(self.training.responses), self.training.rows, fill=1.0)
        for fit in self.stacks:
            flat = fit.xp.reshape(fit.smoother.robustness, (1, -1))
            collector.add({"w": flat}, Places.of_rows(fit.rows.members))
        return collector.tables()["w"]

    @property
    def interpolations(self) -> list[Interpolation]:
        return [
            Interpolation(
                fit.surface, int(m.groups[0]), m.responses[:, 0].tolist(), int(m.sizes[0])
            )
            for fit, m in zip(self.stacks, self.members, strict=True)
            if fit.surface
        ]

    @property
    def bandwidth(self) -> object:
        """The radius parameter as used: raised or cut only if that holds for every problem."""
        value, rule = self.settings.bandwidth, self.settings.rule
        if rule == "neighbors":
            return min(int(value), max(int(members.sizes.max()) for members in self.members))
        if rule == "span" and float(value) <= 1:
            return max(float(value), min(float(fit.rows.least_span().min()) for fit in self.stacks))
        return float(value) if rule == "span" else value

    def each(self, work: Callable[[StackFit], Result]) -> list[Result]:
        """Return what `work` gives for each stack, at about the cost of fitting its rows."""
        return for_each_stack(
            lambda index: work(self.stacks[index]),
            self.members,
            self.training,
            self.settings.progress,
        )


def smoothers_of(training: Training, settings: Settings) -> list[Smoother]:
    """Return a smoother for each stack of a new fit, and warn of what its problems lack."""
    smoothers = _smoothers(training, settings, _WORTH_A_SURFACE if settings.tol else None)
    if not smoothers[0].rows.members.is_everything:
        _warn_of_gaps(training, [smoother.rows for smoother in smoothers])
    return smoothers


def _smoothers(training: Training, settings: Settings, alone_above: int | None) -> list[Smoother]:
    backend, stacks = training.backend, stacks_of(training, settings.each_response, alone_above)
    if settings.dtype == "float64" and backend.float != backend.xp.float64:
        raise UserValueError(f"{backend.device_name} has no float64. Leave dtype unset.")
    if stacks[1:]:  # one bar will count them all
        settings = replace(settings, progress=False)

    def smoother(index: int) -> Smoother:
        rows = ScaledRows.of(training, stacks[index], settings)
        return Smoother.of(rows, training.schema, settings)

    return for_each_stack(smoother, stacks, training, False, queries=[1] * len(stacks))


def _warn_of_constant_fits(stacks: list[StackFit]) -> None:
    flat, binary = (np.concatenate(each) for each in zip(*map(is_flattened, stacks), strict=True))
    if flat.any():
        cure = f"Try {option('robust', 0)}."
        if binary[flat].all():
            cure = f"For a y of two values, use {option('family', 'binomial')} instead of robust."
        warn(
            f"The robust passes discarded all but one value of y{in_problems(flat)}, "
            f"so the fit is constant. {cure}"
        )


def _warn_of_gaps(training: Training, stacks: list[ScaledRows]) -> None:
    schema, grouping = training.schema, training.schema.grouping
    fitted = np.zeros((len(training.responses), grouping.count), bool)
    narrower, constant = np.zeros_like(fitted), np.zeros(len(schema.variables), bool)
    for rows in stacks:
        where, varies = (rows.members.responses, rows.members.groups), rows.columns.varies
        fitted[where], narrower[where] = True, ~varies.all(axis=0)
        constant |= ~varies.all(axis=1)

    def among(marked: np.ndarray) -> str:
        if not grouping:
            names = [training.responses[index] for index in np.flatnonzero(marked.any(axis=1))]
            return f"{counted(len(names), 'response')} ({listing(names, 5)})"
        groups = np.flatnonzero(marked.any(axis=0))
        labels = listing(map(grouping.label, groups[:6]), 5, groups.size)
        return f"{groups.size:,} of {counted(grouping.count, 'group')} ({labels})"

    if training.gaps is not None:
        count = counted(training.gaps.sum(), "missing value")
        warn(f"For {count} of y, the row is left out of that response only.")
    empty = ~fitted.any(axis=1)
    if empty.any():
        names = [training.responses[index] for index in np.flatnonzero(empty)]
        warn(f"Results are NaN for {listing(names, 5)} of y, with no value in a row with weight.")
    if not fitted[~empty].all():
        warn(f"Results are NaN in {among(~fitted[~empty])}, with no complete row with weight.")
    if constant.any():
        names = [schema.label(schema.variables[index]) for index in np.flatnonzero(constant)]
        warn(f"Dropped as constant in {among(narrower)}: {listing(names)}.")
