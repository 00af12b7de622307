"""Stochastic gradient descent, one fused pass over the ratings a step."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from starcast import kernels
from starcast.errors import require, require_at_least
from starcast.kernels.interface import (
    BIAS_DECAY,
    BIAS_STEP,
    DECAY,
    OFFSET,
    STEP,
    TERMS,
    Schedule,
    SgdKernel,
    SgdRows,
    Slopes,
    factor_table,
)
from starcast.models.contracts import Costs
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, Score
from starcast.models.model import Batch, RatingModel
from starcast.models.penalty import ContentBiases
from starcast.solvers import objective
from starcast.solvers.base import WARM_EPOCHS, WARM_RATE, Problem, Solver, Start
from starcast.solvers.calibration import Calibration
from starcast.solvers.rotation import Rotation
from starcast.threads import parallel_map, pieces

SAMPLE = 1 << 14  # training ratings that the cutpoints are refitted on
BIAS_RATE = 0.15  # relative to the factors'
LEAST_CURVATURE = 0.1  # along a factor, relative to that along a bias: they grow during a pass
STABLE = 2.0  # the most that a step times a curvature may be
TABLE_POINTS = 129
TABLE_REACH = 8  # in standard units, as is the next
MAX_SLOPE = 6
OFFSETS, OFFSET_STEPS = 30, 10  # of a context, to each side; and to a standard unit
CATCH_UP = 0.4  # the rate of the one pass over the rows that were set aside


@dataclass
class SgdSettings(objective.Penalty):
    epochs: int
    patience: int | None
    lr: float
    init: float
    kernels: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "solver", epochs=self.epochs, patience=self.patience)
        require_at_least(1e-12, "solver", lr=self.lr, init=self.init)


def damped(step: Tensor, curvature: Tensor) -> Tensor:
    """A step that never passes the minimum of a quadratic with this curvature."""
    return step / (1 + step * curvature)


def _squared(head: Head) -> bool:
    """The kernels know this loss. Any other is looked up in a table, by level."""
    return type(head).loss is GaussianHead.loss


@torch.no_grad()
def _take_over(start: Start, model: RatingModel, counts: tuple[Tensor, Tensor]) -> None:
    """Copy a factorization's parameters. Rows that it did not know keep their first values."""
    own, earlier = (
        cast(Factorization, model.scorer),
        cast(Factorization, start.model.scorer).timeless(),
    )
    for side, known, count in zip(("user", "item"), start.known, counts, strict=True):
        rows = (known.to(count.device) > 0) & (count > 0)
        for name in (f"{side}_factors", f"{side}_bias"):
            getattr(own, name)[rows] = getattr(earlier, name)[rows]
    model.head.load_state_dict(start.model.head.state_dict())


