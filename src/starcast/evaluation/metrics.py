"""RMSE, MAE and log loss: the metrics that are cheap enough for every epoch."""

from typing import Any

from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanMetric, MeanSquaredError

from starcast.models.heads import Score
from starcast.models.model import Batch, RatingModel


class RatingMetrics(nn.Module):
    """If `shared`, each process gives its own rows and `compute` sums over all of them.

    Log loss takes longer than the other two together, and can be left out.
    """

    def __init__(self, shared: bool = False, log_loss: bool = True) -> None:
        super().__init__()
        self.rmse = MeanSquaredError(squared=False, sync_on_compute=shared)
        self.mae = MeanAbsoluteError(sync_on_compute=shared)
        self.nll = MeanMetric(nan_strategy="disable", sync_on_compute=shared) if log_loss else None

    def update(self, model: RatingModel, batch: Batch, scores: Score | None = None) -> Tensor:
        """Take these rows in, and return their predictions. Their `scores` may be known already."""
        head, known = model.head, scores or model.scores(batch)

        def judge(rows: slice) -> tuple[Tensor, ...]:
            score, rating, user = known.take(rows), batch.rating[rows], batch.user[rows]
            losses = () if self.nll is None else (-head.log_likelihood(score, rating, user),)
            return head.predict(score, user), *losses

        prediction, *losses = batch.map(judge)
        self.rmse.update(prediction, batch.rating)
        self.mae.update(prediction, batch.rating)
        if self.nll is not None:
            self.nll.update(losses[0])
        return prediction

    def compute(self, prefix: str) -> dict[str, float]:
        """The metrics of the rows since the last call."""
        metrics: dict[str, Any] = dict(self.named_children())
        values = {f"{prefix}/{name}": metric.compute().item() for name, metric in metrics.items()}
        for metric in metrics.values():
            metric.reset()
        return values


def measure(
    model: RatingModel, batch: Batch, prefix: str, log_loss: bool = True
) -> dict[str, float]:
    """Metrics of one batch, in this process alone."""
    metrics = RatingMetrics(log_loss=log_loss).to(batch.user.device)
    metrics.update(model, batch)
    return metrics.compute(prefix)
