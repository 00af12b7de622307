"""The factorization, with a transformer that forecasts what a user rates next, and how."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.dataset import Dataset
from starcast.data.scale import Scale
from starcast.errors import require, require_at_least
from starcast.models.contracts import Bilinear, DataDescription
from starcast.models.factorization import Factorization, FactorizationSettings
from starcast.models.heads import Score
from starcast.models.model import Batch, altered
from starcast.models.ridge import condensed
from starcast.models.time_terms import DAY
from starcast.models.transformer import Transformer, vectors
from starcast.threads import spans

LEVELS = 11  # that a continuous scale is cut into
WINDOWS = 256  # that are encoded at once
LEAST_SHARE = 0.01  # of a user's highest exposure, which every item is taken to have
_HISTORY = ("user_items", "user_levels", "user_times", "user_count", "user_last")


@dataclass
class SequenceSettings(FactorizationSettings):
    width: int
    layers: int
    heads: int
    length: int
    dropout: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(1, "model", width=self.width, layers=self.layers, heads=self.heads)
        require(2 <= self.length <= 1024, f"model.length must be 2 to 1024, not {self.length}")
        require(0 <= self.dropout < 1, f"model.dropout must be below 1, not {self.dropout}")
        require(self.width % self.heads == 0, "model.width must be a multiple of model.heads")

    @property
    def inputs(self) -> set[str]:
        return super().inputs | {"times"}

    def require_feasible(self, dataset: Dataset, memory: tuple[int, int] = (0, 0)) -> None:
        require(dataset.train.time is not None, "model=sequence needs the times of the ratings")
        super().require_feasible(dataset, memory)


class Weights(NamedTuple):
    """How much the transformer counts. With (0, 0, 1, 0) the model is the factorization."""

    offset: float = 0.0
    correction: float = 0.4
    usual: float = 0.3
    following: float = 1.0


class Sequence(Factorization):
    """With h a user's state after their latest ratings, and v an item's vector:

        score = the factorization's + offset + correction * (A h + a) . (v, 1)
        exposure = (the exposure model's)^usual * exp(following * (h . v + item_prior))

    Neither changes for a user without a history, nor does the score of a pair whose time lies
    before the user's last rating. Equal times are ordered by `item_lot`, which is random.
    """

    Settings = SequenceSettings
    solver = "sequence"
    uses_time = True

    item_features: Tensor
    item_lot: Tensor
    weights: Tensor
    user_items: Tensor  # these three are the latest ratings, oldest first
    user_levels: Tensor
    user_times: Tensor
    user_count: Tensor  # of all their ratings
    user_last: Tensor
    user_shift: Tensor  # what multiplies (v, 1) in the score
    user_next: Tensor  # what multiplies (v, item_prior) in the exposure's logarithm

    def _extend(self, scale: Scale, features: Tensor, **settings: Any) -> Self:
        self.scale, users, items = scale, len(self.user_bias), len(self.item_bias)
        width, length = settings["width"], settings["length"]
        shape = (settings[key] for key in ("width", "layers", "heads", "length", "dropout"))
        self.transformer = Transformer(scale.levels or LEVELS, *shape)
        self.item_embedding, self.item_prior = (
            vectors(items, width),
            nn.Parameter(torch.zeros(items)),
        )
        self.from_features = nn.Parameter(torch.zeros(features.shape[1], width))
        self.correction = nn.Linear(width, width + 1)
        for table in self.correction.parameters():
            nn.init.zeros_(table)
        buffers = {
            "item_features": features,
            "item_lot": torch.randperm(items).float(),
            "weights": torch.tensor(Weights()),
            "user_items": torch.zeros(users, length, dtype=torch.int32),
            "user_levels": torch.zeros(users, length, dtype=torch.uint8),
            "user_times": torch.zeros(users, length, dtype=torch.float64),
            "user_count": torch.zeros(users, dtype=torch.int64),
            "user_last": torch.zeros(users, dtype=torch.float64),
            "user_shift": torch.zeros(users, width + 1),
            "user_next": torch.zeros(users, width + 1),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        return self

    @classmethod
    def of(cls, data: DataDescription, rank: int, **settings: Any) -> Self:
        blocks = condensed(data.catalogue.features[1].blocks, np.arange(data.items))
        features = torch.cat([torch.zeros(data.items, 0), *blocks], 1)
        scorer = super().of(data, rank, **settings)._extend(data.scale, features, **settings)
        popularity = data.item_counts.log1p()
        scorer.item_prior.data = popularity - popularity.mean()
        scorer.item_embedding.data *= data.item_counts[:, None] > 0
        return scorer

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor], **settings: Any) -> Self:
        return super().shaped_like(state)._extend(features=state["item_features"], **settings)

    def learned(self) -> dict[str, nn.Parameter]:
        """The parameters that are not the factorization's."""
        own = ("transformer", "correction", "from_features", "item_embedding", "item_prior")
        return {name: table for name, table in self.named_parameters() if name.startswith(own)}

    def item_vectors(self, item: Tensor | None = None) -> Tensor:
        """Of these items, or of all."""
        own, features = self.item_embedding[:], self.item_features
        if item is not None:
            own, features = own.index_select(0, item), features.index_select(0, item)
        return own + features @ self.from_features if features.shape[1] else own

    def level(self, rating: Tensor) -> Tensor:
        scale, last = self.scale, len(self.transformer.scale) - 1
        return ((rating - scale.low) * (last / (scale.high - scale.low or 1))).round().long()

    def state(self, item: Tensor, level: Tensor, time: Tensor, count: Tensor) -> Tensor:
        """After each user's latest ratings, which are [users, length], of `count` in all."""
        held = count.clamp(max=item.shape[1])
        tokens = self.item_vectors(item.flatten()).view(*item.shape, -1)
        states = self.transformer(tokens, level.long(), time, count - held)
        return states.take_along_dim((held - 1).clamp(min=0)[:, None, None], 1)[:, 0]

    def outputs(self, state: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """`user_shift` and `user_next` for these states."""
        offset, correction, _, following = self.weights
        shift = correction * self.correction(state) + pad(offset[None], (state.shape[1], 0))
        known = count[:, None] > 0
        return shift * known, following * pad(state, (0, 1), value=1) * known

    @torch.no_grad()
    def states(self) -> Tensor:
        """Every user's, without dropout."""
        mode, tables = self.transformer.training, [getattr(self, name) for name in _HISTORY[:4]]
        self.transformer.eval()
        parts = [self.state(*(t[rows] for t in tables)) for rows in spans(len(tables[0]), WINDOWS)]
        self.transformer.train(mode)
        return torch.cat(parts)

    @torch.no_grad()
    def publish(self, states: Tensor) -> None:
        self.user_shift, self.user_next = self.outputs(states, self.user_count)

    @torch.no_grad()
    def remember(self, new: Batch) -> None:
        """Add ratings to the histories."""
        length, device = self.user_items.shape[1], new.user.device
        held = torch.arange(length, device=device) < self.user_count[:, None]
        old, user, item = held.nonzero()[:, 0], new.user.long(), new.item.long()
        time = dated(user, new.time, self.user_last)
        again = torch.isin((old << 32) + self.user_items[held], (user << 32) + item)
        self.user_count = self.user_count.index_add(0, user, torch.ones_like(user))
        self.user_count.index_add_(0, old, -again.long())

        earlier = (old, *(getattr(self, name)[held] for name in _HISTORY[:3]))
        columns = [
            torch.cat([before[~again], now.to(before)])
            for before, now in zip(earlier, (user, item, self.level(new.rating), time), strict=True)
        ]
        order = in_order(columns[0], columns[3], self.item_lot[columns[1].long()])
        user, *columns = (own[order] for own in columns)
        listed = user.bincount(minlength=len(held))
        self.user_count = self.user_count.where(listed >= length, listed)
        place = torch.arange(len(user), device=device) - listed.cumsum(0)[user]
        place += listed.clamp(max=length)[user]
        for name, column in zip(_HISTORY, columns, strict=False):
            getattr(self, name)[user[place >= 0], place[place >= 0]] = column[place >= 0]
        self.user_last = self.user_last.scatter_reduce(
            0, user, columns[2], "amax", include_self=False
        )

    def take_in(self, new: Batch) -> None:
        self.remember(new)
        self.publish(self.states())

    def reading(self, item: Tensor, rating: Tensor, time: Tensor) -> Self:
        """For a scorer of one user: with this as their whole history. It can be traced."""
        count, length = torch.ones_like(item).sum()[None], self.user_items.shape[1]
        time = dated(torch.zeros_like(item), time, self.user_last)
        # One more rating, which comes last, keeps an empty history from being a special case.
        item, level, time = (
            pad(item, (0, 1)),
            pad(self.level(rating), (0, 1)),
            pad(time, (0, 1), value=1e18),
        )
        order = self.item_lot[item].argsort()
        order = order[time[order].argsort()]  # ONNX's sort is stable
        latest = order[(torch.arange(length) + (count - length).clamp(min=0)).minimum(count)][None]
        shift, following = self.outputs(
            self.state(item[latest], level[latest], time[latest], count), count
        )
        return altered(self, user_shift=shift, user_next=following)

    def without_times(self) -> Self:
        """No history, and nothing that was made from one: `take_in` brings both back."""
        names = (*_HISTORY, "user_shift", "user_next")
        blank = {name: torch.zeros_like(getattr(self, name)) for name in names}
        return altered(super().without_times(), **blank)

    @torch.no_grad()
    def timeless(self) -> Self:
        plain = {
            "item_features": self.item_features[:, :0],
            "from_features": self.from_features[:0],
        }
        return altered(super().timeless(), item_embedding=self.item_vectors(), **plain)

    def bilinear(self) -> Bilinear:
        users, items, user_bias, item_bias = super().bilinear()
        users = torch.cat([users, self.user_shift[:, :-1]], 1)
        items = torch.cat([items, self.item_vectors()], 1)
        return Bilinear(users, items, user_bias + self.user_shift[:, -1], item_bias)

    def exposure(self, user: Tensor, usual: Tensor) -> Tensor:
        own = self.user_next.index_select(0, user).to(usual)
        logit = own[:, :-1] @ self.item_vectors().T.to(usual) + own[:, -1:] * self.item_prior
        floored = usual.maximum(LEAST_SHARE * usual.amax(1, True).clamp(min=1e-9))
        blend = (self.weights[2] * floored.log() + logit).clamp(max=60).exp()
        return blend.to(usual).where(own[:, -1:] > 0, usual)

    def recent(self, user: Tensor, item: Tensor) -> Tensor:
        shift = self.user_shift.index_select(0, user)
        return (shift[:, :-1] * self.item_vectors(item)).sum(1) + shift[:, -1]

    def terms(self, user: Tensor, item: Tensor, data: DataDescription) -> dict[str, Tensor]:
        return super().terms(user, item, data) | {"recent ratings": self.recent(user, item)}

    def forward(self, user: Tensor, item: Tensor, time: Tensor | None = None) -> Score:
        score, recent = super().forward(user, item, time), self.recent(user, item)
        if time is not None:
            recent = recent.masked_fill(time < self.user_last.index_select(0, user), 0)
        return score._replace(mean=score.mean + recent)


def dated(user: Tensor, time: Tensor | None, last: Tensor) -> Tensor:
    """Where a time is missing, it is a day after all the user's others, and after their `last`."""
    time = torch.full_like(user, math.nan, dtype=torch.float64) if time is None else time
    given = time.where(~time.isnan(), last[user])
    return time.where(~time.isnan(), last.scatter_reduce(0, user.long(), given, "amax")[user] + DAY)


def in_order(user: Tensor, time: Tensor, lot: Tensor) -> Tensor:
    """The rows by user, then by time, then by lot."""
    order = lot.argsort(stable=True)
    for key in (time, user):
        order = order[key[order].argsort(stable=True)]
    return order
