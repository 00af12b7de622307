"""Every metric of a model on held-out ratings, with known and unknown ids apart."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import compress, gather, tally
from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.errors import require
from starcast.evaluation.concordance import concordance
from starcast.evaluation.errors import rmse
from starcast.evaluation.lists import LIST_METRICS
from starcast.evaluation.metrics import CHEAP, Forecast, Metric, measure
from starcast.models.heads import Head, Score
from starcast.models.model import Batch, RatingModel
from starcast.threads import workers

BINS = 10
NAMES = (*CHEAP, "rps", "ece", "fcp", "rmse_no_time", *LIST_METRICS)
HIGHER_IS_BETTER = ("fcp", *LIST_METRICS)


@dataclass(frozen=True)
class Evaluation:
    """`reliability[:, j, b]` sums 1, P(above level j) and its outcome over the rows in bin b."""

    ratings: Ratings
    prediction: np.ndarray
    metrics: dict[str, float]
    reliability: np.ndarray | None


def evaluate(
    model: RatingModel,
    catalogue: Catalogue,
    ratings: Ratings,
    prefix: str,
    more: Mapping[str, Metric] = {},
) -> Evaluation:
    """`more` is metrics besides the built-in ones."""
    users, items = (counts == 0 for counts in catalogue.row_counts)
    unknown = gather(users, ratings.user) | gather(items, ratings.item)
    with workers(model.device):
        forecast, own = Forecast.of(model, Batch.of(ratings, model.device)), CHEAP | dict(more)
        metrics, sums = measure(forecast, prefix, own), _sums(forecast, len(catalogue.users))
        metrics |= sums.metrics(prefix)
        if ratings.time is not None and model.head.scale.rated:
            timeless = (
                Forecast.of(model, forecast.batch._replace(time=None))
                if model.uses_time
                else forecast
            )
            metrics[f"{prefix}/rmse_no_time"] = rmse(timeless.prediction, timeless.rating)
        metrics |= {f"{prefix}/{k}": n for k, n in catalogue.unknown(ratings).items()}
        for name, rows in (("known", ~unknown), ("unknown", unknown)):
            if unknown.any() and rows.any():
                metrics |= measure(_taken(forecast, rows), f"{prefix}/{name}", own)
                found = _sums_of(rows, sums, forecast, ratings.user, len(catalogue.users))
                metrics |= found.metrics(f"{prefix}/{name}")
    reliability = sums.reliability if model.head.scale.levels else None
    return Evaluation(ratings, forecast.prediction.float().cpu().numpy(), metrics, reliability)


def with_objective(
    objective: str,
    model: RatingModel,
    dataset: Dataset,
    metrics: Mapping[str, Metric],
    known: Mapping[str, float],
    forecast: Forecast | None = None,
) -> dict[str, float]:
    """These `metrics` of the validation rows, and the objective even if it takes longer.

    Those that are already `known` are added.
    """
    found = measure(
        forecast or Forecast.of(model, Batch.of(dataset.val, model.device)), "val", metrics
    )
    found |= known
    if objective not in found:
        every = evaluate(model, dataset.catalogue, dataset.val, "val", metrics).metrics
        require(objective in every, f"sweep.objective: these ratings have no {objective}")
        found[objective] = every[objective]
    return found


class _Sums(NamedTuple):
    """They add up over users."""

    rows: int
    pairs: np.ndarray
    squares: float
    reliability: np.ndarray

    def metrics(self, prefix: str) -> dict[str, float]:
        found: dict[str, float] = {}
        if decisions := self.reliability[0].sum():
            found["rps"] = float(self.squares / decisions)
            found["ece"] = float(np.abs(np.diff(self.reliability[1:], axis=0)).sum() / decisions)
        if self.pairs[1]:
            found["fcp"] = float(self.pairs[0] / self.pairs[1])
        return {f"{prefix}/{name}": value for name, value in (found | {"count": self.rows}).items()}


def _taken(forecast: Forecast, rows: np.ndarray) -> Forecast:
    return forecast.take(torch.from_numpy(np.flatnonzero(rows)).to(forecast.user.device))


def _sums_of(
    rows: np.ndarray, whole: _Sums, forecast: Forecast, user: np.ndarray, users: int
) -> _Sums:
    """Those of some `rows`. Where few users have others too, only theirs are summed again."""
    touched = gather(tally(user[~rows], users + 1) > 0, user)
    if 3 * np.count_nonzero(touched) > len(user):
        return _sums(_taken(forecast, rows), users)
    before, after = (_sums(_taken(forecast, own), users) for own in (touched, touched & rows))
    return _Sums(*(a - b + c for a, b, c in zip(whole, before, after, strict=True)))  # type: ignore[operator, arg-type]


def decisions(head: Head, score: Score, rows: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Treat "above level j" as a forecast for each j: its chance, its outcome and its bin."""
    chance = head.exceedance(score, rows.user)
    cuts = torch.arange(chance.shape[1], device=chance.device, dtype=torch.int32)
    cell = (chance * BINS).int().clamp_(0, BINS - 1).add_(cuts * BINS)
    return chance, (head.scale.level(rows.rating)[:, None] > cuts).float(), cell


def _sums(forecast: Forecast, users: int) -> _Sums:
    head, batch, cells = forecast.head, forecast.batch, (forecast.head.scale.levels - 1) * BINS

    def binned(rows: slice) -> tuple[Tensor, Tensor]:
        chance, outcome, cell = decisions(head, forecast.scores.take(rows), batch.take(rows))
        terms = (None, chance.view(-1), outcome.view(-1))
        sums = torch.stack([cell.view(-1).bincount(term, cells).double() for term in terms])
        return (chance - outcome).square_().sum()[None].double(), sums.view(1, 3, -1, BINS)

    squares, bins = batch.map(binned) if cells > 0 else (torch.zeros(1), torch.zeros(1, 3))
    columns = [own.cpu().numpy() for own in (batch.user, batch.rating, forecast.prediction.float())]
    # Users outside the vocabulary share one index, but are not one person.
    known = columns[0] < users
    pairs = concordance(*(columns if known.all() else compress(columns, known)))
    return _Sums(batch.size, pairs, squares.sum().item(), bins.sum(0).cpu().numpy())
