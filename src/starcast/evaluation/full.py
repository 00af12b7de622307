"""Every metric of a model on held-out ratings, with known and unknown ids apart."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import gather
from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.errors import require
from starcast.evaluation.concordance import concordant_fraction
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
        forecast = Forecast.of(model, Batch.of(ratings, model.device))
        whole = _evaluate(forecast, catalogue, ratings, prefix, more)
        metrics = whole.metrics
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
                own = forecast.take(torch.from_numpy(rows).to(model.device))
                metrics |= _evaluate(
                    own, catalogue, ratings[rows], f"{prefix}/{name}", more
                ).metrics
    return whole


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


def _evaluate(
    forecast: Forecast,
    catalogue: Catalogue,
    ratings: Ratings,
    prefix: str,
    more: Mapping[str, Metric],
) -> Evaluation:
    metrics, reliability = measure(forecast, prefix, CHEAP | dict(more)), None
    if forecast.head.scale.levels:
        squares, reliability = _ordinal_sums(forecast.head, forecast.batch, forecast.scores)
        decisions = reliability[0].sum()
        metrics[f"{prefix}/rps"] = float(squares / decisions)
        metrics[f"{prefix}/ece"] = float(np.abs(reliability[1] - reliability[2]).sum() / decisions)
    # Users outside the vocabulary share one index, but are not one person.
    own, prediction = ratings.user < len(catalogue.users), forecast.prediction.float().cpu().numpy()
    rows = slice(None) if own.all() else own
    concordant = concordant_fraction(ratings.user[rows], ratings.rating[rows], prediction[rows])
    if concordant is not None:
        metrics[f"{prefix}/fcp"] = concordant
    return Evaluation(ratings, prediction, metrics | {f"{prefix}/count": len(ratings)}, reliability)


def _ordinal_sums(head: Head, batch: Batch, scores: Score) -> tuple[float, np.ndarray]:
    """Treat "above level j" as a forecast for each j: its squared errors, and its bins."""
    cuts = torch.arange(head.scale.levels - 1, device=batch.user.device)

    def sums(rows: slice) -> tuple[Tensor, Tensor]:
        chance = head.exceedance(scores.take(rows), batch.user[rows])
        outcome = (head.level(batch.rating[rows])[:, None] > cuts).float()
        cell = ((chance * BINS).long().clamp_(0, BINS - 1) + cuts * BINS).view(-1)
        terms = (None, chance.view(-1), outcome.view(-1))
        binned = torch.stack([cell.bincount(term, len(cuts) * BINS).double() for term in terms])
        return (chance - outcome).square_().sum()[None], binned.view(1, 3, -1, BINS)

    squares, binned = batch.map(sums)
    return squares.double().sum().item(), binned.sum(0).cpu().numpy()
