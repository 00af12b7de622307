"""Terms of the score that depend on when a rating is given. Times are float64 seconds."""

import math

import torch
from torch import Tensor, nn

from starcast.threads import pieces
from starcast.world import World

DAY = 86_400


class Drift(nn.Module):
    """slope[row] * (log(1 + days since the row's first rating) - centre[row]).

    After the row's last training rating, and where the time is unknown, it holds its last value.
    """

    first: Tensor
    last: Tensor
    centre: Tensor
    slope: Tensor

    def __init__(self, rows: int) -> None:
        super().__init__()
        for name in ("first", "last"):
            self.register_buffer(name, torch.zeros(rows, dtype=torch.float64))
        for name in ("centre", "slope"):
            self.register_buffer(name, torch.zeros(rows))

    @classmethod
    def spanning(cls, rows: int, index: Tensor, time: Tensor, world: World = World()) -> "Drift":
        """A drift of zero over the times of all the processes' ratings, which may include NaN."""
        drift = cls(rows).to(time.device)
        parts = list(zip(pieces(index), pieces(time), strict=True))
        drift.first[:], drift.last[:] = math.inf, -math.inf
        for own, times in parts:
            drift.first.scatter_reduce_(0, own.long(), times.nan_to_num(math.inf, math.inf), "amin")
            drift.last.scatter_reduce_(0, own.long(), times.nan_to_num(-math.inf), "amax")
        drift.first = world.total(drift.first, "MIN").nan_to_num_(posinf=0)
        drift.last = world.total(drift.last, "MAX").nan_to_num_(neginf=0)
        total = torch.zeros_like(drift.first)
        for own, times in parts:
            total.index_add_(0, own, drift.age(own, times).double())
        drift.centre[:] = world.total(total) / world.total(index.bincount(minlength=rows)).clamp(
            min=1
        )
        return drift

    def age(self, index: Tensor, time: Tensor) -> Tensor:
        """What the slope multiplies."""
        elapsed = torch.fmin(time, self.last[index]) - self.first[index]
        return (elapsed.clamp(min=0) / DAY).float().log1p() - self.centre[index]

    def forward(self, index: Tensor, time: Tensor) -> Tensor:
        return self.slope[index] * self.age(index, time)

    def final(self) -> Tensor:
        """Every row's last value."""
        return self(torch.arange(len(self.last), device=self.last.device), self.last)


class WindowBias(nn.Module):
    """One effect for each user and window of time (a UTC day, say) with a training rating.

    In any other window the effect is zero, and its variance is added to the score's.
    """

    seconds: Tensor
    keys: Tensor
    effect: Tensor
    variance: Tensor

    def __init__(self, windows: int) -> None:
        super().__init__()
        self.register_buffer("seconds", torch.tensor(float(DAY), dtype=torch.float64))
        self.register_buffer("keys", torch.zeros(windows, dtype=torch.int64))
        self.register_buffer("effect", torch.zeros(windows))
        self.register_buffer("variance", torch.tensor(0.0))

    @classmethod
    def of_length(cls, seconds: float, device: torch.device) -> "WindowBias":
        """It has no windows yet."""
        bias = cls(0).to(device)
        bias.seconds.fill_(seconds)
        return bias

    def key(self, user: Tensor, time: Tensor) -> Tensor:
        window = (time / self.seconds).floor().nan_to_num(2**31).clamp(1 - 2**31, 2**31)
        return (user.long() << 32) + window.long()

    def find(self, user: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """Each pair's position among the windows, and whether its window is really there."""
        key = self.key(user, time)
        position = torch.searchsorted(self.keys, key).clamp(max=len(self.keys) - 1)
        return position, (self.keys[position] == key) & ~time.isnan()

    def forward(self, user: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        position, known = self.find(user, time)
        return self.effect[position] * known, self.variance * ~known
