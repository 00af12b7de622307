"""A model with less in it about its users."""

from dataclasses import replace

import torch

from starcast.errors import require
from starcast.inference.folding import learn_prior
from starcast.inference.trained import Trained
from starcast.models.contracts import HasTimeTerms
from starcast.models.model import altered, with_rows


def without_history(trained: Trained) -> Trained:
    """Nothing of who rated what, or when: no lists, no sums over them, and no time terms."""
    model, exposure = trained.model.without_pairs(), trained.exposure
    trained = replace(trained, model=model)
    require(
        not getattr(model.scorer, "holds_ratings", False),
        "this model consists of its training ratings: add --with-history to export them",
    )
    if isinstance(model.scorer, HasTimeTerms):
        trained = replace(trained, model=altered(model, scorer=model.scorer.without_times()))
    if trained.folds_in:
        trained = replace(trained, prior=trained.prior or learn_prior(trained))
    exposure = exposure.estimated(exposure.taste_slopes(*trained.taste()), *trained.taste())
    return replace(trained, exposure=exposure, history=None, ledger=None)


def without_users(trained: Trained) -> Trained:
    """Only the row for unknown users is left, and the prior by which anyone is folded in."""
    trained.factorization("--items-only")
    trained, last = without_history(trained), torch.tensor([-1])
    model = with_rows("user", trained.model, last)
    catalogue = replace(trained.catalogue, users=trained.catalogue.users.slice(0, 0), attributes=())
    content = {side: own for side, own in trained.content.items() if side != "user"}
    exposure = with_rows("user", trained.exposure, last)
    return replace(trained, model=model, exposure=exposure, catalogue=catalogue, content=content)
