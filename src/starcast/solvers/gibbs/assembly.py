"""Sets a chain up from a problem: the order of the ratings, the features and the terms."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.errors import require_at_least
from starcast.kernels.interface import GibbsKernel
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead
from starcast.models.model import Batch
from starcast.models.time_terms import Drift, WindowBias
from starcast.solvers.base import Problem
from starcast.solvers.gibbs import features
from starcast.solvers.gibbs.chain import Chain
from starcast.solvers.gibbs.cutpoints import Cutpoints
from starcast.solvers.gibbs.draws import Draws
from starcast.solvers.gibbs.features import Design
from starcast.solvers.gibbs.layout import Layout, Shard
from starcast.solvers.gibbs.ordering import piecewise, sort_by_time, stable_order
from starcast.solvers.gibbs.side import Effect, Side
from starcast.threads import parallel_map

DEVIATIONS = {"bias": 0.4, "drift": 0.05, "window": 0.15}  # of each kind of effect, at the start
WINDOW_RATINGS = 2  # on average; with fewer, a window bias cannot be told from noise
MAX_WINDOWS = 1 << 24  # about 1 GB


@dataclass
class GibbsSettings:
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
    user_counts, item_counts = problem.counts()
    # The chain's rows are those that have ratings.
    items = (item_counts > 0).cumsum(0).int() - 1
    order, item = stable_order(train.user), torch.empty_like(train.item)
    by_user = Layout(user_counts[user_counts > 0], item, kernel.PIECE, problem.world)

    def arrange(shard: Shard) -> None:
        sort_by_time(rows := order[shard.ratings], train)
        item[shard.ratings] = items[train.item[rows]]

    parallel_map(arrange, by_user.shards)
    by_item = stable_order(item)
    user = torch.repeat_interleave(by_user.counts.int()).index_select(0, by_item)
    layouts = by_user, Layout(item_counts[item_counts > 0], user, kernel.PIECE, problem.world)
    implicit = list(features.implicit_features(*layouts, settings.rated_by, problem.seed_for(2)))
    content = content_blocks(problem, scorer)
    if not settings.side_features:
        content = [], [0 * block for block in content[1]]

    sides, rows = [], {}
    for n, name in enumerate(("user", "item")):
        layout, listed = layouts[n], (item, None) if name == "item" else None
        rows[name] = Rows((user_counts, item_counts)[n].nonzero()[:, 0], content[n])
        known = [block[rows[name].rated] for block in content[n]]
        ones = torch.ones(len(layout.counts), 1, device=problem.device)
        basic = [ones, features.activity(layout.counts)] if settings.rated_by else [ones]
        design = Design.of([*known, *basic, *implicit.pop(0)])

        effects = {}
        if getattr(scorer, f"{name}_bias").requires_grad:
            effects["bias"] = Effect(layout.shards, design, DEVIATIONS["bias"], None, listed)
        elif name == "item" and any(block.any() for block in known):
            effects["bias"] = Effect(layout.shards, Design.of(known), 1, None, listed, tied=True)
        if train.time is not None and getattr(settings, f"{name}_drift"):
            age = _add_drift(scorer, name, train, order)
            own = (age.index_select(0, by_item), (item, age)) if name == "item" else (age, None)
            effects["drift"] = Effect(layout.shards, Design.of(basic), DEVIATIONS["drift"], *own)
        if name == "user":
            effects |= _add_window_biases(scorer, train, order, layout, settings.moods)
        sides.append(Side(layout, design, effects, scorer.rank, settings.row_noise, kernel, draws))

    head = problem.model.head
    observed: Tensor | Cutpoints
    if isinstance(head, GaussianHead):
        observed = piecewise(lambda part: head.target(train.rating[part]), order)
    else:
        level = piecewise(lambda part: head.level(train.rating[part]).to(torch.uint8), order)
        observed = Cutpoints(
            head.cutpoints().detach(), level, by_user, settings.user_cutpoints, draws
        )
    return Chain(sides[0], sides[1], by_item, observed), rows


def _add_drift(scorer: Factorization, name: str, train: Batch, order: Tensor) -> Tensor:
    """Give the scorer a drift, and return each rating's age."""
    index, time = getattr(train, name), train.time
    assert time is not None
    drift = scorer.drifts[name] = Drift.spanning(len(getattr(scorer, f"{name}_bias")), index, time)
    return piecewise(lambda rows: drift.age(index[rows], time[rows]), order)


def _add_window_biases(
    scorer: Factorization, train: Batch, order: Tensor, layout: Layout, lengths: list[float]
) -> dict[str, Effect]:
    """From the longest window down, for as long as windows hold several ratings each."""
    effects: dict[str, Effect] = {}
    room, timed = MAX_WINDOWS, None
    if train.time is not None and train.time.isnan().any():
        timed = (~train.time.isnan())[order].float()  # a rating without a time has no window bias
    for seconds in lengths if train.time is not None else []:
        assert train.time is not None
        bias, shards, keys, count = WindowBias.of_length(seconds, order.device), [], [], 0
        for shard in layout.shards:
            rows = order[shard.ratings]
            own, sizes = bias.key(train.user[rows], train.time[rows]).unique_consecutive(
                return_counts=True
            )
            shards.append(shard.regrouped(count, sizes))
            keys.append(own)
            if (count := count + len(own)) > min(room, train.size / WINDOW_RATINGS):
                return effects
        bias.keys, bias.effect = torch.cat(keys), torch.zeros(count, device=order.device)
        scorer.window_biases.append(bias)
        # No features: an unseen window must have a mean of zero.
        design = Design.of([torch.zeros(count, 1, device=order.device)])
        effects[f"window{len(effects)}"] = Effect(shards, design, DEVIATIONS["window"], timed)
        room -= count
    return effects
