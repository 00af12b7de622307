"""The factorization, and what it leaves for the transformer to correct."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from starcast.models.model import Batch
from starcast.solvers.base import Problem
from starcast.solvers.gibbs.solver import Gibbs

FOLDS = 4
FOLD_SWEEPS = {"sweeps": 40, "burn_in": 10}  # at most


@torch.no_grad()
def fit_factorization(problem: Problem, rows: Batch, settings: dict[str, Any]) -> Tensor:
    """Fit the model to all the training `rows`, and return their `Head.derivatives`: [2, rows].

    Those are taken at out-of-fold scores, since the model's own residuals are too small; and
    without times, since a time-window bias knows the ratings that follow.
    """
    world, found = problem.world, rows.rating.new_zeros(2, rows.size)

    def fitted(own: Batch, problem: Problem, settings: dict[str, Any]) -> Problem:
        own = own.take(world.share(own.size))
        dataset = replace(problem.dataset, train=own.ratings())
        Gibbs(problem := replace(problem, dataset=dataset, train=own), **settings).run()
        return problem

    fold = torch.randperm(rows.size, generator=torch.Generator().manual_seed(problem.seed_for(5)))
    short = settings | {key: min(settings[key], most) for key, most in FOLD_SWEEPS.items()}
    for number in range(FOLDS if rows.size >= 2 * FOLDS else 0):
        held = (fold % FOLDS == number).to(problem.device)
        blank = replace(problem, model=copy.deepcopy(problem.model), earlier=None)
        model, own = fitted(rows.take(~held), blank, short).model, rows.take(held)
        score = model.scores(own._replace(time=None))
        found[:, held] = torch.stack(model.head.derivatives(score, own.rating, own.user))
    fitted(rows, problem, settings)
    return found if rows.weight is None else found * rows.weight
