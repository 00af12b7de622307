"""RMSE, MAE and log loss: the metrics that are cheap enough for every epoch."""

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

    def update(self, model: RatingModel, batch: Batch) -> Tensor:
        """Take these rows in, and return their predictions."""

        def judge(chunk: Batch) -> tuple[Tensor, Tensor]:
            score, head, user = model(chunk), model.head, chunk.user
            return head.predict(score, user), head.log_likelihood(score, chunk.rating, user)

        prediction, log_likelihood = batch.map(judge)
        self.rmse.update(prediction, batch.rating)
        self.mae.update(prediction, batch.rating)
        self.nll.update(-log_likelihood)
        return prediction

    def compute(self, prefix: str) -> dict[str, float]:
        """The metrics of the rows since the last call."""
        metrics = {"rmse": self.rmse, "mae": self.mae, "nll": self.nll}
        values = {f"{prefix}/{name}": metric.compute().item() for name, metric in metrics.items()}
        for metric in metrics.values():
            metric.reset()
        return values


def measure(model: RatingModel, batch: Batch, prefix: str) -> dict[str, float]:
    """Metrics of one batch, in this process alone."""
    metrics = RatingMetrics().to(batch.user.device)
    metrics.update(model, batch)
    return metrics.compute(prefix)
