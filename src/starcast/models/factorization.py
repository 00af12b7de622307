"""The biased matrix factorization."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.dataset import Dataset
from starcast.errors import require
from starcast.limits import MAX_RANK, MAX_TABLE, require_memory
from starcast.models.contracts import Bilinear, Costs, DataDescription
from starcast.models.heads import Score
from starcast.models.model import altered
from starcast.models.penalty import FactorPenalty
from starcast.models.time_terms import Drift, WindowBias

BIASES = ("user_bias", "item_bias", "year_bias", "genre_bias")
CACHED_VALUES = 1 << 19  # gathered rows are multiplied while they are still in the CPU's cache


@dataclass
class FactorizationSettings:
    rank: int
    user_bias: bool
    item_bias: bool
    year_bias: bool
    genre_bias: bool

    def __post_init__(self) -> None:
        size = f": one table of a million users would need {self.rank / 250:,.1f} GB"
        require(
            0 <= self.rank <= MAX_RANK,
            f"model.rank must be 0 to {MAX_RANK}, not {self.rank}{size * (self.rank > 0)}",
        )

    @property
    def inputs(self) -> set[str]:
        switched = {"years": self.year_bias, "genres": self.genre_bias}
        return {"item features", "user attributes", *(name for name, on in switched.items() if on)}

    def require_feasible(self, dataset: Dataset, memory: tuple[int, int] = (0, 0)) -> None:
        """`memory` is the solver's bytes for each rating, and for each number in the factors."""
        rank, rows = self.rank, (dataset.user_rows, dataset.item_rows)
        size = memory[0] * (len(dataset.train) + len(dataset.val)) + memory[1] * rank * sum(rows)
        what = f"model.rank={rank} for {rows[0] - 1:,} users and {rows[1] - 1:,} items"
        limit = f"a table's limit is {MAX_TABLE:,} numbers"
        need = max(size, 4 * rank * sum(rows)) / 1e9
        require(max(rows) * rank <= MAX_TABLE, f"{what} would need about {need:,.0f} GB; {limit}")
        require_memory(size, what, "lower model.rank, or use fewer ratings")


class Uncertainty(nn.Module):
    """A pair's variance is user_noise * item_noise + user_variance + item_variance.

    The noise is how erratic a row's ratings are. The other is the posterior variance of its scores.
    """

    user_noise: Tensor
    item_noise: Tensor
    user_variance: Tensor
    item_variance: Tensor

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        for side, rows in (("user", users), ("item", items)):
            self.register_buffer(f"{side}_noise", torch.ones(rows))
            self.register_buffer(f"{side}_variance", torch.zeros(rows))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        noise = self.user_noise.index_select(0, user) * self.item_noise.index_select(0, item)
        return (
            noise
            + self.user_variance.index_select(0, user)
            + self.item_variance.index_select(0, item)
        )

    def extremes(self, user: Tensor) -> list[Tensor]:
        """Bounds on each user's variance over all items: the lower, then the upper."""
        bounds = zip(self.item_noise.aminmax(), self.item_variance.aminmax(), strict=True)
        return [self.user_noise[user] * n + self.user_variance[user] + d for n, d in bounds]


