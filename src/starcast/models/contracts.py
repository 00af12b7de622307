"""What a scorer is given, and what it may offer.

The least scorer is an `nn.Module` with `__init__(users, items)` and `forward(user, item, time)`.
Everything in this file is optional. Starcast looks for the methods, not for a base class.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from starcast.data.catalogue import Catalogue
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.data.schema import Block, Features, Sparse
from starcast.data.values import index_of


@dataclass(frozen=True)
class DataDescription:
    """What a scorer gets if its constructor has an argument named `data`.

    Lists are in index order. Tensors have a row for each index, and a last one for unknown ids.
    """

    catalogue: Catalogue
    scale: Scale
    dataset: Dataset | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> "DataDescription":
        return cls(dataset.catalogue, dataset.scale, dataset)

    @cached_property
    def ratings(self) -> Ratings | None:
        """All the training rows, gathered from every process; None when a model is loaded."""
        return self.dataset.train.map(self.dataset.world.joined) if self.dataset else None

    @property
    def users(self) -> int:
        return len(self.catalogue.users) + 1

    @property
    def items(self) -> int:
        return len(self.catalogue.items) + 1

    @cached_property
    def user_ids(self) -> list[str]:
        return self.catalogue.ids[0].to_pylist()

    @cached_property
    def item_ids(self) -> list[str]:
        return self.catalogue.ids[1].to_pylist()

    @cached_property
    def titles(self) -> list[str]:
        return self.catalogue.items["title"].to_pylist()

    @property
    def user_counts(self) -> Tensor:
        return torch.tensor(self.catalogue.row_counts[0])

    @property
    def item_counts(self) -> Tensor:
        return torch.tensor(self.catalogue.row_counts[1])

    @property
    def years(self) -> list[int]:
        return self.catalogue.years

    @property
    def item_year(self) -> Tensor:
        """An index into `years`, or `len(years)` where the year is missing."""
        year = np.append(self.catalogue.items["year"].to_numpy().astype(float), np.nan)
        return torch.from_numpy(np.searchsorted(self.years, year))

    @property
    def genres(self) -> list[str]:
        return self.catalogue.genres

    @property
    def item_genres(self) -> Tensor:
        """Boolean, [items, genres]."""
        listed = self.catalogue.items["genres"].combine_chunks()
        hot = np.zeros((self.items, len(self.genres)), bool)
        columns = index_of(pc.list_flatten(listed), self.catalogue.genre_names)
        hot[pc.list_parent_indices(listed).to_numpy(), columns] = True
        return torch.from_numpy(hot)

    @property
    def user_attributes(self) -> Tensor:
        """[users, columns]: the user table, one-hot or by deciles."""
        empty = np.zeros((self.users, 0), np.float32)
        return torch.from_numpy(np.hstack([empty, *self.catalogue.attributes]))

    @property
    def user_features(self) -> dict[str, Tensor]:
        """A block for each column of the table, by name. One of many values is sparse."""
        return _blocks(self.catalogue.features[0])

    @property
    def item_features(self) -> dict[str, Tensor]:
        return _blocks(self.catalogue.features[1])


def _blocks(features: Features) -> dict[str, Tensor]:
    def tensor(block: Block) -> Tensor:
        if not isinstance(block, Sparse):
            return torch.tensor(block)
        places, shape = (
            np.stack([block.rows(), block.columns]),
            (len(block.starts) - 1, block.width),
        )
        return torch.sparse_coo_tensor(
            torch.tensor(places), torch.tensor(block.values), shape, check_invariants=True
        ).coalesce()

    return {own.name: tensor(block) for own, block in zip(*features, strict=True)}


@runtime_checkable
class HasFactors(Protocol):
    """Gives `similar` a second opinion, and TensorBoard's projector its points."""

    def factors(self) -> tuple[Tensor, Tensor]:
        """A vector for each user row, and one for each item row."""


class Bilinear(NamedTuple):
    """score = users[u] . items[i] + user_bias[u] + item_bias[i]."""

    users: Tensor
    items: Tensor
    user_bias: Tensor
    item_bias: Tensor


@runtime_checkable
class IsBilinear(Protocol):
    """Lets lists by rating skip most items. It describes the scores of pairs without a time."""

    def bilinear(self) -> Bilinear: ...

    def variance_bounds(self, user: Tensor) -> list[Tensor]:
        """The least and the greatest variance of each user's scores; empty if they have none."""


@runtime_checkable
class Explains(Protocol):
    def terms(self, user: Tensor, item: Tensor, data: DataDescription) -> dict[str, Tensor]:
        """Named parts that add up to the score of one pair without a time."""


@runtime_checkable
class HasTimeTerms(Protocol):
    """Both give the same scores for pairs without a time."""

    def without_times(self) -> nn.Module:
        """For an export, which must not tell when anyone rated."""

    def timeless(self) -> nn.Module:
        """For speed."""


@runtime_checkable
class Penalized(Protocol):
    def penalty(self) -> Tensor:
        """What `solver=autograd` adds to the loss summed over all ratings."""


class Costs(NamedTuple):
    """One side's penalties, in the units of the parameters."""

    l2: float
    l1: float
    row: float
    bias: float


class Regularizer(Protocol):
    def start(self, deviation: float, generators: list[torch.Generator]) -> None:
        """Draw the first parameters of the users, and of the items."""

    def penalty(self) -> Tensor:
        """What is added to the loss summed over all ratings."""

    def settle(self) -> None:
        """Called after each epoch, for parameters that are better solved than descended."""


@runtime_checkable
class Regularized(Protocol):
    """Lets `solver=autograd` apply its L1 and L2 settings."""

    def regularizer(
        self, costs: tuple[Costs, Costs], counts: tuple[Tensor, Tensor]
    ) -> Regularizer: ...


@runtime_checkable
class Anticipates(Protocol):
    def exposure(self, user: Tensor, usual: Tensor) -> Tensor:
        """[users, item rows], none negative: it takes the place of the exposure model's `usual`."""
