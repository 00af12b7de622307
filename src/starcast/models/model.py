"""A scorer joined to a head, and the tensors they work on."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from starcast.data.ratings import Ratings
from starcast.models.heads import Head, Score


class Batch(NamedTuple):
    """`Ratings` as tensors on one device."""

    user: Tensor
    item: Tensor
    rating: Tensor
    time: Tensor | None

    @classmethod
    def of(cls, ratings: Ratings, device: torch.device) -> "Batch":
        def move(array: object) -> Tensor:
            return torch.as_tensor(array, device=device)

        time = None if ratings.time is None else move(ratings.time)
        return cls(move(ratings.user), move(ratings.item), move(ratings.rating), time)

    @property
    def size(self) -> int:
        return len(self.user)

    def take(self, rows: Tensor | slice) -> "Batch":
        time = None if self.time is None else self.time[rows]
        return Batch(self.user[rows], self.item[rows], self.rating[rows], time)

    def chunks(self) -> list["Batch"]:
        """Pieces that fit the CPU's cache, or that fill a GPU. There is at least one."""
        size = 1 << 19 if self.user.is_cuda else 1 << 14
        return [self.take(slice(at, at + size)) for at in range(0, max(self.size, 1), size)]


class RatingModel(nn.Module):
    """`scorer(user, item, time)` gives a `Score`, which `head` interprets."""

    def __init__(self, scorer: nn.Module, head: Head) -> None:
        super().__init__()
        self.scorer, self.head = scorer, head

    def forward(self, batch: Batch) -> Score:
        return self.scorer(batch.user, batch.item, batch.time)
