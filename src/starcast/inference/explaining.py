"""One prediction, taken apart."""

from dataclasses import dataclass

import pandas as pd
import torch

from starcast.inference.trained import Trained
from starcast.models.heads import Score
from starcast.models.time_terms import Drift


@dataclass(frozen=True)
class Explanation:
    """`terms` has each term's `score`, and the `rating` predicted by it and those above it.

    `probabilities` is indexed by level, and empty on a continuous scale.
    """

    prediction: float
    terms: pd.DataFrame
    probabilities: pd.Series


def explain(trained: Trained, user: int, item: int) -> Explanation:
    scorer, catalogue = trained.factorization("explain"), trained.catalogue
    users, items = (torch.tensor([index], device=trained.device) for index in (user, item))
    terms = {"baseline": torch.zeros_like(users), "user": scorer.user_bias[user]}
    if (year := int(scorer.item_year[item])) < len(catalogue.years):
        terms[f"year {catalogue.years[year]}"] = scorer.year_bias[year]
    for genre in scorer.item_genres[item].nonzero()[:, 0].tolist():
        terms[f"genre {catalogue.genres[genre]}"] = scorer.genre_bias[genre]
    terms["item"] = scorer.item_bias[item]
    for side, drift in scorer.drifts.items():
        assert isinstance(drift, Drift)
        terms[f"{side} drift"] = drift.final()[user if side == "user" else item]
    terms["taste"] = scorer.taste(users, items)

    head, score = trained.model.head, scorer(users, items)
    values = torch.tensor([float(term) for term in terms.values()], device=trained.device)
    variance = None if score.variance is None else score.variance.expand_as(values)
    running = head.predict(Score(values.cumsum(0), variance), users.expand_as(values))
    chances = head.probabilities(score, users)[0].tolist() if head.scale.levels else []
    return Explanation(
        head.predict(score, users).item(),
        pd.DataFrame({"term": [*terms], "score": values.tolist(), "rating": running.tolist()}),
        pd.Series(chances, pd.Index(head.scale.values, name="level"), float, "probability"),
    )
