"""The solver of `model=sequence`."""

import logging
import math
from dataclasses import dataclass, fields
from typing import Any, cast

import torch
from torch import Tensor

from starcast.errors import require, require_at_least
from starcast.models.context import pair_key
from starcast.models.factorization import Factorization
from starcast.models.heads import Head
from starcast.models.linalg import cross, jittered_cholesky
from starcast.models.sequence import Sequence, dated
from starcast.solvers.base import WARM_EPOCHS, WARM_RATE, Problem, Start
from starcast.solvers.descent import Descent, DescentSettings
from starcast.solvers.gibbs.assembly import GibbsSettings
from starcast.solvers.gibbs.solver import Gibbs
from starcast.solvers.sequence.loss import Step, loss
from starcast.solvers.sequence.stage_one import fit_factorization
from starcast.solvers.sequence.weighing import weigh
from starcast.solvers.sequence.windows import Windows
from starcast.threads import workers

log = logging.getLogger("starcast")

LEAST_STEPS = 8  # in an epoch, where the batch size is not set
BATCH = 2048
WARM_UP, COOL_DOWN = 0.03, 0.6  # shares of the fit


@dataclass
class StagedSettings(GibbsSettings, DescentSettings):  # type: ignore[misc]
    negatives: int
    horizon: int
    compile: bool

    def __post_init__(self) -> None:
        GibbsSettings.__post_init__(self)
        DescentSettings.__post_init__(self)
        require_at_least(1, "solver", negatives=self.negatives, horizon=self.horizon)


class Staged(Descent):
    """The set-up fits the factorization by Gibbs sampling, and the epochs train the transformer."""

    Settings = StagedSettings
    starts_warm = judges_lists = draws_contexts = True
    link, memory = Gibbs.link, (160, 128)
    settings: StagedSettings

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        require(scorer is Sequence, "model=sequence and solver=sequence only work together")
        if head.scale.rated:
            Gibbs.require(settings, Factorization, head, device)

    def __init__(self, problem: Problem, **arguments: Any) -> None:
        super().__init__(problem)
        self.settings = settings = StagedSettings(**arguments)
        self.scorer = scorer = cast(Sequence, problem.model.scorer)
        # Sorted, so that the order of the file decides nothing.
        rows = problem.train.apply(problem.world.joined)
        rows = rows.take(pair_key(rows.user, rows.item).argsort(stable=True))
        scorer.remember(rows)
        rows = self.rows = rows._replace(time=dated(rows.user, rows.time, scorer.user_last))
        self.windows = Windows(rows, len(scorer.user_count), scorer.user_items.shape[1])
        require(len(self.windows.user), "model=sequence needs users who have several ratings")

        self.derivatives = rows.rating.new_zeros(2, rows.size)
        if problem.model.head.scale.rated:
            log.info("Fitting the factorization, and its out-of-fold scores")
            chain = {own.name: getattr(settings, own.name) for own in fields(GibbsSettings)}
            with workers(problem.device):
                self.derivatives = fit_factorization(problem, rows, chain)
            self.kernels = problem.kernels(settings.kernels)
        self.drawn = (problem.counts()[1] + 1.0) ** 0.75
        self.drawn /= self.drawn.sum()
        self._cumulative = self.drawn.double().cumsum(0)

        self.epochs, learned = settings.epochs, scorer.learned()
        self._weighing = bool(problem.unseen and problem.unseen.size and problem.judge)
        if problem.earlier:
            self._take_over(problem.earlier)
            self.epochs, self.peak = problem.earlier.length(self.epochs, WARM_EPOCHS / 2), WARM_RATE
        elif not self._weighing:
            log.warning("Without validation rows, the transformer is not weighed, and may do harm")
        tokens = int(self.windows.size.sum())
        steps = math.ceil(tokens / (settings.batch_size or min(BATCH, tokens / LEAST_STEPS)))
        self.steps_per_epoch = max(min(steps, len(self.windows.user) // 2), 1)
        self._tokens = tokens / self.steps_per_epoch

        problem.model.requires_grad_(False)
        decayed, others = list[Tensor](), list[Tensor]()
        for table in learned.values():
            plain = table.dim() < 2 or table is scorer.transformer.scale
            (others if plain else decayed).append(table.requires_grad_(bool(table.numel())))
        self.optimize([{"params": decayed}, {"params": others, "weight_decay": 0.0}])
        if isinstance(self._optimizer, torch.optim.Adam) and problem.device.type == "cpu":
            for group in self._optimizer.param_groups:  # else a large catalogue is most of a step
                group["fused"] = group["fused"] is not False and not group["foreach"]
        self._loss = torch.compile(loss, dynamic=True) if settings.compile else loss

    @torch.no_grad()
    def _take_over(self, start: Start) -> None:
        own, earlier = self.scorer, cast(Sequence, start.model.scorer)
        for name, table in own.learned().items():
            if name != "from_features":
                table.copy_(earlier.get_parameter(name))
        own.weights.copy_(earlier.weights)
        # The features may have changed, so their weights are found again, to the same effect.
        known = start.known[1].to(self.problem.device)[:, None] > 0
        if own.item_features.shape[1]:
            features, effect = (
                own.item_features * known,
                earlier.item_features @ earlier.from_features,
            )
            factor = jittered_cholesky(cross(features, features))
            own.from_features.copy_(torch.cholesky_solve(cross(features, effect), factor))
        own.item_embedding.add_(earlier.item_vectors() - own.item_vectors()).mul_(known)

    def decay(self, progress: float) -> float:
        return min(progress / WARM_UP + 0.02, 1, (1 - progress) / COOL_DOWN)

    def step(self, epoch: int, index: int) -> Tensor:
        problem, settings = self.problem, self.settings
        if self.advance(epoch, index):
            self._generator = torch.Generator().manual_seed(problem.seed_for(1, epoch))
            self._batches = self.windows.cut(self.steps_per_epoch, self._generator)
        uniform = torch.rand(settings.negatives, generator=self._generator, dtype=torch.float64)
        negative = torch.searchsorted(self._cumulative[:-1], uniform.to(problem.device))
        windows = self._batches[index][problem.world.rank :: problem.world.size]
        # A process without windows still has to take part in the gradient's sum.
        share = problem.world.size / self._tokens * bool(len(windows))
        step = self._gather(windows if len(windows) else windows.new_zeros(1), negative)
        return self._loss(self.scorer, step, settings.horizon) * share

    def _gather(self, windows: Tensor, negative: Tensor) -> Step:
        own, rows = self.windows, self.rows
        at, real = own.places(windows, int(own.size[windows].max()) + self.settings.horizon)
        row = own.order[at]
        items, index = torch.cat([rows.item[row].flatten(), negative]).unique(return_inverse=True)
        assert rows.time is not None
        return Step(
            items,
            index[: row.numel()].view_as(row),
            self.scorer.level(rows.rating[row]),
            rows.time[row],
            real,
            self.derivatives[0, row],
            self.derivatives[1, row],
            at[:, 0] - own.starts[own.user[windows]],
            index[row.numel() :],
            (self.drawn[negative] * len(negative)).log(),
            own.rated_at(windows, negative) - at[:, :1],
        )

    def end_epoch(self, epoch: int) -> None:
        self.scorer.publish(states := self.scorer.states())
        if self._weighing:
            weigh(self.problem, self.scorer, states)
