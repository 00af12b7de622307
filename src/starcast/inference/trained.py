"""Everything that a saved model consists of."""

import copy
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from starcast import parts
from starcast.data import contexts
from starcast.data.catalogue import Catalogue
from starcast.data.history import Csr, History
from starcast.data.ledger import Ledger
from starcast.data.ratings import Ratings
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.content import describe_rows
from starcast.models.content import Content
from starcast.models.contracts import Bilinear, HasFactors, HasTimeTerms, IsBilinear
from starcast.models.exposure import Exposure, popularity
from starcast.models.factorization import Factorization
from starcast.models.model import Batch, RatingModel, altered
from starcast.threads import workers

log = logging.getLogger("starcast")

FORMAT_1_EXPOSURE = {
    "name": "low_rank",
    "rank": 64,
    "shrinkage": 25.0,
    "damping": 0.25,
    "leverage": 0.0,
    "iterations": 3,
    "popularity": 1.0,
}


def fit_exposure(
    fitter: Callable[..., Exposure], catalogue: Catalogue, history: History | None
) -> Exposure:
    """On the CPU. Without a history there is only popularity."""
    counts = [torch.from_numpy(own) for own in catalogue.row_counts]
    if not history:
        return popularity(*counts)
    with workers(torch.device("cpu")):
        exposure = fitter(history.fitted.part(slice(0, len(counts[0]))), *counts)
    require(isinstance(exposure, Exposure), "an exposure model must return a starcast.Exposure")
    return exposure.float()


def _named(model: RatingModel) -> Callable[..., Exposure]:
    """A stored name never imports the user's code."""
    stated = dict(model.arguments.get("exposure", FORMAT_1_EXPOSURE))
    if (name := stated.pop("name")) not in parts.built_in("exposure"):
        log.warning(f"Fitting the default exposure model in the place of {name}")
        name, stated = "low_rank", parts.defaults("exposure", "low_rank")
    return parts.locate(parts.built_in("exposure")[name])(**stated)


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
    exposure: Exposure
    catalogue: Catalogue
    history: History | None
    device: torch.device
    prior: UserPrior | None = None
    content: Mapping[str, Content] = field(default_factory=dict)  # by side
    ledger: Callable[[], Ledger] | None = None  # reads the ratings, where they were kept

    @classmethod
    def finish(
        cls,
        model: RatingModel,
        catalogue: Catalogue,
        history: History | None,
        device: torch.device,
        exposure: Exposure | None = None,
    ) -> "Trained":
        """Add the content model to a fitted model, and the exposure model that it names."""
        exposure = copy.deepcopy(exposure) or fit_exposure(_named(model), catalogue, history)
        model = model.to(device).eval().requires_grad_(False)
        content = describe_rows(model, catalogue, exposure)
        return cls(model, exposure.to(device), catalogue, history, device, None, content)

    def share(self) -> float | None:
        """Of the ratings that its run was given, those that it was fitted on; None if not known."""
        if "share" in self.model.arguments or not self.history:  # format 1 does not say
            return self.model.arguments.get("share")
        fitted = len(self.history.fitted.members)
        return fitted / (fitted + len(self.history.held_out.members))

    def worth(self) -> dict[str, float]:
        """The share of the biases, and of the taste, that each feature explains."""
        return {
            f"worth/{part}/{side}/{feature.name}": share
            for side, content in self.content.items()
            for part, shares in zip(("bias", "taste"), content.worth.T.tolist(), strict=False)
            for feature, share in zip(content.schema, shares, strict=True)
        }

    def in_context(self, given: Mapping[str, object] | None) -> "Trained":
        """With this as the context of every pair that has none."""
        if not given:
            return self
        usual = torch.from_numpy(contexts.stated(self.catalogue.contexts, given)).long()
        assert self.model.context is not None
        context = altered(self.model.context, usual=usual.to(self.device))
        return replace(self, model=altered(self.model, context=context))

    @cached_property
    def timeless(self) -> RatingModel:
        """A model that predicts the same for pairs without a time, with less work."""
        scorer = self.model.scorer
        return (
            altered(self.model, scorer=scorer.timeless())
            if isinstance(scorer, HasTimeTerms)
            else self.model
        )

    @cached_property
    def bilinear(self) -> Bilinear | None:
        scorer = self.timeless.scorer
        return (
            scorer.bilinear() if isinstance(scorer, IsBilinear) and not self.model.context else None
        )

    def factors(self) -> tuple[Tensor, Tensor]:
        """The users' vectors and the items', of length 0 if the scorer has none."""
        if isinstance(self.model.scorer, HasFactors):
            return self.model.scorer.factors()
        users, items = (
            self.exposure.evidence.new_zeros(len(n), 0) for n in self.catalogue.row_counts
        )
        return users, items

    def taste(self) -> tuple[Tensor, Tensor]:
        """Each user row's vector, and number of ratings."""
        return self.factors()[0], torch.from_numpy(self.catalogue.row_counts[0]).to(
            self.exposure.evidence
        )

    def exposure_factors(self, user: np.ndarray, rated: Csr, more: np.ndarray) -> Tensor:
        """For users known to have `rated` these items, and so many `more` of their fitted ones."""
        rows, counts = torch.from_numpy(user).to(self.device), self.catalogue.row_counts[0][user]
        own = self.exposure.user_factors[rows]
        share = torch.from_numpy(more / counts.clip(min=1)).to(own)
        unlisted = torch.from_numpy(more).to(own), own * share[:, None]
        return self.exposure.for_users(rated, unlisted).user_factors

    def factorization(self, purpose: str) -> Factorization:
        """For what is defined in terms of the factorization's own tables."""
        require(self.folds_in, f"{purpose} needs model=factorization")
        return cast(Factorization, self.model.scorer)

    @property
    def folds_in(self) -> bool:
        return isinstance(self.model.scorer, Factorization)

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
