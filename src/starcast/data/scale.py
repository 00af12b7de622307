"""The rating scale: its range and, if it is discrete, its levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from starcast.errors import require

type Values = Any  # an array or a tensor
MAX_INFERRED_LEVELS = 21
MAX_LEVELS = 101
MAX_RATING = 100_000
MAX_WHOLE_RATING = 200  # on a scale of whole numbers that is too fine to be discrete
OUTLYING = 4  # times the range of the other ratings, from their middle
_TOLERANCE = 0.01  # of a step: thirds are written as 0.33


@dataclass(frozen=True)
class Scale:
    """`levels` evenly spaced values from `low` to `high`, or all between them if `levels` is 0."""

    low: float
    high: float
    levels: int = 0

    @property
    def rated(self) -> bool:
        """False for clicks, which all count as 1."""
        return self.low < self.high

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.levels - 1)

    @property
    def values(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.levels)

    @property
    def liked(self) -> float:
        """The least rating that counts as high: three quarters up the scale, so 4 of 5 stars."""
        if not self.levels:
            return self.low + 0.75 * (self.high - self.low)
        return self.low + self.step * -(-3 * (self.levels - 1) // 4)

    def __str__(self) -> str:
        if not self.rated:
            return "none (clicks)"
        steps = f"in steps of {self.step:g}" if self.levels else "(continuous)"
        return f"{self.low:g} to {self.high:g} {steps}"

    def level(self, rating: Values) -> Values:
        """Each rating's nearest level, counted from 0, in floating point."""
        return ((rating - self.low) / self.step).round()

    def moved_from(self, other: "Scale", ratings: np.ndarray) -> np.ndarray:
        """Ratings on another scale, stretched to this one and rounded to its nearest level."""
        share = (ratings - other.low) / (other.high - other.low)
        if self.levels:
            share = np.floor(share * (self.levels - 1) + 0.5) / (self.levels - 1)
        return (self.low + share * (self.high - self.low)).astype(np.float32)

    def holds(self, ratings: np.ndarray) -> np.ndarray:
        """Which ratings lie on the scale."""
        if not self.levels:
            return (ratings >= np.float32(self.low)) & (ratings <= np.float32(self.high))
        position = (ratings - self.low) / self.step
        return np.abs(position - position.round().clip(0, self.levels - 1)) <= _TOLERANCE


CLICKS = Scale(1, 1)


def stated_scale(setting: Sequence[float], name: str = "data.scale") -> Scale:
    """The scale given as [low, high] or [low, high, step]."""
    usage = f"{name} must be [low,high] or [low,high,step], not {setting}"
    require(len(setting) in (2, 3) and -np.inf < setting[0] < setting[1] < np.inf, usage)
    low, high, *step = map(float, setting)
    if not step:
        return Scale(low, high)
    require(0 < step[0] <= high - low, usage)
    steps = (high - low) / step[0]
    require(abs(steps - round(steps)) <= _TOLERANCE, f"{name}: {step[0]} does not divide it")
    require(
        steps < MAX_LEVELS,
        f"{name} has {round(steps) + 1:,} levels, over the limit of {MAX_LEVELS}: their "
        f"probabilities need {4e-3 * (steps + 1):,.1f} GB for a million pairs. Leave out the step",
    )
    return Scale(low, high, round(steps) + 1)


def infer_scale(values: np.ndarray, counts: np.ndarray) -> Scale:
    """The scale of these sorted distinct ratings, leaving stray values off it.

    Values are stray if they are very rare and would make a discrete scale continuous, or more
    than double its range: a 55 or a 3.7 among 1 to 5. On any scale, so are far outliers.
    """
    total = counts.sum()
    few = max(total // 1000, total >= 6)
    low, high = values[np.searchsorted(counts.cumsum(), [few + 1, total - few])]
    if high > low:
        near = np.abs(values - (low + high) / 2) <= OUTLYING * (high - low)
        if not near.all() and not (near.sum() == 2 and spanning(values).levels):
            values, counts = values[near], counts[near]
    whole = spanning(values)
    by_count = np.argsort(counts, kind="stable")
    rare = np.cumsum(counts[by_count]) <= few * (total >= 20)
    common = np.sort(values[by_count[~rare]])
    if len(common) < 3 or not (usual := spanning(common)).levels:
        return whole
    if whole.levels and whole.high - whole.low <= 2 * (usual.high - usual.low):
        return whole
    return usual


def unrated_code(values: np.ndarray, counts: np.ndarray) -> float | None:
    """An end value of these sorted distinct ratings that seems to stand for "not rated".

    A gap sets it apart, like -1 or 99 beside 1 to 5; or it is 0 or -1 and far more common than the
    ratings next to it, though those are the rare end of the scale.
    """
    if len(values) < 3 or counts.sum() < 20:
        return None
    for own, count in ((values, counts), (values[::-1], counts[::-1])):
        gaps, coded = np.abs(np.diff(own)), own[0] in (-1, 0, 9, 99)
        for n in range(
            min(3, max(len(own) - 3, 1))
        ):  # several codes may lie together, as 98 and 99 do
            span, rest = abs(own[-1] - own[n + 1]), gaps[n + 1 :]
            least = 1.5 * span if n and own[n] != -1 else span / 20
            wide = gaps[n] >= max(1.99 * rest[0], 1.99 * np.median(rest), least)
            # In a thin tail a level may be unused by chance.
            if wide and (count[: n + 1].sum() >= 8 or count[n + 1] >= 20 or (coded and not n)):
                return float(own[0])
    rest, step = counts[1:], max(values[1] - values[0], (values[-1] - values[0]) / 10)
    near, far = rest[values[1:] <= values[0] + step], rest[values[1:] > values[-1] - 5 * step]
    spike = counts[0] >= max(5 * near.sum(), counts.sum() / 20, 8) and far.sum() > 5 * near.sum()
    return float(values[0]) if spike and values[0] in (-1, 0) and len(rest) > 3 else None


def implausible(scale: Scale, values: np.ndarray) -> float | None:
    """The size from which these distinct values cannot be ratings, if they reach it."""
    counted = not scale.levels and (values == values.round()).all()
    least = MAX_WHOLE_RATING + 1 if counted else MAX_RATING
    return least if max(-scale.low, scale.high) >= least else None


def spanning(values: np.ndarray) -> Scale:
    """The coarsest scale that holds these sorted distinct values."""
    # Through text, so that float32's 0.1 becomes 0.1.
    low, high = float(str(values[0])), float(str(values[-1]))
    grids = (Scale(low, high, n) for n in range(len(values), MAX_INFERRED_LEVELS + 1))
    return next((scale for scale in grids if scale.holds(values).all()), Scale(low, high))
