"""Everything that a saved model consists of."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from starcast.data.history import History, Lists
from starcast.data.ratings import Ratings
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.catalogue import Catalogue
from starcast.models.factorization import Factorization
from starcast.models.model import Batch, RatingModel
from starcast.models.watching import Watching
from starcast.threads import workers


class UserPrior(NamedTuple):
    """A new user's (factors, bias) = features @ slopes + root @ z, with z standard normal."""

    slopes: Tensor
    root: Tensor


@dataclass(frozen=True)
class Trained:
    """The modules lie on `device`.

    An export may have no history. It then has the `prior`, which is otherwise learned when needed.
    """

    model: RatingModel
    watching: Watching
    catalogue: Catalogue
    history: History | None
    device: torch.device
    prior: UserPrior | None = None

    @classmethod
    def finish(
        cls, model: RatingModel, catalogue: Catalogue, history: History | None, device: torch.device
    ) -> "Trained":
        """Add the would-watch part to a fitted model. It is fitted on the CPU."""
        with workers(torch.device("cpu")):
            counts = map(torch.from_numpy, catalogue.row_counts)
            watching = Watching.fit(history.fitted if history else None, *counts)
        model = model.to(device).eval().requires_grad_(False)
        return cls(model, watching.to(device), catalogue, history, device)

    @cached_property
    def timeless(self) -> RatingModel:
        """A model that predicts the same for pairs without a time, with less work."""
        scorer = self.model.scorer
        plain = scorer.timeless() if isinstance(scorer, Factorization) else scorer
        return RatingModel(plain, self.model.head).eval()

    def taste(self) -> tuple[Tensor, Tensor]:
        """Each user row's factors, if the scorer has any, and number of ratings."""
        counts = torch.from_numpy(self.catalogue.row_counts[0]).to(self.watching.evidence)
        scorer = self.model.scorer
        if not isinstance(scorer, Factorization):
            return counts.new_zeros(len(counts), 0), counts
        return torch.column_stack([scorer.user_factors, scorer.user_bias]), counts

    def watch_factors(self, user: np.ndarray, rated: Lists, more: np.ndarray) -> Tensor:
        """For users known to have `rated` these items, and so many `more` of their fitted ones."""
        rows, counts = torch.from_numpy(user).to(self.device), self.catalogue.row_counts[0][user]
        own = self.watching.user_factors[rows]
        share = torch.from_numpy(more / counts.clip(min=1)).to(own)
        unlisted = torch.from_numpy(more).to(own), own * share[:, None]
        return self.watching.for_users(rated, unlisted).user_factors

    def factorization(self, purpose: str) -> Factorization:
        scorer = self.model.scorer
        require(isinstance(scorer, Factorization), f"{purpose} needs model=factorization")
        assert isinstance(scorer, Factorization)
        return scorer

    def predict(self, ratings: Ratings, probabilities: bool = False) -> list[np.ndarray]:
        """Predictions, and on request probabilities."""
        model = self.timeless if ratings.time is None else self.model
        with enough_memory("Predict fewer pairs at a time, or on the CPU."), workers(self.device):
            head, scores = model.head, model.scores(batch := Batch.of(ratings, self.device))

            def predict(rows: slice) -> tuple[Tensor, ...]:
                score, user = scores.take(rows), batch.user[rows]
                chances = (head.probabilities(score, user),) if probabilities else ()
                return head.predict(score, user), *chances

            return [part.cpu().numpy() for part in batch.map(predict)]
