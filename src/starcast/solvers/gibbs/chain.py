"""One sweep of the Gibbs sampler.

    latent(u, i) ~ N(score(u, i), 1 / (precision * user precision * item precision))

The Gaussian head observes the latent value; the ordinal head observes the interval it lies in.
"""

from functools import partial

import torch
from torch import Tensor, nn

from starcast.kernels.interface import GibbsKernel
from starcast.solvers.gibbs import cutpoints, side
from starcast.solvers.gibbs.draws import Draws
from starcast.solvers.gibbs.layout import Shard

SETTLING_SWEEPS = 3  # with the priors fixed, so that they do not learn from the starting point


class Chain(nn.Module):
    """`target` lists the ratings by user, and `by_item` reorders that list by item."""

    precision: Tensor

    def __init__(
        self,
        users: side.Side,
        items: side.Side,
        by_item: Tensor,
        observed: Tensor | cutpoints.Cutpoints,
        kernel: GibbsKernel,
    ) -> None:
        super().__init__()
        self.users, self.items, self.by_item = users, items, by_item
        self.observed, self.kernel = observed, kernel
        self.register_buffer("precision", torch.ones(1, device=by_item.device))
        self.error = torch.empty(len(by_item), device=by_item.device)

    def sweep(self, number: int, draws: Draws) -> None:
        users, items, observed = self.users, self.items, self.observed
        ordinal = isinstance(observed, cutpoints.Cutpoints)
        if number >= SETTLING_SWEEPS:
            users.update_priors(draws)
            items.update_priors(draws)
            if isinstance(observed, cutpoints.Cutpoints):
                observed.update_prior(draws)

        latent = observed.randomness(len(self.error), draws) if ordinal else None
        users.layout.each(partial(self._update_users, latent, users.randomness(draws)))
        users.exchange()
        users.layout.exchange_ratings(self.error)
        if isinstance(observed, cutpoints.Cutpoints):
            users.layout.exchange_rows(observed.log_gaps)

        items.layout.each(partial(self._update_items, items.randomness(draws)))
        items.exchange()
        squares = items.sums[:, 2].sum() / self.precision
        shape = torch.full_like(self.precision, 1 + len(self.error) / 2)
        precision = draws.gamma(shape) / (1 + squares / 2)
        items.sums *= precision / self.precision
        self.precision = precision
        items.update_tied(draws)

    def _weight(self, shard: Shard, own: side.Side, other: side.Side) -> Tensor:
        weight = (own.precision[shard.rows] * self.precision).index_select(0, shard.row)
        return weight.mul_(other.precision.index_select(0, shard.groups.other))

    def _update_users(
        self, latent: cutpoints.Randomness | None, random: side.Randomness, shard: Shard
    ) -> None:
        users, items = self.users, self.items
        score = self.kernel.dots(shard.groups, users.factors[shard.rows], items.factors)
        for effect in (*users.effects.values(), *items.effects.values()):
            score += effect.by_user(shard.ratings)
        weight = self._weight(shard, users, items)
        if latent is None:
            error = self.observed[shard.ratings] - score
        else:
            error = self.observed.draw_errors(shard, score, weight, latent)
        users.update(shard, items, weight, error, random)
        self.error[shard.ratings] = error

    def _update_items(self, random: side.Randomness, shard: Shard) -> None:
        error = self.error.index_select(0, self.by_item[shard.ratings])
        self.items.update(
            shard, self.users, self._weight(shard, self.items, self.users), error, random
        )
