"""A model with less in it about its users."""

from dataclasses import replace

import torch

from starcast.errors import require
from starcast.inference.folding import learn_prior
from starcast.inference.trained import Trained
from starcast.models.factorization import Factorization
from starcast.models.model import RatingModel, altered, user_tables
from starcast.models.neighbours import Neighbours


def without_history(trained: Trained) -> Trained:
    """Nothing of who rated what, or when: no lists, no sums over them, and no time terms."""
    model, watching = trained.model, trained.watching
    require(
        not isinstance(model.scorer, Neighbours),
        "model=neighbours consists of its training ratings: add --with-history to export them",
    )
    if isinstance(model.scorer, Factorization):
        model = RatingModel(model.scorer.without_times(), model.head)
        trained = replace(trained, model=model)
        trained = replace(trained, prior=trained.prior or learn_prior(trained))
    watching = watching.estimated(watching.taste_slopes(*trained.taste()), *trained.taste())
    return replace(trained, watching=watching, history=None)


def without_users(trained: Trained) -> Trained:
    """Only the row for unknown users is left, and the prior by which anyone is folded in."""
    trained.factorization("--items-only")
    trained, last = without_history(trained), torch.tensor([-1])
    scorer, head = trained.factorization(""), trained.model.head
    model = RatingModel(scorer.of_users(last), altered(head, **user_tables(head, last)))
    watching = altered(trained.watching, **user_tables(trained.watching, last))
    catalogue = replace(trained.catalogue, users=trained.catalogue.users.slice(0, 0))
    return replace(trained, model=model, watching=watching, catalogue=catalogue)
