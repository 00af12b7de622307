"""Everything that a saved model consists of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from starcast.data.history import History
from starcast.data.ratings import Ratings
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.catalogue import Catalogue
from starcast.models.factorization import Factorization
from starcast.models.model import Batch, RatingModel
from starcast.models.watching import Watching
from starcast.threads import workers


@dataclass(frozen=True)
class Trained:
    """The modules lie on `device`. An export may have no history."""

    model: RatingModel
    watching: Watching
    catalogue: Catalogue
    history: History | None
    device: torch.device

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
