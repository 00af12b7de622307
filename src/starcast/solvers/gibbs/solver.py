"""The Gibbs sampler as a solver: a step is one pass, and an epoch is a window of the average."""

import math
from typing import Any, cast

import torch

from starcast import kernels
from starcast.errors import require
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead
from starcast.solvers.base import Problem, Solver
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs import warm
from starcast.solvers.gibbs.assembly import GibbsSettings, assemble
from starcast.solvers.gibbs.average import Average

NEWCOMER_ROWS = 1 << 15
SETTLING_SWEEPS = 3  # with the priors fixed, so that they do not learn from the starting point


class Gibbs(Solver):
    """During burn-in the model is the latest window alone; after it, the average of all since."""

    overfits = False
    several_processes = weighs = draws_contexts = starts_warm = True
    link = "probit"
    memory = (40, 64)
    remedy = "try another seed, or solver=sgd"
    economy = (
        "Share the ratings among more GPUs with trainer.devices, or use solver=sgd. With many "
        "users or items, lower model.rank and solver.rated_by"
    )
    Settings = GibbsSettings

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        require(
            scorer is Factorization,
            f"solver=gibbs needs model=factorization; {cls.other_for(scorer)}",
        )
        require(
            type(head) in (OrdinalHead, GaussianHead),
            "solver=gibbs samples the built-in heads only; use solver=sgd or solver=autograd",
        )
        require(
            head.link == "probit",
            f"solver=gibbs needs the probit link; for {head.link} use solver=sgd or autograd",
        )
        kernels.require_possible(settings["kernels"], device)

    @classmethod
    def lasting(cls, settings: dict[str, Any], epochs: int) -> dict[str, int]:
        return {"sweeps": epochs * settings["sweeps_per_epoch"]}

    @classmethod
    def inputs(cls, settings: dict[str, Any], scorer: set[str]) -> set[str]:
        timed = any(settings[key] for key in ("moods", "user_drift", "item_drift"))
        features = scorer if settings["side_features"] else set()
        return features | ({"times"} if timed else set())

    @torch.no_grad()
    def __init__(self, problem: Problem, **arguments: Any) -> None:
        super().__init__(problem)
        settings, head = GibbsSettings(**arguments), problem.model.head
        scorer = cast(Factorization, problem.model.scorer)
        self.steps_per_epoch = settings.sweeps_per_epoch
        self.epochs = math.ceil(settings.sweeps / self.steps_per_epoch)
        self.burn_in_epochs = math.ceil(settings.burn_in / self.steps_per_epoch)
        self.kernels = problem.kernels(settings.kernels)
        self.chain, rows = assemble(problem, scorer, settings, self.kernels)
        self.average = Average(self.chain, rows, scorer, head, problem.sample(NEWCOMER_ROWS))
        self.warm, self._skipped = None, 0
        if start := problem.earlier:
            epochs = start.length(self.epochs, warm.LEAST_SHARE)
            self.warm = warm.Warm(start, self.average, epochs / self.epochs, Draws(problem, 0, 1))
            self.epochs, self.burn_in_epochs = epochs, 0
            self._skipped = min(warm.BURN_IN, self.steps_per_epoch - 2)

    @torch.no_grad()
    def step(self, epoch: int, index: int) -> None:
        number = epoch * self.steps_per_epoch + index
        self.chain.iterate(number >= SETTLING_SWEEPS, Draws(self.problem, number + 1))
        if number >= self._skipped:
            self.average.add()

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> None:
        self.average.close_window(1 / max(epoch + 1 - self.burn_in_epochs, 1))
        if self.warm and epoch + 1 == self.epochs:
            self.warm.blend()

    def ratings_per_epoch(self) -> int:
        return self.steps_per_epoch * self.problem.size

    def state_dict(self) -> dict[str, Any]:
        return {"chain": self.chain.state_dict(), "means": self.average.means}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own, given = self.chain.state_dict(), dict(state["chain"])
        for key in (key for key in given if key.endswith("shrinkage")):
            # Format 1 lacks the blocks of an item's further columns, which come last.
            given[key] = torch.cat([given[key].to(own[key]), own[key][len(given[key]) :]])
        self.chain.load_state_dict(given)
        means = self.average.means = {
            k: v.to(self.problem.device) for k, v in state["means"].items()
        }
        if "item.weights" in means:
            means["item.weights"] = means["item.weights"][: self.average.named]
