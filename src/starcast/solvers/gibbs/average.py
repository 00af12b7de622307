"""Turns the chain's samples into one compact model.

Samples are averaged over a window of passes, within which the factors barely rotate. Windows are
then averaged as products of factors, and cut back to twice the rank after each one.
"""

from functools import partial

import torch
from torch import Tensor, nn

from starcast.models.factorization import Factorization, Uncertainty
from starcast.models.heads import GaussianHead, Head, OrdinalHead
from starcast.models.linalg import jittered_cholesky, matmul, row_spans, summed
from starcast.models.model import Batch
from starcast.models.time_terms import WindowBias
from starcast.solvers.gibbs import features
from starcast.solvers.gibbs.assembly import Rows
from starcast.solvers.gibbs.chain import Chain
from starcast.solvers.gibbs.layout import Shard
from starcast.solvers.gibbs.newcomer import fit_newcomer
from starcast.solvers.gibbs.side import Side
from starcast.threads import parallel_map

WIDENING = 2  # the model's rank over the chain's
SHARED = 1 << 20  # values of a table that is worth adding on several threads


def truncation(grams: tuple[Tensor, Tensor], rank: int) -> tuple[Tensor, Tensor]:
    """What to multiply a and b by, for the product of that rank which is nearest to a b'.

    `grams` are a' W a and b' W b, with W the weights of their rows.
    """
    factor = jittered_cholesky(grams[0])
    squares, rotation = torch.linalg.eigh(factor.T @ grams[1] @ factor)
    squares, rotation = squares.flip(0)[:rank], rotation.flip(1)[:, :rank]
    balance = (squares.clamp(min=0) + 1e-12 * squares[0] + 1e-30) ** 0.25
    left = torch.linalg.solve_triangular(factor.T, rotation, upper=True)
    return left * balance, factor @ rotation / balance


