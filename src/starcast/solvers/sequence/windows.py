"""Training windows: runs of one user's ratings, cut anew in each epoch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.models.context import pair_key
from starcast.models.model import Batch
from starcast.models.sequence import in_order


class Windows:
    """`rows` are sorted by user and item. Every rating is in about one window of an epoch."""

    def __init__(self, rows: Batch, users: int, length: int) -> None:
        self.rows, self.length = rows, length
        self.keys = pair_key(rows.user, rows.item)
        counts = rows.user.bincount(minlength=users)
        self.starts = pad(counts.cumsum(0), (1, 0))
        each = (counts + length - 2) // length  # a user's last rating foretells nothing
        self.user = torch.repeat_interleave(each)
        number = (
            torch.arange(len(self.user), device=each.device) - (each.cumsum(0) - each)[self.user]
        )
        self._spacing = 1 / (each[self.user] - 1).clamp(min=1)
        self._usual, self._room = (
            number * self._spacing,
            (counts[self.user] - 1 - length).clamp(min=0),
        )
        self.size = counts[self.user].sub(1).clamp(max=length)

    def cut(self, steps: int, generator: torch.Generator) -> list[Tensor]:
        """Shuffle equal times, move the windows, and deal them into batches of like sizes."""
        rows, device = self.rows, self.user.device
        assert rows.time is not None
        lot, move, deal = (
            torch.rand(count, generator=generator).to(device)
            for count in (rows.size, len(self.user), len(self.user))
        )
        self.order = in_order(rows.user, rows.time, lot)
        self.place = self.order.argsort()
        share = (self._usual + (move - 0.5) * self._spacing).clamp(0, 1)
        self.first = self.starts[self.user] + (share * self._room).long()

        windows = (self.size + deal * 4).argsort(stable=True)
        total = self.size[windows].cumsum(0)
        edges = torch.arange(1, steps, device=device) * total[-1] // steps
        batches = windows.tensor_split(torch.searchsorted(total, edges, right=True).tolist())
        return [batches[n] for n in torch.randperm(steps, generator=generator).tolist()]

    def places(self, windows: Tensor, length: int) -> tuple[Tensor, Tensor]:
        """Positions in `order` from each window's start, and which hold the same user."""
        at = self.first[windows, None] + torch.arange(length, device=windows.device)
        end = self.starts[self.user[windows] + 1, None]
        return at.minimum(end - 1), at < end

    def rated_at(self, windows: Tensor, item: Tensor) -> Tensor:
        """[windows, items]: the position in `order` of the user's rating; beyond all if none."""
        key = pair_key(self.user[windows, None], item)
        row = torch.searchsorted(self.keys, key).clamp(max=len(self.keys) - 1)
        return self.place[row].masked_fill(self.keys[row] != key, 1 << 40)
