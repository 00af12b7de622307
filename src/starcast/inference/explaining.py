"""One prediction, taken apart."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from starcast.data.features import NAMED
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


def _with_features(terms: dict[str, Tensor], trained: Trained, item: int) -> dict[str, Tensor]:
    """What the item's further columns explain of its bias is named, and taken out of it."""
    content, found = trained.content.get("item"), {}
    for name, term in terms.items():
        if name == "item" and content and item < len(content.terms) - 1:
            for feature, part in zip(content.schema, content.terms[item].tolist(), strict=True):
                if part and feature.name not in NAMED:
                    found[f"feature {feature.name}"], term = torch.tensor(part), term - part
        found[name] = term
    return found


def explain(trained: Trained, user: int, item: int) -> Explanation:
    scorer, head = trained.model.scorer, trained.model.head
    if not isinstance(scorer, Explains):
        raise StarcastError("explain needs model=factorization, or a scorer with a `terms` method")
    users, items = (torch.tensor([index], device=trained.device) for index in (user, item))
    terms = {"baseline": torch.zeros_like(users)}
    terms |= scorer.terms(users, items, DataDescription(trained.catalogue, head.scale))
    terms = _with_features(terms, trained, item)
    score = trained.model(Batch(users, items, users, None))
    if context := trained.model.context:
        own = context.terms(users, items, None)[0]
        for feature, index, term in zip(
            trained.catalogue.contexts, context.usual, own, strict=True
        ):
            terms |= {f"context {feature.name}": term} if index else {}
        if len(context.pairs):
            terms["this pair"] = score.mean - sum(float(term) for term in terms.values())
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
