"""Every metric of a model on held-out ratings, with known and unknown ids apart."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from starcast.data.ratings import Ratings
from starcast.evaluation.concordance import concordant_fraction
from starcast.evaluation.metrics import RatingMetrics, measure
from starcast.inference.catalogue import Catalogue
from starcast.models.heads import Head, Score
from starcast.models.model import Batch, RatingModel
from starcast.threads import workers

BINS = 10


@dataclass(frozen=True)
class Evaluation:
    """`reliability[:, j, b]` sums 1, P(above level j) and its outcome over the rows in bin b."""

    ratings: Ratings
    prediction: np.ndarray
    metrics: dict[str, float]
    reliability: np.ndarray | None


def evaluate(model: RatingModel, catalogue: Catalogue, ratings: Ratings, prefix: str) -> Evaluation:
    unknown_user, unknown_item = (count == 0 for count in catalogue.counts(ratings))
    unknown = unknown_user | unknown_item
    with workers(model.device):
        batch = Batch.of(ratings, model.device)
        whole = _evaluate(model, catalogue, ratings, scores := model.scores(batch), prefix)
        metrics = whole.metrics
        if ratings.time is not None:
            timeless = metrics[f"{prefix}/rmse"]
            if model.uses_time:
                timeless = measure(model, batch._replace(time=None), "", log_loss=False)["/rmse"]
            metrics[f"{prefix}/rmse_no_time"] = timeless
        metrics |= {f"{prefix}/{k}": n for k, n in catalogue.unknown(ratings).items()}
        for name, rows in (("known", ~unknown), ("unknown", unknown)):
            if unknown.any() and rows.any():
                own = scores.take(torch.from_numpy(rows).to(model.device))
                metrics |= _evaluate(
                    model, catalogue, ratings[rows], own, f"{prefix}/{name}"
                ).metrics
    return whole


def _evaluate(
    model: RatingModel, catalogue: Catalogue, ratings: Ratings, scores: Score, prefix: str
) -> Evaluation:
    batch, basic = Batch.of(ratings, model.device), RatingMetrics().to(model.device)
    prediction = basic.update(model, batch, scores).cpu().numpy()
    metrics, reliability = basic.compute(prefix), None
    if model.head.scale.levels:
        squares, reliability = _ordinal_sums(model.head, batch, scores)
        decisions = reliability[0].sum()
        metrics[f"{prefix}/rps"] = float(squares / decisions)
        metrics[f"{prefix}/ece"] = float(np.abs(reliability[1] - reliability[2]).sum() / decisions)
    # Users outside the vocabulary share one index, but are not one person.
    own = ratings.user < len(catalogue.users)
    concordant = concordant_fraction(ratings.user[own], ratings.rating[own], prediction[own])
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
