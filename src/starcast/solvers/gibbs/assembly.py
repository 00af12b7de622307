"""Sets a chain up from a problem: the order of the ratings, the features and the terms."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.errors import require_at_least
from starcast.kernels.interface import GibbsKernel
from starcast.models.factorization import Factorization
from starcast.models.heads import OrdinalHead
from starcast.models.model import Batch
from starcast.models.time_terms import Drift, Mood
from starcast.solvers.base import Problem
from starcast.solvers.gibbs import features
from starcast.solvers.gibbs.chain import Chain
from starcast.solvers.gibbs.cutpoints import Cutpoints
from starcast.solvers.gibbs.draws import Draws
from starcast.solvers.gibbs.features import Design
from starcast.solvers.gibbs.layout import Layout
from starcast.solvers.gibbs.side import Effect, Side

DEVIATIONS = {"bias": 0.4, "drift": 0.05, "mood": 0.15}  # of each kind of effect, at the start


@dataclass
class GibbsSettings:
    name: str
    sweeps: int
    burn_in: int
    sweeps_per_epoch: int
    patience: int | None
    rated_by: int
    side_features: bool
    row_noise: bool
    user_cutpoints: bool
    user_drift: bool
    item_drift: bool
    moods: list[float]
    kernels: str

    def __post_init__(self) -> None:
        require_at_least(1, "solver", sweeps=self.sweeps, patience=self.patience)
        require_at_least(2, "solver", sweeps_per_epoch=self.sweeps_per_epoch)
        require_at_least(0, "solver", burn_in=self.burn_in, rated_by=self.rated_by)
        require_at_least(10, "solver", moods=min(self.moods, default=None))
        self.moods = sorted(self.moods, reverse=True)


class Rows(NamedTuple):
    """How one side of a chain relates to the model's rows."""

    rated: Tensor  # the model row of each chain row
    content: list[Tensor]  # feature blocks, for all model rows


def content_blocks(problem: Problem, scorer: Factorization) -> tuple[list[Tensor], list[Tensor]]:
    """User attributes; years, then genres. A bias that is switched off has a block of zeros."""
    attributes = [torch.as_tensor(b, device=problem.device) for b in problem.dataset.users.blocks]
    years = features.year_steps(len(scorer.year_bias), problem.device)[scorer.item_year]
    genres = scorer.item_genres.float()
    return attributes, [
        years * scorer.year_bias.requires_grad,
        genres * scorer.genre_bias.requires_grad,
    ]


def assemble(
    problem: Problem, scorer: Factorization, settings: GibbsSettings, kernel: GibbsKernel
) -> tuple[Chain, dict[str, Rows]]:
    """A chain at its starting point. The scorer gains the time terms that the chain samples."""
    train, draws = problem.train, Draws(problem, 0)
    if train.time is not None:
        train = train.take(train.time.argsort(stable=True))
    train = train.take(train.user.argsort(stable=True))
    by_item = train.item.argsort(stable=True).int()

    user_counts, item_counts = problem.counts()
    user = ((user_counts > 0).cumsum(0).int() - 1).index_select(0, train.user)
    item = ((item_counts > 0).cumsum(0).int() - 1).index_select(0, train.item)
    layouts = (
        Layout(user_counts[user_counts > 0], item, kernel.PIECE, problem.world),
        Layout(item_counts[item_counts > 0], user[by_item], kernel.PIECE, problem.world),
    )
    rated_by = features.who_rated_what(*layouts, settings.rated_by, problem.seed_for(2))
    content = content_blocks(problem, scorer)
    if not settings.side_features:
        content = [], [0 * block for block in content[1]]

    sides, rows = [], {}
    for n, name in enumerate(("user", "item")):
        layout, group, order = layouts[n], (user, item)[n], (None, by_item)[n]
        rows[name] = Rows((user_counts, item_counts)[n].nonzero()[:, 0], content[n])
        known = [block[rows[name].rated] for block in content[n]]
        ones = torch.ones(len(layout.counts), 1, device=problem.device)
        basic = [ones, features.activity(layout.counts)] if settings.rated_by else [ones]
        design = Design.of([*known, *basic, *rated_by[n]])

        effects = {}
        if getattr(scorer, f"{name}_bias").requires_grad:
            effects["bias"] = Effect(layout, order, group, None, design, DEVIATIONS["bias"])
        elif name == "item" and any(block.any() for block in known):
            effects["bias"] = Effect(layout, order, group, None, Design.of(known), 1, tied=True)
        if train.time is not None and getattr(settings, f"{name}_drift"):
            index = getattr(train, name)
            drift = scorer.drifts[name] = Drift.spanning(
                len(getattr(scorer, f"{name}_bias")), index, train.time
            )
            age = drift.age(index, train.time)
            effects["drift"] = Effect(
                layout, order, group, age, Design.of(basic), DEVIATIONS["drift"]
            )
        if name == "user":
            effects |= _moods(scorer, train, layout, settings.moods)
        sides.append(Side(layout, design, effects, scorer.rank, settings.row_noise, kernel, draws))

    head = problem.model.head
    observed: Tensor | Cutpoints = head.target(train.rating)
    if isinstance(head, OrdinalHead):
        level, shared = head.level(train.rating).int(), head.cutpoints().detach()
        observed = Cutpoints(shared, level, layouts[0], settings.user_cutpoints, draws)
    return Chain(sides[0], sides[1], by_item, observed), rows


def _moods(
    scorer: Factorization, train: Batch, layout: Layout, windows: list[float]
) -> dict[str, Effect]:
    effects = {}
    for number, seconds in enumerate(windows if train.time is not None else []):
        assert train.time is not None
        mood = Mood.covering(seconds, train.user, train.time)
        scorer.moods.append(mood)
        group = mood.find(train.user, train.time)[0].int()
        # No features: an unseen window must have a mean of zero.
        design = Design.of([torch.zeros(len(mood.keys), 1, device=group.device)])
        effects[f"mood{number}"] = Effect(layout, None, group, None, design, DEVIATIONS["mood"])
    return effects
