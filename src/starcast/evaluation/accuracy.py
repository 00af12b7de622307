"""The share of ratings whose level is the most probable one: `metrics=accuracy`."""

from starcast.errors import require
from starcast.evaluation.metrics import Forecast


class Accuracy:
    higher_is_better = True

    def __call__(self, forecast: Forecast) -> float:
        scale = forecast.head.scale
        require(scale.levels, f"accuracy needs a discrete scale, not {scale}")
        hits = forecast.probabilities.argmax(1) == scale.level(forecast.rating)
        return hits.float().mean().item()