class Factorization(nn.Module):
    """score(u, i) = b_user + b_item + b_year(i) + sum of b_genre(i) + p_u . q_i + time terms.

    The overall mean belongs to the head. `item_year` indexes the year biases, or is `years` where
    the year is missing; `item_genres` is multi-hot. A bias left out of `biases` stays at zero.
    Uncertainty and time terms are optional, and added by the solver that estimates them.
    """

    Settings: type = FactorizationSettings
    item_year: Tensor
    item_genres: Tensor

    def __init__(
        self,
        users: int,
        rank: int,
        item_year: Tensor,
        years: int,
        item_genres: Tensor,
        biases: Collection[str] = BIASES,
    ) -> None:
        super().__init__()
        items, genres = item_genres.shape
        self.user_factors = nn.Parameter(torch.zeros(users, rank))
        self.item_factors = nn.Parameter(torch.zeros(items, rank))
        self.user_bias = nn.Parameter(torch.zeros(users), "user_bias" in biases)
        self.item_bias = nn.Parameter(torch.zeros(items), "item_bias" in biases)
        self.year_bias = nn.Parameter(torch.zeros(years), "year_bias" in biases and years > 0)
        self.genre_bias = nn.Parameter(torch.zeros(genres), "genre_bias" in biases and genres > 0)
        self.register_buffer("item_year", item_year)
        self.register_buffer("item_genres", item_genres)
        self.uncertainty: Uncertainty | None = None
        self.drifts = nn.ModuleDict()
        self.window_biases = nn.ModuleList()

    @classmethod
    def of(cls, data: DataDescription, rank: int, **switches: Any) -> Self:
        biases = [name for name in BIASES if switches.get(name, True)]
        return cls(data.users, rank, data.item_year, len(data.years), data.item_genres, biases)

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor], **_: Any) -> Self:
        """A scorer that can load this `state_dict`, with whichever optional parts it holds."""
        (users, rank), items = state["user_factors"].shape, len(state["item_factors"])
        scorer = cls(users, rank, state["item_year"], len(state["year_bias"]), state["item_genres"])
        if "uncertainty.user_noise" in state:
            scorer.uncertainty = Uncertainty(users, items)
        for side, rows in (("user", users), ("item", items)):
            if f"drifts.{side}.slope" in state:
                scorer.drifts[side] = Drift(rows)
        while (keys := state.get(f"window_biases.{len(scorer.window_biases)}.keys")) is not None:
            scorer.window_biases.append(WindowBias(len(keys)))
        return scorer

    @property
    def rank(self) -> int:
        return self.user_factors.shape[1]

    @property
    def uses_time(self) -> bool:
        return bool(self.drifts or self.window_biases)

    @torch.no_grad()
    def without_time_terms(self) -> Self:
        """The same scores for pairs without a time."""
        plain = altered(self, drifts=nn.ModuleDict(), window_biases=nn.ModuleList())
        biases: dict[str, Tensor] = {"user": self.user_bias, "item": self.item_bias}
        for side, drift in self.drifts.items():
            assert isinstance(drift, Drift)
            biases[side] = biases[side] + drift.final()
        plain.user_bias, plain.item_bias = (nn.Parameter(b, False) for b in biases.values())
        if self.uncertainty and self.window_biases:
            posterior = self.uncertainty.user_variance + sum(
                m.get_buffer("variance") for m in self.window_biases
            )
            plain.uncertainty = altered(self.uncertainty, user_variance=posterior)
        return plain

    def without_times(self) -> Self:
        """With no trace of when anyone rated."""
        return self.without_time_terms()

    @torch.no_grad()
    def timeless(self) -> Self:
        """Like `without_time_terms`, from factors and two biases alone."""
        plain = self.without_time_terms()
        plain.item_bias = nn.Parameter(plain.item_bias + self.content_bias(), False)
        plain.year_bias = plain.genre_bias = nn.Parameter(self.year_bias[:0], False)
        plain.item_year, plain.item_genres = self.item_year * 0, self.item_genres[:, :0]
        return plain

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.user_factors, self.item_factors

    def bilinear(self) -> Bilinear:
        plain = self.timeless()
        return Bilinear(*plain.factors(), plain.user_bias, plain.item_bias)

    def variance_bounds(self, user: Tensor) -> list[Tensor]:
        return self.uncertainty.extremes(user) if self.uncertainty else []

    def regularizer(
        self, costs: tuple[Costs, Costs], counts: tuple[Tensor, Tensor]
    ) -> FactorPenalty:
        return FactorPenalty(self, costs, counts)

    def terms(self, user: Tensor, item: Tensor, data: DataDescription) -> dict[str, Tensor]:
        terms = {"user": self.user_bias[user]}
        if (year := int(self.item_year[item])) < len(data.years):
            terms[f"year {data.years[year]}"] = self.year_bias[year]
        for genre in self.item_genres[item].nonzero()[:, 1].tolist():
            terms[f"genre {data.genres[genre]}"] = self.genre_bias[genre]
        terms["item"] = self.item_bias[item]
        for side, drift in self.drifts.items():
            assert isinstance(drift, Drift)
            terms[f"{side} drift"] = drift.final()[user if side == "user" else item]
        return terms | {"taste": self.taste(user, item)}

    def content_bias(self, item: Tensor | slice = slice(None)) -> Tensor:
        """b_year + sum of b_genre, for these items or for all."""
        genres = self.item_genres[item].to(self.genre_bias.dtype) @ self.genre_bias
        return pad(self.year_bias, (0, 1)).index_select(0, self.item_year[item]) + genres

    def taste(self, user: Tensor, item: Tensor) -> Tensor:
        """p_u . q_i for each pair."""

        def dot(user: Tensor, item: Tensor) -> Tensor:
            p, q = self.user_factors.index_select(0, user), self.item_factors.index_select(0, item)
            return q.mul_(p).sum(1)

        if user.is_cuda or torch.is_grad_enabled() or torch.compiler.is_exporting():
            return dot(user, item)
        size = CACHED_VALUES // max(self.rank, 1)
        return torch.cat(list(map(dot, user.split(size), item.split(size))))

    def forward(self, user: Tensor, item: Tensor, time: Tensor | None = None) -> Score:
        score = self.taste(user, item) + self.user_bias.index_select(0, user)
        if not (len(self.year_bias) or len(self.genre_bias)):
            score = score + self.item_bias.index_select(0, item)
        elif len(item) < len(self.item_bias):
            score = score + self.item_bias.index_select(0, item) + self.content_bias(item)
        else:
            score = score + (self.item_bias + self.content_bias()).index_select(0, item)
        if self.uncertainty is None:
            return Score(score)

        variance = self.uncertainty(user, item)
        if time is None and (self.drifts or self.window_biases):
            time = torch.full_like(score, math.nan, dtype=torch.float64)
        for side, drift in self.drifts.items():
            score = score + drift(user if side == "user" else item, time)
        for bias in self.window_biases:
            effect, unknown = bias(user, time)
            score, variance = score + effect, variance + unknown
        return Score(score, variance)