class Sgd(Solver):
    """A row's step is lr * (its ratings + 50)^-0.4, and falls linearly to zero over the fit."""

    several_processes = starts_warm = True
    memory = (24, 12)
    economy = "Lower model.rank, or share the ratings among more GPUs with trainer.devices"
    Settings = SgdSettings

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        require(
            scorer is Factorization,
            f"solver=sgd needs model=factorization; {cls.other_for(scorer)}",
        )
        require(
            head.scale.levels or _squared(head),
            "on a continuous scale solver=sgd has the squared error only; use solver=autograd",
        )
        kernels.require_possible(settings["kernels"], device)

    def __init__(self, problem: Problem, **arguments: Any) -> None:
        super().__init__(problem)
        settings, head = SgdSettings(**arguments), problem.model.head
        settings.lr *= WARM_RATE if problem.earlier else 1
        scorer = cast(Factorization, problem.model.scorer)
        self.settings, self.epochs = settings, settings.epochs
        self.kernels = problem.kernels(settings.kernels)
        self.kernel: SgdKernel = kernels.load(self.kernels, "sgd")
        self.sample = problem.sample(SAMPLE)
        self.unit = head.unit()

        self.counts = counts = problem.counts()
        self.calibration = Calibration(problem)
        self.rotation = Rotation(problem.world, counts)
        with self.calibration.others() as rows:
            blocks = self.rotation.blocks(rows)
            self.schedules = [self._schedule(*own) if own[0].size else None for own in blocks]
        user_costs, item_costs = objective.costs(settings, self.unit)
        # In a block, a row has as many times its share of the ratings as there are blocks.
        shared, run = max(
            ((own.batch - 1, own.run) for own in self.schedules if own), default=(0, 1)
        )
        shared *= problem.world.size
        # A row expects `repeats` other updates at once, all computed from the same old value.
        # They add up, so they multiply the curvature that its step has to be safe for.
        self.repeats = [
            own * (n / problem.size) for own, n in zip(counts, (shared * run, shared), strict=True)
        ]
        self.users = self._side(scorer, "user", counts[0], user_costs, self.repeats[0])
        self.items = self._side(scorer, "item", counts[1], item_costs, self.repeats[1])
        self.batched = shared > 0
        generators = [problem.generator(0, side) for side in range(2)]
        regularizer = scorer.regularizer((user_costs, item_costs), counts)
        regularizer.start(settings.init * self.unit**0.5, generators)
        if start := problem.earlier:
            _take_over(start, problem.model, counts)
            self.epochs = start.length(self.epochs, WARM_EPOCHS)
        weight = (counts[1] > 0) / self.items.terms[:, BIAS_STEP].clamp(min=1e-9)
        self.content = ContentBiases(scorer, weight)
        self.steps = [side.terms[:, STEP].clone() for side in (self.users, self.items)]
        self.scorer = scorer

    def _schedule(self, rows: Batch, counts: tuple[Tensor, Tensor]) -> Schedule:
        head, seed = self.problem.model.head, self.problem.seed_for(1)
        target = cast(GaussianHead, head).target if _squared(head) else head.scale.level
        if context := self.problem.model.context:
            blank = Score(torch.zeros_like(rows.rating))
            offset, plain = (
                context(blank, rows.user, rows.item, rows.context).mean,
                target(rows.rating),
            )
            if not _squared(head):  # the table of slopes has a line for each level and offset
                step = (offset / self.unit * OFFSET_STEPS).round().clamp(-OFFSETS, OFFSETS)
                offset = -(step + OFFSETS) * head.scale.levels
            return self.kernel.schedule(rows.user, rows.item, plain - offset, counts, seed)
        schedule = self.kernel.schedule(rows.user, rows.item, rows.rating, counts, seed)
        parallel_map(lambda part: part.copy_(target(part)), pieces(schedule.target))
        return schedule

    def _side(
        self, scorer: Factorization, name: str, count: Tensor, cost: Costs, repeats: Tensor
    ) -> SgdRows:
        factors, bias = getattr(scorer, f"{name}_factors"), getattr(scorer, f"{name}_bias")
        table = factor_table(len(count), scorer.rank, count.device)
        factors.data = table[:, : scorer.rank]
        base, unit = self.settings.lr * (count + 50) ** -0.4, self.unit
        # Year and genre biases are learned through the item's, even where that is switched off.
        content = scorer.year_bias.requires_grad or scorer.genre_bias.requires_grad
        moves = bias.requires_grad or (name == "item" and content)
        terms = torch.zeros(len(count), TERMS, device=count.device)
        terms[:, DECAY] = cost.l2 + cost.row / count.clamp(min=1)
        terms[:, BIAS_DECAY] = cost.bias / count.clamp(min=1) * bias.requires_grad
        terms[:, STEP] = damped(base * unit, terms[:, DECAY])
        bias_step = BIAS_RATE * base * unit**2 * moves
        terms[:, BIAS_STEP] = damped(bias_step, terms[:, BIAS_DECAY] + repeats / unit**2)
        return SgdRows(table, bias.data, terms, cost.l1)

    @torch.no_grad()
    def step(self, epoch: int, index: int) -> None:
        slopes, turns = self._prepare(1 - epoch / self.epochs), len(self.schedules)
        for turn, block in enumerate(self.rotation.turns(self.users, self.items, epoch)):
            first, last = (1 - (epoch + own / turns) / self.epochs for own in (turn, turn + 1))
            if schedule := self.schedules[block]:
                self._pass(schedule, slopes, (first, last), epoch)
        self.content.split()
        model = self.problem.model
        if not _squared(model.head):
            model.head.refit(model.scores(self.sample).mean, self.sample.rating)
        self.calibration.update()
        if epoch + 1 == (self.problem.last_epoch or self.epochs) and len(self.calibration.aside):
            self._catch_up(self.calibration.rows, epoch)

    def rate(self, epoch: int) -> float:
        return self.settings.lr * (1 - epoch / self.epochs)

    def _catch_up(self, rows: Batch, epoch: int) -> None:
        """One pass over the rows that were set aside, in which a bias takes Newton's step."""
        for side, count in zip((self.users, self.items), self.counts, strict=True):
            newton = self.unit**2 / (count + self.settings.l2_bias).clamp(min=1) / CATCH_UP
            side.terms[:, BIAS_STEP] = newton * (side.terms[:, BIAS_STEP] > 0)
        counts = rows.user.bincount(), rows.item.bincount()
        self._pass(
            self._schedule(rows, counts), self._prepare(CATCH_UP), (CATCH_UP, CATCH_UP), epoch
        )
        self.content.split()

    def _pass(
        self, schedule: Schedule, slopes: Slopes | None, rates: tuple[float, float], epoch: int
    ) -> None:
        seed = self.problem.seed_for(2, epoch)
        self.kernel.sgd_pass(schedule, self.users, self.items, slopes, rates, seed)

    def _curvature(self, other: SgdRows, counts: Tensor) -> Tensor:
        """A typical rating's, along its steepest direction: about the top eigenvalue of qq'."""
        moment = other.factors.T @ (other.factors * (counts / self.problem.size)[:, None])
        steepest = torch.linalg.vector_norm(moment @ moment).sqrt()
        return (steepest / self.unit).clamp(min=LEAST_CURVATURE) / self.unit

    def _prepare(self, rate: float) -> Slopes | None:
        """Bring the rows' terms, and the table of the head's gradient, up to date."""
        self.items.terms[:, OFFSET] = self.scorer.content_bias()
        # A rating's curvature along p is |q|^2, so steps have to shrink if the factors grow.
        sides = self.users, self.items
        for n, (own, other, step) in enumerate(zip(sides, sides[::-1], self.steps, strict=True)):
            if self.batched:
                step = damped(
                    step, rate * self.repeats[n] * self._curvature(other, self.counts[1 - n])
                )
            longest = torch.linalg.vector_norm(other.factors, dim=1).max()
            own.terms[:, STEP] = step.minimum(STABLE * self.unit**2 / (rate * longest**2))
        head = self.problem.model.head
        if _squared(head):
            return None
        reach, limit = TABLE_REACH * self.unit, MAX_SLOPE / self.unit
        scores = torch.linspace(-reach, reach, TABLE_POINTS, device=self.problem.device)
        most = OFFSETS if self.problem.model.context else 0
        offsets = torch.arange(-most, most + 1, device=scores.device) * (self.unit / OFFSET_STEPS)
        table = head.loss_slopes((offsets[:, None] + scores).view(-1)).unflatten(
            1, (-1, TABLE_POINTS)
        )
        return Slopes(table.transpose(0, 1).flatten(0, 1).clamp(-limit, limit), reach)
