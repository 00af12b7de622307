"""Sets a chain up from a problem: the order of the ratings, the features and the terms."""

import logging
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.data.features import NAMED
from starcast.errors import require_at_least
from starcast.kernels import load
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead
from starcast.models.model import Batch
from starcast.models.ridge import condensed
from starcast.models.time_terms import Drift, WindowBias
from starcast.solvers.base import Problem
from starcast.solvers.context import ContextChain
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs import features
from starcast.solvers.gibbs.chain import Chain
from starcast.solvers.gibbs.cutpoints import Cutpoints
from starcast.solvers.gibbs.features import Design
from starcast.solvers.gibbs.layout import Layout, Shard, Transposition
from starcast.solvers.gibbs.ordering import piecewise, sort_by_time, stable_order
from starcast.solvers.gibbs.side import Effect, Side
from starcast.world import World

log = logging.getLogger("starcast")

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
    unrated: Tensor  # the other model rows
    in_use: list[Tensor]  # whether each block of `content_blocks` holds anything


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
    problem: Problem, scorer: Factorization, settings: GibbsSettings, kernels: str
) -> tuple[Chain, dict[str, Rows]]:
    """A chain at its starting point. The scorer gains the time terms that the chain samples."""
    world, draws = problem.world, Draws(problem, 0)
    kernel, passes = (load(kernels, name) for name in ("gibbs", "ratings"))
    user_counts, item_counts = problem.counts()
    # The chain's rows are those that have ratings.
    users, items = ((own > 0).cumsum(0).int() - 1 for own in (user_counts, item_counts))
    layouts = [Layout(own[own > 0], kernel, world) for own in (user_counts, item_counts)]
    by_user, item, train = layouts[0], layouts[0].other, problem.train
    if world.size > 1:
        train = train.apply(by_user.route(users.index_select(0, train.user)))
    order = stable_order(train.user)

    def arrange(shard: Shard) -> None:
        sort_by_time(rows := order[shard.ratings], train)
        item[shard.ratings] = items[train.item[rows]]

    by_user.each(arrange)
    by_item, own = Transposition(by_user, layouts[1]), by_user.owned[world.rank]
    layouts[1].other.copy_(
        by_item(torch.repeat_interleave(by_user.counts[own].int()).add_(own.start))
    )
    implicit = list(
        features.implicit_features(layouts[0], layouts[1], settings.rated_by, problem.seed_for(2))
    )
    content = content_blocks(problem, scorer)
    if not settings.side_features:
        content = [], [0 * block for block in content[1]]

    sides, rows = [], {}
    for n, name in enumerate(("user", "item")):
        layout, listed = layouts[n], (item, None) if name == "item" else None
        rated = (user_counts, item_counts)[n] > 0
        rows[name] = Rows(
            rated.nonzero()[:, 0], (~rated).nonzero()[:, 0], [own.any() for own in content[n]]
        )
        known = [block[rows[name].rated] for block in content[n]]
        ones = torch.ones(len(layout.counts), 1, device=problem.device)
        basic = [ones, features.activity(layout.counts)] if settings.rated_by else [ones]
        more = []
        if name == "item" and settings.side_features:
            others = [
                block
                for own, block in zip(*problem.dataset.items.columns, strict=True)
                if own.name not in NAMED
            ]
            more = [
                own.to(problem.device) for own in condensed(others, rows[name].rated.cpu().numpy())
            ]
        design = Design.of([*known, *basic, *implicit.pop(0), *more])

        effects = {}
        if getattr(scorer, f"{name}_bias").requires_grad:
            effects["bias"] = Effect(
                layout.shards, layout.owned, design, DEVIATIONS["bias"], None, listed
            )
        elif name == "item" and any(block.any() for block in known):
            effects["bias"] = Effect(
                layout.shards, layout.owned, Design.of(known), 1, None, listed, tied=True
            )
        if train.time is not None and getattr(settings, f"{name}_drift"):
            age = _add_drift(scorer, name, train, order, world)
            ages = (by_item(age), (item, age)) if name == "item" else (age, None)
            effects["drift"] = Effect(
                layout.shards, layout.owned, Design.of(basic), DEVIATIONS["drift"], *ages
            )
        if name == "user":
            effects |= _add_window_biases(scorer, train, order, layout, settings.moods)
        sides.append(
            Side(layout, design, effects, scorer.rank, settings.row_noise, kernel, passes, draws)
        )

    head = problem.model.head
    observed: Tensor | Cutpoints
    if isinstance(head, GaussianHead):
        observed = piecewise(lambda part: head.target(train.rating[part]), order)
    else:
        level = piecewise(lambda part: head.level(train.rating[part]).to(torch.uint8), order)
        observed = Cutpoints(
            head.cutpoints().detach(), level, by_user, settings.user_cutpoints, draws
        )
    context = ContextChain(problem, train.take(order)) if problem.model.context else None
    weight = None if train.weight is None else train.weight[order]
    return Chain(sides[0], sides[1], by_item, observed, context, weight), rows


def _add_drift(
    scorer: Factorization, name: str, train: Batch, order: Tensor, world: World
) -> Tensor:
    """Give the scorer a drift, and return each rating's age."""
    index, time = getattr(train, name), train.time
    assert time is not None
    drift = scorer.drifts[name] = Drift.spanning(
        len(getattr(scorer, f"{name}_bias")), index, time, world
    )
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
        bias, world = WindowBias.of_length(seconds, order.device), layout.world
        found, count, most = [], 0, min(room, layout.size / WINDOW_RATINGS)
        for shard in layout.shards:
            if count <= most:
                rows = order[shard.ratings]
                keys = bias.key(train.user[rows], train.time[rows])
                found.append(keys.unique_consecutive(return_counts=True))
                count += len(found[-1][0])
        ends = [0, *accumulate(world.each(count))]
        if (count := ends[-1]) > most:
            if room < layout.size / WINDOW_RATINGS:
                log.warning(
                    f"Left out the biases for time windows of {seconds:g} s or less, since there "
                    f"would be over {MAX_WINDOWS:,} windows"
                )
            return effects
        starts = accumulate((len(keys) for keys, _ in found), initial=ends[world.rank])
        shards = [
            own.regrouped(next(starts), sizes)
            for own, (_, sizes) in zip(layout.shards, found, strict=True)
        ]
        bias.keys = world.joined(torch.cat([bias.keys, *(keys for keys, _ in found)]))
        bias.effect = torch.zeros(count, device=order.device)
        scorer.window_biases.append(bias)
        # No features: an unseen window must have a mean of zero.
        design = Design.of([torch.zeros(count, 1, device=order.device)])
        owned = [slice(*own) for own in pairwise(ends)]
        effects[f"window{len(effects)}"] = Effect(
            shards, owned, design, DEVIATIONS["window"], timed
        )
        room -= count
    return effects
