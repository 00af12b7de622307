"""The default exposure model: EASE (Steck, 2019), cut to a low rank so that its cost is linear."""

from collections import deque
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from starcast.data.history import Csr
from starcast.errors import require, require_at_least
from starcast.limits import MAX_RANK
from starcast.models.exposure import Exposure, popularity, sum_over
from starcast.models.linalg import MAX_VALUES, Incidence, leading_directions
from starcast.threads import parallel_map

BLOCK = 1 << 22  # pairs that are sorted by item at once
REFERENCE = 64  # the direction whose strength is the unit of the penalty


def _raters(rated: Csr, items: int, users: slice) -> Csr:
    """For each item, its raters among these users."""
    own = rated.part(users)
    raters = Csr.of(own.members, own.owners(), items)
    raters.members[:] += users.start
    return raters


@dataclass
class LowRank:
    """With R the 0/1 matrix of who rated what, D the counts and d the `damping`, let V be the
    leading right singular vectors of D^-d R D^-d, and s their squared values. Then

        exposure = R D^-d V S V' D^d / (1 - diag(V S V')),   S = s / (s + penalty)

    At full rank, that is the ridge regression of each item's column on all the others. The penalty
    is `shrinkage` times the 64th s, over the root of the ratings a user. The diagonal is capped at
    `leverage`.
    """

    rank: int
    shrinkage: float
    damping: float
    leverage: float
    iterations: int
    popularity: float

    def __post_init__(self) -> None:
        require_at_least(1, "exposure", rank=self.rank, iterations=self.iterations)
        require_at_least(0, "exposure", popularity=self.popularity, damping=self.damping)
        require_at_least(1e-3, "exposure", shrinkage=self.shrinkage)
        require(self.rank <= MAX_RANK, f"exposure.rank must be at most {MAX_RANK}: {self.rank}")
        require(0 <= self.leverage < 1, f"exposure.leverage must be below 1: {self.leverage}")
        require(self.damping <= 1, f"exposure.damping must be at most 1, not {self.damping}")

    def __call__(self, rated: Csr, user_counts: Tensor, item_counts: Tensor) -> Exposure:
        users, items = user_counts.float().clamp(min=1), item_counts.float().clamp(min=1)
        raters, popular = int(user_counts.count_nonzero()), popularity(user_counts, item_counts)
        affordable = max(MAX_VALUES // (len(users) + len(items)), REFERENCE)
        rank = min(self.rank, affordable, raters // 4, int(item_counts.count_nonzero()) // 4)
        if not rank:
            return popular

        blocks = parallel_map(
            partial(_raters, rated, len(items)), rated.pieces(max(BLOCK, 64 * len(items)))
        )
        by_user = Incidence(users, partial(sum_over, rated))
        by_item = Incidence(items, lambda table: sum(sum_over(own, table) for own in blocks))  # type: ignore[arg-type, return-value]
        [(basis, strength, _)] = deque(
            leading_directions(by_user, by_item, rank, 0, self.iterations, self.damping), 1
        )
        blocks.clear()

        unit = strength[:REFERENCE][-1].clamp(min=1e-6) * (raters / len(rated.members)) ** 0.5
        shrunk = basis * (strength / (strength + self.shrinkage * unit)).float()
        leverage = (shrunk * basis).sum(1, True).clamp(max=self.leverage)
        scale = items[:, None] ** self.damping
        columns = [basis * (scale / (1 - leverage)), popular.item_factors * self.popularity]
        return Exposure(torch.empty(0), torch.cat(columns, 1), shrunk / scale).for_users(rated)
