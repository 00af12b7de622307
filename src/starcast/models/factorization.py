"""The biased matrix factorization."""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.models.heads import Score
from starcast.models.model import altered, user_tables
from starcast.models.time_terms import Drift, Mood

BIASES = ("user_bias", "item_bias", "year_bias", "genre_bias")
CACHED_VALUES = 1 << 19  # gathered rows are multiplied while they are still in the CPU's cache


class Uncertainty(nn.Module):
    """variance = noise[user] * noise[item] + doubt[user] + doubt[item].

    `noise` is how erratic a row's ratings are; `doubt` is how unsure its parameters still are.
    """

    user_noise: Tensor
    item_noise: Tensor
    user_doubt: Tensor
    item_doubt: Tensor

    def __init__(self, users: int, items: int) -> None:
        super().__init__()
        for side, rows in (("user", users), ("item", items)):
            self.register_buffer(f"{side}_noise", torch.ones(rows))
            self.register_buffer(f"{side}_doubt", torch.zeros(rows))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        noise = self.user_noise.index_select(0, user) * self.item_noise.index_select(0, item)
        return noise + self.user_doubt.index_select(0, user) + self.item_doubt.index_select(0, item)

    def extremes(self, user: Tensor) -> list[Tensor]:
        """Bounds on each user's variance over all items: the lower, then the upper."""
        bounds = zip(self.item_noise.aminmax(), self.item_doubt.aminmax(), strict=True)
        return [self.user_noise[user] * n + self.user_doubt[user] + d for n, d in bounds]


class Factorization(nn.Module):
    """score(u, i) = b_user + b_item + b_year(i) + sum of b_genre(i) + p_u . q_i + time terms.

    The overall mean belongs to the head. `item_year` indexes the year biases, or is `years` where
    the year is missing; `item_genres` is multi-hot. A bias left out of `biases` stays at zero.
    Uncertainty and time terms are optional, and added by the solver that estimates them.
    """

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
        self.moods = nn.ModuleList()

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor]) -> "Factorization":
        """A scorer that can load this `state_dict`, with whichever optional parts it holds."""
        (users, rank), items = state["user_factors"].shape, len(state["item_factors"])
        scorer = cls(users, rank, state["item_year"], len(state["year_bias"]), state["item_genres"])
        if "uncertainty.user_noise" in state:
            scorer.uncertainty = Uncertainty(users, items)
        for side, rows in (("user", users), ("item", items)):
            if f"drifts.{side}.slope" in state:
                scorer.drifts[side] = Drift(rows)
        while (keys := state.get(f"moods.{len(scorer.moods)}.keys")) is not None:
            scorer.moods.append(Mood(len(keys)))
        return scorer

    @property
    def rank(self) -> int:
        return self.user_factors.shape[1]

    @property
    def uses_time(self) -> bool:
        return bool(self.drifts or self.moods)

    @torch.no_grad()
    def without_times(self) -> "Factorization":
        """The same scores for pairs without a time, and no trace of when anyone rated."""
        plain = altered(self, drifts=nn.ModuleDict(), moods=nn.ModuleList())
        biases: dict[str, Tensor] = {"user": self.user_bias, "item": self.item_bias}
        for side, drift in self.drifts.items():
            assert isinstance(drift, Drift)
            biases[side] = biases[side] + drift.final()
        plain.user_bias, plain.item_bias = (nn.Parameter(b, False) for b in biases.values())
        if self.uncertainty and self.moods:
            doubt = self.uncertainty.user_doubt + sum(m.get_buffer("variance") for m in self.moods)
            plain.uncertainty = altered(self.uncertainty, user_doubt=doubt)
        return plain

    @torch.no_grad()
    def timeless(self) -> "Factorization":
        """Like `without_times`, from factors and two biases alone."""
        plain = self.without_times()
        plain.item_bias = nn.Parameter(plain.item_bias + self.content_bias(), False)
        plain.year_bias = plain.genre_bias = nn.Parameter(self.year_bias[:0], False)
        plain.item_year, plain.item_genres = self.item_year * 0, self.item_genres[:, :0]
        return plain

    def of_users(self, rows: Tensor) -> "Factorization":
        """The scorer of these user rows alone, in this order. Their moods are left behind."""
        own = altered(self, moods=nn.ModuleList(), **user_tables(self, rows))
        if self.uncertainty:
            own.uncertainty = altered(self.uncertainty, **user_tables(self.uncertainty, rows))
        if "user" in self.drifts:
            tables = {name: table[rows] for name, table in self.drifts["user"].named_buffers()}
            drift = altered(self.drifts["user"], **tables)
            own.drifts = nn.ModuleDict({**dict(self.drifts.items()), "user": drift})
        return own

    def content_bias(self, item: Tensor | slice = slice(None)) -> Tensor:
        """b_year + sum of b_genre, for these items or for all."""
        genres = self.item_genres[item].to(self.genre_bias.dtype) @ self.genre_bias
        return pad(self.year_bias, (0, 1)).index_select(0, self.item_year[item]) + genres

    def taste(self, user: Tensor, item: Tensor) -> Tensor:
        """p_u . q_i for each pair."""

        def dot(user: Tensor, item: Tensor) -> Tensor:
            p, q = self.user_factors.index_select(0, user), self.item_factors.index_select(0, item)
            return p.mul_(q).sum(1)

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
        if time is None and self.uses_time:
            time = torch.full_like(score, math.nan, dtype=torch.float64)
        for side, drift in self.drifts.items():
            score = score + drift(user if side == "user" else item, time)
        for mood in self.moods:
            effect, unknown = mood(user, time)
            score, variance = score + effect, variance + unknown
        return Score(score, variance)
