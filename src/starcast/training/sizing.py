"""The settings that are `auto`: they follow the size and the density of the ratings."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from omegaconf import DictConfig, OmegaConf

from starcast.data.arrays import tally
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.folders import CONFIG

log = logging.getLogger("starcast")


SAMPLE = 1 << 19  # ratings that the spread of the biases is estimated from


class Size(NamedTuple):
    ratings: int
    density: float  # ratings for each user or item that has any
    shrinkage: float  # the variance of the noise over that of the biases

    @classmethod
    def of(cls, dataset: Dataset) -> "Size":
        """Validation rows are counted, so that a trial and its refit agree, but never read."""
        size, val = dataset.train_size, dataset.val
        sides = zip(dataset.catalogue.row_counts, (val.user, val.item), strict=True)
        rows = sum(np.count_nonzero(counts + tally(index, len(counts))) for counts, index in sides)
        sample = dataset.train[dataset.own_rows(np.arange(0, size, size // SAMPLE + 1))]
        ratings = size + len(val)
        return cls(ratings, ratings / int(rows), _shrinkage(sample.map(dataset.world.joined)))

    @property
    def plenty(self) -> float:
        """The ratings, discounted where they are spread thin."""
        return self.ratings * min(self.density / 90, 1) ** 2


def _shrinkage(ratings: Ratings) -> float:
    """By moments: two ratings of one user, or of one item, have its bias in common."""
    centred = ratings.rating.astype(np.float64) - ratings.rating.mean()
    total, shared = centred.var() + 1e-30, []
    for index in (ratings.user, ratings.item):
        count, sums, squares = (np.bincount(index, w) for w in (None, centred, centred**2))
        covariance = ((sums**2 - squares) / count.clip(min=1)).sum()
        shared.append(
            np.clip(covariance / max((count - 1).clip(min=0).sum(), 1) / total, 0.01, 0.4)
        )
    return float((1 - sum(shared)) / np.sqrt(np.prod(shared)))


def _curve(x: float, points: dict[float, float]) -> float:
    """Straight between the points on logarithmic axes, and level beyond them."""
    return float(np.exp(np.interp(np.log(x), np.log([*points]), np.log([*points.values()]))))


def _rank(size: Size) -> int:
    affordable = _curve(size.ratings, {1e6: 64, 8e6: 128})
    return 16 * round(min(affordable, _curve(size.density, {3: 32, 8: 64, 100: 128})) / 16)


def _sgd(size: Size, by_density: dict[float, float], when_plenty: float) -> float:
    value = _curve(size.density, by_density) * _curve(size.plenty, {1e6: 1, 8e6: when_plenty})
    return float(f"{value:.2g}")


def _epochs(size: Size) -> int:
    """Rows with few ratings need many passes, but on very little data those only overfit."""
    wanted = _sgd(size, {3: 30, 9: 15, 16: 10, 35: 10, 90: 6}, 0.5)
    return round(min(wanted, _curve(size.ratings, {15e3: 10, 50e3: 30})))


# The points were chosen on the validation rows of thirteen public data sets.
RULES: dict[str, Callable[[Size], float]] = {
    "model.rank": _rank,
    "solver.sweeps": lambda size: 10 * round(_curve(size.plenty, {1e6: 25, 8e6: 21})),
    "solver.epochs": _epochs,
    "solver.l2_user": lambda size: _sgd(size, {35: 0.05, 90: 0.025}, 0.6),
    "solver.l2_item": lambda size: _sgd(size, {35: 0.05, 90: 0.025}, 0.6),
    "solver.l2_row": lambda size: _sgd(size, {2.5: 10, 3.5: 6, 9: 5}, 0.4),
    "solver.l2_bias": lambda size: round(min(max(0.8 * size.shrinkage, 2.5), 16), 1),
}


def sized(
    config: DictConfig, dataset: Dataset | None, earlier: Path | None = None, tell: bool = False
) -> DictConfig:
    """With a number for every `auto`. A run in the folder `earlier` keeps the numbers it had."""
    keys = [key for key in RULES if OmegaConf.select(config, key) == "auto"]
    if not keys:
        return config
    size, config = Size.of(dataset) if dataset else Size(1, 1, 1), copy.deepcopy(config)
    saved = {}
    if earlier and (earlier / CONFIG).exists():
        saved = yaml.safe_load((earlier / CONFIG).read_text())
    for key in keys:
        group, name = key.split(".")
        config[group][name] = saved.get(group, {}).get(name, RULES[key](size))
    if tell:
        chosen = " ".join(f"{key}={OmegaConf.select(config, key)}" for key in keys)
        log.info(f"For {size.ratings:,} ratings, {size.density:.3g} a user or item: {chosen}")
    return config
