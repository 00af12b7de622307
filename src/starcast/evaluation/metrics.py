"""What a metric is given, and the metrics that are cheap enough for every epoch."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from starcast.evaluation.errors import mae, rmse
from starcast.models.heads import Head, Score
from starcast.models.model import Batch, RatingModel

# Takes a `Forecast`; or predictions and ratings, as a torchmetrics metric does.
type Metric = Callable[..., Any]


class Forecast:
    """A model's view of some rated pairs. Each part is worked out when it is first asked for."""

    def __init__(self, head: Head, batch: Batch, scores: Score) -> None:
        self.head, self.batch, self.scores = head, batch, scores
        self.user, self.item, self.rating, self.time = batch[:4]

    @classmethod
    def of(cls, model: RatingModel, batch: Batch) -> "Forecast":
        return cls(model.head, batch, model.scores(batch))

    def take(self, rows: Tensor) -> "Forecast":
        """With what has been worked out so far."""
        some = Forecast(self.head, self.batch.take(rows), self.scores.take(rows))
        known = {k: v for k, v in vars(self).items() if k not in vars(some)}
        vars(some).update({name: values[rows] for name, values in known.items()})
        return some

    def each(self, function: Callable[[Score, Batch], Tensor]) -> Tensor:
        """A function of the rows, computed a piece at a time."""
        return self.batch.map(lambda r: (function(self.scores.take(r), self.batch.take(r)),))[0]

    @cached_property
    def prediction(self) -> Tensor:
        return self.each(lambda score, rows: self.head.predict(score, rows.user))

    @cached_property
    def probabilities(self) -> Tensor:
        return self.each(lambda score, rows: self.head.probabilities(score, rows.user))

    @cached_property
    def log_likelihood(self) -> Tensor:
        return self.each(
            lambda score, rows: self.head.log_likelihood(score, rows.rating, rows.user)
        )


def nll(forecast: Forecast) -> float:
    return -forecast.log_likelihood.mean().item()


ERRORS: dict[str, Metric] = {"rmse": rmse, "mae": mae}
CHEAP = ERRORS | {"nll": nll}  # log loss takes longer than the other two together


def measure(
    forecast: Forecast, prefix: str, metrics: Mapping[str, Metric] = CHEAP
) -> dict[str, float]:
    metrics = metrics if forecast.head.scale.rated else {}
    return {f"{prefix}/{name}": float(_apply(own, forecast)) for name, own in metrics.items()}


def _apply(metric: Metric, forecast: Forecast) -> Any:
    if hasattr(metric, "update") and isinstance(metric, nn.Module):  # it keeps state, on a device
        own: Any = copy.deepcopy(metric).to(forecast.rating.device)
        own.sync_on_compute = own._to_sync = False  # every process has all the rows
        own.update(forecast.prediction, forecast.rating)
        return own.compute()
    parameters = inspect.signature(metric).parameters.values()
    if sum(own.default is own.empty and own.kind is not own.VAR_KEYWORD for own in parameters) == 1:
        return metric(forecast)
    return metric(forecast.prediction, forecast.rating)
