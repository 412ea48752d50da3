"""Choosing the radius."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._backend import to_numpy
from ._core.model import Request
from ._data.training import Training
from ._fit import Fit
from ._insample import InSample, made_robust
from ._settings import Settings
from ._smoother import Smoother
from ._surface import build_surface

_COARSE, _FINE = 12, 6  # values tried over the whole range, then around the best of those


@dataclass(frozen=True)
class Tuning:
    """The outcome of `tune`."""

    best: Fit
    scores: dict[Any, float]  # by value of the parameter; smaller is better
    parameter: str = field(repr=False)
    criterion: str

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores against the parameter with matplotlib, and return the figure."""
        from ._plot import plot_tuning

        return plot_tuning(self, ax)


def fit_with(smoother: Smoother) -> Fit:
    """Return the fit for the one value of the radius parameter in the smoother's settings."""
    return _finish(_in_sample(smoother, smoother.settings.size), smoother.settings.size)


def compare(training: Training, settings: Settings, sizes: Any, criterion: str) -> Tuning:
    """Score the given values."""
    if isinstance(sizes, str | Mapping) or not np.iterable(sizes) or not len(sizes := list(sizes)):
        raise TypeError(f"{settings.rule} must be a list of values or 'auto', not {sizes!r}.")
    for size in sizes:
        replace(settings, size=size)  # checks it
        if isinstance(size, str | Mapping | list):
            raise TypeError(f"Each {settings.rule} to compare must be one number, not {size!r}.")
    contest = _Contest(training, settings, criterion)
    contest.enter(
        [
            size.item() if hasattr(size, "item") and not isinstance(size, np.timedelta64) else size
            for size in sizes
        ]
    )
    return contest.result()


def search(training: Training, settings: Settings, criterion: str) -> Tuning:
    """Score a wide geometric grid of values, then a finer one around the best."""
    contest = _Contest(training, settings, criterion)
    low, high = _range(contest.smoother)

    def tidy(sizes: np.ndarray) -> list[Any]:
        if settings.rule == "neighbors":
            return [round(size) for size in sizes.tolist()]
        return [float(f"{size:.3g}") for size in sizes]

    grid = np.geomspace(low, high, _COARSE)
    contest.enter(tidy(grid) + ([2.0, math.inf] if settings.rule == "span" else []))
    if contest.best_size <= tidy(grid)[-1]:
        step = grid[1] / grid[0]
        around = np.geomspace(contest.best_size / step, contest.best_size * step, _FINE + 3)[1:-1]
        contest.enter(tidy(around.clip(low, high)))
    tuning = contest.result()
    return replace(tuning, scores=dict(sorted(tuning.scores.items())))


class _Contest:
    """Scores values of the radius parameter, holding on to the best fit only."""

    def __init__(self, training: Training, settings: Settings, criterion: str) -> None:
        self.smoother, self.criterion = Smoother(training, replace(settings, size=1)), criterion
        self.scores: dict[Any, float] = {}
        self.best_size: Any = None
        self._best: InSample | None = None

    def enter(self, sizes: list[Any]) -> None:
        sizes = [size for size in dict.fromkeys(sizes) if size not in self.scores]
        for size, in_sample in zip(sizes, self._in_samples(sizes), strict=True):
            self.scores[size] = score = self._score(in_sample)
            best = self.scores.get(self.best_size, math.inf)
            # Of two that tie, the smoother fit is the safer one.
            if self._best is None or score < best or (score == best and size > self.best_size):
                self._best, self.best_size = in_sample, size

    def result(self) -> Tuning:
        assert self._best is not None
        best = _finish(self._best, self.best_size)
        return Tuning(best, self.scores, self.smoother.settings.rule, self.criterion)

    def _in_samples(self, sizes: list[Any]) -> Iterator[InSample]:
        smoother, settings = self.smoother, self.smoother.settings
        if settings.rule == "tau":
            for size in sizes:
                yield _in_sample(Smoother(smoother.training, replace(settings, size=size)), size)
        elif settings.robust:
            yield from (_in_sample(smoother, size) for size in sizes)
        else:  # the values share the distances
            for start in range(0, len(sizes), 16):
                rules = tuple(smoother.rule(size) for size in sizes[start : start + 16])
                for rule, known in zip(
                    rules, smoother.estimate(Request(smoother.x, rules)), strict=True
                ):
                    yield InSample(smoother, rule, known)

    def _score(self, in_sample: InSample) -> float:
        scores = to_numpy(in_sample.score(self.criterion))
        if scores.size > 1 and self.criterion != "aicc":  # no response may drown the others
            power = 1 if self.criterion == "loo" else 2
            scores = scores / to_numpy(self.smoother.y_scale)[:, 0] ** power
        score = float(scores.mean())
        return math.inf if math.isnan(score) else score


def _in_sample(smoother: Smoother, size: Any) -> InSample:
    rule = smoother.rule(size)
    return InSample(made_robust(smoother, rule), rule)


def _finish(in_sample: InSample, size: Any) -> Fit:
    return Fit(in_sample, size, build_surface(in_sample.smoother, in_sample.request.rules[0]))


def _range(smoother: Smoother) -> tuple[float, float]:
    """Return the radius parameter for a few rows per coefficient, and for all the rows."""
    rows, rule = smoother.rows, smoother.settings.rule
    fewest = min(2 * len(smoother.terms) + 2, rows)
    if rule != "tau":
        return (fewest / rows, 1.0) if rule == "span" else (fewest, rows)
    owners = smoother.training.schema.owners
    numeric = [j for j in smoother.distance_on if owners[j].kind != "factor"]
    if not numeric:
        return 1.0, 1.0
    x = to_numpy(smoother.training.x)[numeric]
    probes = x[:, :: max(1, rows // 16)].T
    near, far = [], []
    for probe in probes:
        distances = np.linalg.norm(x - probe[:, None], axis=0)
        distances = np.sort(distances[distances > 0])
        near.append(distances[:fewest][-1])
        far.append(distances[-1])
    return float(np.median(near)) / 3, 2 * float(np.median(far))