class Average:
    """The running average. Its factors live in the scorer; the rest is in `means`."""

    def __init__(
        self, chain: Chain, rows: dict[str, Rows], scorer: Factorization, head: Head, sample: Batch
    ) -> None:
        self.chain, self.scorer, self.head = chain, scorer, head
        self.sample = sample
        self.rows, self.rated = rows, {name: own.rated for name, own in rows.items()}
        self.sides = {"user": chain.users, "item": chain.items}
        self.window: dict[str, Tensor] = {}
        self.means: dict[str, Tensor] = {}
        self.samples, self.named = 0, len(scorer.year_bias) + len(scorer.genre_bias)
        roots = {name: side.layout.counts.sqrt() for name, side in self.sides.items()}
        self.weight = {name: root / root.sum() for name, root in roots.items()}

        users, items, device = len(scorer.user_bias), len(scorer.item_bias), scorer.user_bias.device
        rank = WIDENING * scorer.rank
        scorer.user_factors = nn.Parameter(torch.zeros(users, rank, device=device))
        scorer.item_factors = nn.Parameter(torch.zeros(items, rank, device=device))
        scorer.uncertainty = Uncertainty(users, items).to(device)
        if chain.cutpoints and chain.cutpoints.personal:
            head.user_cutpoints = head.cutpoints().detach().repeat(users, 1)

    def add(self) -> None:
        """Add the chain's current state to the window."""
        chain = self.chain
        sample = {"noise": 1 / chain.precision}
        for name, side in self.sides.items():
            sample |= {f"{name}.factors": side.factors, f"{name}.noise": 1 / side.precision}
            for term, effect in side.effects.items():
                sample[f"{name}.{term}"] = effect.values
                sample[f"{name}.{term}.variance"] = 1 / effect.prior.precision
        if "bias" in chain.items.effects:
            sample["item.weights"] = chain.items.effects["bias"].prior.weights[: self.named, 0]
        if chain.context:
            sample |= chain.context.sample()
        if chain.cutpoints and chain.cutpoints.personal:
            sample["cutpoints"] = chain.cutpoints.values(chain.cutpoints.log_gaps)
        self.window = self.window or {key: torch.empty_like(own) for key, own in sample.items()}
        take, large = Tensor.add_ if self.samples else Tensor.copy_, list[tuple[Tensor, Tensor]]()
        for key, value in sample.items():
            if value.numel() < SHARED or value.is_cuda:
                take(self.window[key], value)
            else:
                large += zip(self.window[key].chunk(8), value.chunk(8), strict=True)
        parallel_map(lambda pair: take(*pair), large)
        self.samples += 1

    def close_window(self, share: float) -> None:
        """Give the window this share of the average, and write the average into the model."""
        window = {key: total.div_(self.samples) for key, total in self.window.items()}
        for name, other in (("user", self.chain.items), ("item", self.chain.users)):
            window[f"{name}.posterior_variance"] = self._variance(name, other, window)
        self.merge_factors(window.pop("user.factors"), window.pop("item.factors"), share)
        self.means = {k: self.means.get(k, v).lerp(v, share) for k, v in window.items()}
        self.samples = 0
        self.publish()

    def _variance(self, name: str, other: Side, window: dict[str, Tensor]) -> Tensor:
        """How far each row's last sample puts its ratings' scores from the window's mean."""
        side = self.sides[name]
        mean = window[f"{name}.factors"]
        effects = [(e, e.values - window[f"{name}.{term}"]) for term, e in side.effects.items()]
        posterior = torch.empty_like(side.precision)

        def measure(shard: Shard) -> None:
            gap = side.kernel.dots(
                shard.groups, side.factors[shard.rows] - mean[shard.rows], other.factors
            )
            for effect, values in effects:
                effect.add(gap, shard.number, values, side.passes)
            posterior[shard.rows] = side.passes.moments(shard.runs, gap, gap)[:, 1]

        side.layout.each(measure)
        side.layout.exchange(posterior)
        return posterior / side.layout.counts * (self.samples / max(self.samples - 1, 1))

    def merge_factors(self, users: Tensor, items: Tensor, share: float) -> None:
        if not self.scorer.rank:
            return
        news = {"user": users, "item": items}

        def joined(name: str, rows: slice) -> Tensor:
            """The old factors beside the new, for a few rows: whole, they would be large."""
            old = getattr(self.scorer, f"{name}_factors")[self.rated[name][rows]]
            return torch.cat([old * (1 - share) ** 0.5, news[name][rows] * share**0.5], 1)

        def gram(name: str, rows: slice) -> Tensor:
            own = joined(name, rows)
            return matmul((own * self.sides[name].layout.counts[rows, None]).T, own)

        def shorten(name: str, projection: Tensor, rows: slice) -> None:
            factors = getattr(self.scorer, f"{name}_factors").data
            factors[self.rated[name][rows]] = matmul(joined(name, rows), projection)

        grams = summed(partial(gram, "user"), users), summed(partial(gram, "item"), items)
        for name, projection in zip(news, truncation(grams, self.scorer.rank), strict=True):
            parallel_map(partial(shorten, name, projection.float()), row_spans(news[name]))
            self._fill(name, getattr(self.scorer, f"{name}_factors").data)

    def _fill(self, name: str, table: Tensor) -> Tensor:
        """Give the rows without ratings a mean of the others. The content model refines it."""
        rows = self.rows[name]
        mean = table.new_zeros(len(table)).index_copy_(0, rows.rated, self.weight[name]) @ table
        table[rows.unrated] = mean
        return mean

    def publish(self) -> None:
        scorer, head, means = self.scorer, self.head, self.means
        # Variances are stated relative to the head's own noise, which for the ordinal head is 1.
        unit = torch.ones_like(means["noise"])
        if isinstance(head, GaussianHead):
            unit = means["noise"]
            head.noise.copy_(unit[0].sqrt())
        self._publish_side("user", means["noise"] / unit, unit)
        self._publish_side("item", 1, unit)
        for number, window in enumerate(scorer.window_biases):
            assert isinstance(window, WindowBias)
            window.effect.copy_(means[f"user.window{number}"])
            window.variance.copy_((means[f"user.window{number}.variance"] / unit)[0])
        if self.chain.context:
            self.chain.context.publish(means, unit)
        if "item.weights" in means:
            self._split_item_bias()
        if isinstance(head, OrdinalHead) and head.user_cutpoints is not None:
            head.set_cutpoints(self.weight["user"] @ means["cutpoints"])
            head.user_cutpoints[:] = head.cutpoints()
            head.user_cutpoints[self.rated["user"]] = means["cutpoints"]
        fit_newcomer(scorer, head, self.sample, self.rows["user"].unrated)

    def _publish_side(self, name: str, shared_noise: Tensor | float, unit: Tensor) -> None:
        means, rated, weight = self.means, self.rated[name], self.weight[name]
        noise = self.scorer.get_buffer(f"uncertainty.{name}_noise")
        noise[:] = weight @ means[f"{name}.noise"]
        noise[rated] = means[f"{name}.noise"]
        noise *= shared_noise

        posterior = self.scorer.get_buffer(f"uncertainty.{name}_variance")
        posterior[:] = self._taste_spread(name)
        if f"{name}.bias" in means:
            bias = self.scorer.get_parameter(f"{name}_bias")
            bias[rated] = means[f"{name}.bias"]
            posterior += weight @ (bias[rated] - self._fill(name, bias)).square()
        posterior[rated] = means[f"{name}.posterior_variance"]
        posterior /= unit
        if f"{name}.drift" in means:
            self.scorer.get_buffer(f"drifts.{name}.slope")[rated] = means[f"{name}.drift"]

    def _taste_spread(self, name: str) -> Tensor:
        """The variance of p . q if this side's row were drawn from its prior."""
        side, other = self.sides[name], "item" if name == "user" else "user"
        weight, factors = self.weight[other], self.sides[other].factors[:, : side.rank]
        squares = summed(lambda rows: weight[rows] @ factors[rows].square(), factors).float()
        return (squares / side.prior.precision).sum()

    def _split_item_bias(self) -> None:
        """b_year and b_genre are the prior-mean weights of the item bias; b_item is the rest."""
        scorer, weights = self.scorer, self.means["item.weights"]
        scales = self.chain.items.effects["bias"].prior.design.scales
        years, genres = len(scorer.year_bias), len(scorer.genre_bias)
        by_year, by_genre = self.rows["item"].in_use
        steps = features.year_steps(years, weights.device)[:-1]
        scorer.year_bias.copy_(steps @ weights[:years] * scales[0] * by_year)
        scorer.genre_bias.copy_(weights[years : years + genres] * scales[1] * by_genre)
        scorer.item_bias.sub_(scorer.content_bias()).mul_(scorer.item_bias.requires_grad)
