"""One prediction, taken apart."""

from dataclasses import dataclass

import pandas as pd
import torch

from starcast.errors import StarcastError
from starcast.inference.trained import Trained
from starcast.models.contracts import DataDescription, Explains
from starcast.models.heads import Score
from starcast.models.model import Batch


@dataclass(frozen=True)
class Explanation:
    """`terms` has each term's `score`, and the `rating` predicted by it and those above it.

    `probabilities` is indexed by level, and empty on a continuous scale.
    """

    prediction: float
    terms: pd.DataFrame
    probabilities: pd.Series


def explain(trained: Trained, user: int, item: int) -> Explanation:
    scorer, head = trained.model.scorer, trained.model.head
    if not isinstance(scorer, Explains):
        raise StarcastError("explain needs model=factorization, or a scorer with a `terms` method")
    users, items = (torch.tensor([index], device=trained.device) for index in (user, item))
    terms = {"baseline": torch.zeros_like(users)}
    terms |= scorer.terms(users, items, DataDescription(trained.catalogue, head.scale))
    score = trained.model(Batch(users, items, users, None))
    values = torch.tensor([float(term) for term in terms.values()], device=trained.device)
    variance = None if score.variance is None else score.variance.expand_as(values)
    running = head.predict(Score(values.cumsum(0), variance), users.expand_as(values))
    chances = head.probabilities(score, users)[0].tolist() if head.scale.levels else []
    return Explanation(
        head.predict(score, users).item(),
        pd.DataFrame({"term": [*terms], "score": values.tolist(), "rating": running.tolist()}),
        pd.Series(
            chances,
            pd.Index(trained.catalogue.dialect.levels or head.scale.values, name="level"),
            float,
            "probability",
        ),
    )
