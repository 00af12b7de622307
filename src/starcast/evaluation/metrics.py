"""RMSE, MAE and log loss."""

from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanMetric, MeanSquaredError

from starcast.models.model import Batch, RatingModel


class RatingMetrics(nn.Module):
    """If `shared`, each process gives its own rows and `compute` sums over all of them."""

    def __init__(self, shared: bool = False) -> None:
        super().__init__()
        self.rmse = MeanSquaredError(squared=False, sync_on_compute=shared)
        self.mae = MeanAbsoluteError(sync_on_compute=shared)
        self.nll = MeanMetric(nan_strategy="disable", sync_on_compute=shared)

    def update(self, model: RatingModel, batch: Batch) -> None:
        def judge(chunk: Batch) -> tuple[Tensor, Tensor]:
            score, head = model(chunk), model.head
            return head.predict(score, chunk.user), head.log_likelihood(
                score, chunk.rating, chunk.user
            )

        prediction, log_likelihood = batch.map(judge)
        self.rmse.update(prediction, batch.rating)
        self.mae.update(prediction, batch.rating)
        self.nll.update(-log_likelihood)

    def compute(self, prefix: str) -> dict[str, float]:
        """The metrics since the last call, and the number of ratings behind them."""
        with self.rmse.sync_context(should_sync=self.rmse.sync_on_compute):
            count = int(self.rmse.total)
        metrics = {"rmse": self.rmse, "mae": self.mae, "nll": self.nll}
        values = {f"{prefix}/{name}": metric.compute().item() for name, metric in metrics.items()}
        for metric in metrics.values():
            metric.reset()
        return values | {f"{prefix}/count": count}


def measure(model: RatingModel, batch: Batch, prefix: str) -> dict[str, float]:
    """Metrics of one batch, in this process alone."""
    metrics = RatingMetrics().to(batch.user.device)
    metrics.update(model, batch)
    return metrics.compute(prefix)
