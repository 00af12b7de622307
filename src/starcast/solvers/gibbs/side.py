"""The parameters of the users, or of the items, and their conditional draws."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.kernels.interface import Draw, GibbsKernel, RatingKernel, factor_table
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.features import Design
from starcast.solvers.gibbs.layout import Layout, Shard
from starcast.solvers.gibbs.priors import LinearPrior, NoisePrior

# Above 1, a draw lands beyond the conditional mean. The posterior is unchanged, but the chain
# crosses it sooner and successive errors cancel in the average.
RELAXATION, DENSE_RELAXATION = 1.6, 1.85
DENSE = 64  # ratings a user or item. With fewer, the larger one validates a little worse
FIRST_DEVIATION = 0.2  # of the factors' prior


class Effect(nn.Module):
    """A term `values[group] * multiplier` of the score, whose groups each lie within one row.

    The groups are the rows of `shards`, and each process has `owned` some. `multiplier` lists
    the ratings in their order. An item's effect also has `listed_by_user`:
    each rating's group and multiplier, listed by user. A `tied` effect equals its prior mean.
    """

    values: Tensor

    def __init__(
        self,
        shards: list[Shard],
        owned: list[slice],
        design: Design,
        deviation: float,
        multiplier: Tensor | None = None,
        listed_by_user: tuple[Tensor, Tensor | None] | None = None,
        tied: bool = False,
    ) -> None:
        super().__init__()
        self._shards, self._multiplier, self._listed_by_user = shards, multiplier, listed_by_user
        self.owned, self.tied = owned, tied
        self.prior = LinearPrior(design, 1, deviation)
        self.register_buffer("values", design.matrix.new_zeros(len(design.matrix)))

    def add_by_user(self, out: Tensor, shard: Shard, passes: RatingKernel) -> None:
        """Add the term for the ratings of a shard of users."""
        if self._listed_by_user is None:
            return self.add(out, shard.number, self.values, passes)
        group, multiplier = self._listed_by_user
        passes.add_term(out, group[shard.ratings], self.values, _part(multiplier, shard))

    def add(self, out: Tensor, number: int, values: Tensor, passes: RatingKernel) -> None:
        """Add the term for one shard's ratings, with these values in place of the current ones."""
        shard = self._shards[number]
        passes.add_term(out, shard.runs, values[shard.rows], _part(self._multiplier, shard))

    def update(
        self,
        number: int,
        weight: Tensor,
        error: Tensor,
        draws: Draws,
        passes: RatingKernel,
        relaxation: float,
    ) -> None:
        shard, prior = self._shards[number], self.prior
        values = self.values[shard.rows]
        draw = Draw(
            prior.mean(shard.rows)[:, 0], prior.precision, draws.normal(len(values)), relaxation
        )
        passes.update_effect(
            shard.runs, values, _part(self._multiplier, shard), weight, error, draw
        )


def _part(values: Tensor | None, shard: Shard) -> Tensor | None:
    return None if values is None else values[shard.ratings]


class Side(nn.Module):
    """Effects, factors and a noise precision for every row."""

    factors: Tensor
    precision: Tensor

    def __init__(
        self,
        layout: Layout,
        design: Design,
        effects: dict[str, Effect],
        rank: int,
        own_noise: bool,
        kernel: GibbsKernel,
        passes: RatingKernel,
        draws: Draws,
    ) -> None:
        super().__init__()
        rows = len(layout.counts)
        self.layout, self.rank, self.own_noise, self.kernel = layout, rank, own_noise, kernel
        self.effects, self.passes = effects, passes
        for name, effect in effects.items():
            self.add_module(name, effect)
        self.prior = LinearPrior(design, rank, FIRST_DEVIATION)
        self.noise_prior = NoisePrior(draws.device)
        self.register_buffer("factors", factor_table(rows, rank, draws.device))
        self.register_buffer("precision", torch.ones(rows, device=draws.device))
        self.factors[:, :rank] = FIRST_DEVIATION / 2 * draws.normal(rows, rank)
        # Per row, after its update: sums of weight, weight * error and weight * error^2.
        self.sums = torch.zeros(rows, 3, device=draws.device)

    def prior_updates(self) -> list[Callable[[Draws], None]]:
        """The passes over the rows are done. The draws that are left can run side by side."""
        linear = [(e.prior, e.values[:, None]) for e in self.effects.values() if not e.tied]
        linear += [(self.prior, self.factors[:, : self.rank])] * bool(self.rank)
        noise = [partial(self.noise_prior.update, self.precision)] * self.own_noise
        return [*(partial(prior.update, prior.sums(values)) for prior, values in linear), *noise]

    def update_tied(self, draws: Draws) -> None:
        for effect in self.effects.values():
            if effect.tied:
                effect.prior.update_tied(effect.values, self.sums[:, 0], self.sums[:, 1], draws)
                effect.values = effect.prior.mean()[:, 0]

    def update(
        self, shard: Shard, other: "Side", weight: Tensor, error: Tensor, draws: Draws
    ) -> None:
        """Redraw one shard's rows, keeping `error`, latent value minus score, up to date."""
        rows, spare = shard.rows, self.factors.shape[1] - self.rank
        dense = self.layout.size >= DENSE * (len(self.factors) + len(other.factors))
        relaxation = DENSE_RELAXATION if dense else RELAXATION
        for effect in self.effects.values():
            if not effect.tied:
                effect.update(shard.number, weight, error, draws, self.passes, relaxation)
        if self.rank:
            mean = self.prior.mean(rows)
            parts = mean, self.prior.precision, draws.normal(*mean.shape)
            a, b, c = (
                pad(p, (0, spare), value=v) if spare else p
                for p, v in zip(parts, (0, 1, 0), strict=True)
            )
            draw = Draw(a, b, c, relaxation)
            self.kernel.update_rows(
                shard.groups, self.factors[rows], other.factors, weight, error, draw
            )

        sums = self.passes.moments(shard.runs, weight, error)
        if self.own_noise:
            sums /= self.precision[rows, None]
            gamma = draws.gamma(self.noise_prior.shape + self.layout.counts[rows] / 2)
            self.precision[rows] = gamma / (self.noise_prior.shape + sums[:, 2] / 2)
            sums *= self.precision[rows, None]
        self.sums[rows] = sums

    def exchange(self, *more: Tensor) -> None:
        """Tell the other processes of this one's rows, also in these further tables."""
        tables = [(own, self.layout.owned) for own in (self.factors, self.precision, *more)]
        effects = [(effect.values, effect.owned) for effect in self.effects.values()]
        self.layout.world.exchange(tables + effects)
