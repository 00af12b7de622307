"""The neighbour hybrid: a score that is linear in the ratings of a pair's nearest neighbours."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from starcast.data.arrays import gather, packed, tally
from starcast.data.dataset import Dataset
from starcast.data.history import Csr
from starcast.errors import require, require_at_least
from starcast.limits import require_memory
from starcast.models.contracts import DataDescription
from starcast.threads import parallel_map, spans

MAX_K = 100
MAX_COMPARISONS = 150_000_000_000  # which also keeps the kernel's sums within 32 bits
PIECES = 16
SCORED_VALUES = 1 << 27


@dataclass
class NeighbourSettings:
    k_users: int
    k_items: int
    centred: bool
    shrinkage: float
    user_attributes: bool

    def __post_init__(self) -> None:
        for key in ("k_users", "k_items"):
            k = getattr(self, key)
            require(1 <= k <= MAX_K, f"model.{key} must be 1 to {MAX_K}, not {k}")
        require_at_least(0, "model", shrinkage=self.shrinkage)

    @property
    def inputs(self) -> set[str]:
        return {"years", "genres", *["user attributes"] * self.user_attributes}

    def require_feasible(self, dataset: Dataset, memory: tuple[int, int] = (0, 0)) -> None:
        """Refuse what would take too long or too much memory, before allocating any."""
        scale, train, val = dataset.scale, dataset.train, dataset.val
        require(
            scale.levels,
            f"model=neighbours needs a discrete scale, not {scale}; set data.scale=[low,high,step]",
        )
        require(
            dataset.users.blocks or not self.user_attributes,
            "model.user_attributes needs data.users",
        )
        count = len(train) + len(val)
        require_memory(
            count * (8 * (self.k_users + self.k_items) + 80),
            f"model=neighbours on {count:,} ratings",
            "lower model.k_users and model.k_items, or use model=factorization",
        )
        users = tally(train.user, dataset.user_rows) + tally(val.user, dataset.user_rows)
        items = tally(train.item, dataset.item_rows) + tally(val.item, dataset.item_rows)
        comparisons = int(users @ users + items @ items)
        require(
            comparisons <= MAX_COMPARISONS,
            f"model=neighbours would compare {comparisons:,} pairs of ratings, and stops at "
            f"{MAX_COMPARISONS:,}: use model=factorization",
        )


class Neighbours(nn.Module):
    """score(u, i) = weights . regressors(u, i). It holds the training ratings, as levels.

    There are four blocks: the item's ratings by its k nearest raters, by Jaccard on the sets of
    rated items and by Pearson; and the user's ratings of their k nearest rated items, by Jaccard on
    genres and decade and by Pearson. A pair's own rating is in none of it.

    Raw regressors are those levels, and a short list is filled with its mean. A `centred` one is
    the similarity times the level less the neighbour's mean and the list's offset; a short list is
    filled with zeros, and each side's offset is a regressor too.
    """

    Settings = NeighbourSettings
    user: Tensor
    item: Tensor
    level: Tensor
    attributes: Tensor
    content: Tensor
    options: Tensor  # k_users, k_items, centred, shrinkage, the middle level
    solver = "newton"
    uses_time = False
    holds_ratings = True  # so it is only exported with its history, and never as a graph
    takes_whole_batches = True  # work is shared between the pairs of a user, and of an item

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)
        self.weights = nn.Parameter(torch.zeros(len(self.columns())))

    @classmethod
    def of(cls, data: DataDescription, **arguments: Any) -> "Neighbours":
        settings, train, scale = NeighbourSettings(**arguments), data.ratings, data.scale
        assert train is not None
        decade = np.append(np.array(data.years, int) // 10, -1)[data.item_year.numpy()]
        decades = decade[:, None] == np.unique(decade[decade >= 0])
        options = settings.k_users, settings.k_items, settings.centred, settings.shrinkage
        arrays = {
            "user": train.user,
            "item": train.item,
            "level": scale.level(train.rating).astype(np.uint8),
            "attributes": data.user_attributes.numpy()[
                :, : None if settings.user_attributes else 0
            ],
            "content": np.hstack([data.item_genres.numpy(), decades]),
            "options": np.array([*options, (scale.levels - 1) / 2]),
        }
        return cls(**{name: torch.tensor(array) for name, array in arrays.items()})

    @classmethod
    def shaped_like(cls, state: Mapping[str, Tensor], **_: object) -> "Neighbours":
        scorer = cls(**{name: value for name, value in state.items() if name != "weights"})
        for index, table in ((scorer.user, scorer.attributes), (scorer.item, scorer.content)):
            if len(index) != len(scorer.level) or index.min() < 0 or index.max() >= len(table):
                raise IndexError("a rating lies outside the model's rows")
        return scorer

    def columns(self) -> list[tuple[str, int]]:
        """Each regressor's block, and its place in the block from 1; 0 for an offset."""
        k_users, k_items, centred = self.options[:3].int().tolist()
        terms = []
        for side, other, k in (("user", "item", k_users), ("item", "user", k_items)):
            terms += [(f"{side} {by}", n + 1) for by in ("jaccard", "pearson") for n in range(k)]
            terms += [(f"{other} offset", 0)] * centred
        return terms + [("attribute", n + 1) for n in range(self.attributes.shape[1])]

    @cached_property
    def _sides(self) -> list[Any]:
        """The users' ratings, then the items', as the kernel takes them."""
        from starcast.kernels.cpu_neighbours import Rated

        user, item, level = (part.cpu().numpy() for part in (self.user, self.item, self.level))
        content = self.content.cpu().numpy()
        padded = np.pad(content, ((0, 0), (0, 64 - content.shape[1] % 64)))
        bits = (
            np.zeros((len(self.attributes), 0), np.uint64),
            np.packbits(padded, 1).view(np.uint64),
        )
        index = user, item
        counts, sums = (
            [tally(i, len(b), w) for i, b in zip(index, bits, strict=True)] for w in (None, level)
        )
        means = [total / count.clip(min=1) for total, count in zip(sums, counts, strict=True)]

        def side(n: int) -> Any:
            own, other, starts = index[n], index[1 - n], np.append(0, counts[n].cumsum())
            order = packed(own, other).argsort()
            totals = np.column_stack(
                [sums[n], tally(own, len(bits[n]), gather(means[1 - n], other))]
            )
            return Rated(starts, other[order], level[order], means[n], totals, bits[n])

        return parallel_map(side, range(2))

    def regressors(self, user: Tensor, item: Tensor) -> Tensor:
        """Shape [pairs, terms]. They are computed on the CPU."""
        from starcast.kernels.cpu_neighbours import regressors

        *ks, centred, shrinkage, middle = self.options.tolist()
        indices, sides = (
            [index.cpu().int().contiguous().numpy() for index in (user, item)],
            self._sides,
        )
        fitted = Csr(*sides[0][:2]).hold(*indices)
        out, start = np.empty((len(user), len(self.weights)), np.float32), 0
        for n, k in enumerate(ks):
            columns = out[:, start : (start := start + int(2 * k + centred))]
            given = sides[n], sides[1 - n], shrinkage, bool(centred), middle
            fill = partial(regressors, *given, indices[n], indices[1 - n], fitted, out=columns)
            order = packed(indices[n], fitted).argsort()
            parallel_map(fill, np.array_split(order, min(PIECES, len(order) // 256 + 1)))
        out[:, start:] = self.attributes.cpu().numpy()[indices[0]]
        return torch.from_numpy(out).to(user.device)

    def forward(self, user: Tensor, item: Tensor, time: Tensor | None = None) -> Tensor:
        parts = spans(len(user), SCORED_VALUES // len(self.weights)) or [slice(0)]
        return torch.cat([self.regressors(user[part], item[part]) @ self.weights for part in parts])
