"""Exact top-N lists, without asking the model about every item.

A cheap key, one matrix product, orders each user's items and bounds their value from above. A few
items with high keys set a floor for the n-th value; only those whose bound reaches it are valued.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.data.history import Csr
from starcast.devices import enough_memory
from starcast.inference.trained import Trained
from starcast.models.contracts import Anticipates, IsBilinear
from starcast.models.heads import Score
from starcast.models.linalg import matmul
from starcast.models.model import Batch
from starcast.threads import parallel_map, spans, workers

CELLS = {"cpu": 1 << 21, "cuda": 1 << 27}  # keys held at once
WHOLE_CELLS = 1 << 25  # for a scorer that shares work, and the threads, between a batch's pairs
GROUP = 16  # items whose keys are first judged together, by their maximum
TRIED_KEYS = 48
LEAST_EXPOSURE = 1e-9  # below it, the chance of liking alone decides


class Exclusion(NamedTuple):
    """Items to leave out: for the n-th user, `lists[rows[n]]`. `own` ones are their history."""

    lists: Csr
    rows: np.ndarray
    own: bool = True


def fitted_items(trained: Trained) -> list[Exclusion]:
    """For all the model's users, if it has histories."""
    everyone = np.arange(len(trained.catalogue.users))
    return [Exclusion(trained.history.fitted, everyone)] if trained.history else []


class Order:
    """key(u, i) = users[u] . items[i] + offset[i]. This one knows nothing, so all are valued."""

    def __init__(self, trained: Trained) -> None:
        self.model, exposure = trained.timeless, trained.exposure
        self.users, self.items = exposure.user_factors[:, :0], exposure.item_factors[:, :0]
        self.offset = exposure.item_factors.new_zeros(len(self.items))

    def keys(self, user: Tensor, factors: Tensor, items: Tensor, offset: Tensor) -> Tensor:
        """`items` and `offset` are this order's own, with some rows added."""
        return matmul(factors, items.T, offset)

    def value(self, key: Tensor, user: Tensor, score: Score) -> Tensor:
        """What the list is sorted by."""
        return self.model.head.predict(score, user)

    def least_key(self, floor: Tensor, best: Tensor, user: Tensor) -> Tensor:
        """For each user, a key below which no value reaches `floor`. `best` is their highest."""
        return torch.full_like(floor, -math.inf)


class ByRating(Order):
    """For a bilinear scorer. The key is the score less the user's bias."""

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained)
        assert trained.bilinear is not None
        self.users, self.items, self.user_bias, self.offset = trained.bilinear

    def least_key(self, floor: Tensor, best: Tensor, user: Tensor) -> Tensor:
        tried = best[:, None] - torch.logspace(-1.5, 1.5, TRIED_KEYS, device=best.device)
        ceiling = self._ceiling(tried.view(-1), user.repeat_interleave(TRIED_KEYS)).view_as(tried)
        return tried.where(ceiling < floor[:, None], -math.inf).amax(1)

    def _ceiling(self, key: Tensor, user: Tensor) -> Tensor:
        variances = cast(IsBilinear, self.model.scorer).variance_bounds(user)
        return self.model.head.ceiling(key + self.user_bias[user], variances, user)


class ByExposure(Order):
    """The value is the exposure times the chance of a high rating."""

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained)
        self.users, self.items = trained.exposure.user_factors, trained.exposure.item_factors

    def keys(self, user: Tensor, factors: Tensor, items: Tensor, offset: Tensor) -> Tensor:
        if isinstance(scorer := self.model.scorer, Anticipates):
            own = scorer.exposure(user, matmul(factors, self.items.T))
            return pad(own, (0, len(items) - len(self.items))).add_(offset)
        return super().keys(user, factors, items, offset)

    def value(self, key: Tensor, user: Tensor, score: Score) -> Tensor:
        return key.clamp(min=LEAST_EXPOSURE) * self.model.head.liking(score, user)

    def least_key(self, floor: Tensor, best: Tensor, user: Tensor) -> Tensor:
        return floor.where(floor > LEAST_EXPOSURE, -math.inf)


def order_by(name: str, trained: Trained) -> Order:
    if name == "rating":
        return (ByRating if trained.bilinear else Order)(trained)
    return ByExposure(trained)


def top(
    trained: Trained,
    by: str,
    user: np.ndarray,
    n: int,
    allowed: np.ndarray,
    excluded: Sequence[Exclusion],
) -> np.ndarray:
    """The best `n` `allowed` items for each user, less the `excluded` ones; -1 if too few are left.

    A model without histories takes the users' own exclusions for theirs.
    """
    order = order_by(by, trained)
    factors = order.users[torch.from_numpy(user.astype(np.int64)).to(trained.device)]
    if by == "watch" and not trained.history and excluded and excluded[0].own:
        rated = excluded[0].lists[excluded[0].rows]
        more = (trained.catalogue.row_counts[0][user] - rated.counts).clip(min=0)
        factors = trained.exposure_factors(user.astype(np.int64), rated, more)
    device, rows = order.items.device, len(order.items)
    n, width = max(min(n, int(allowed.sum())), 1), rows + -rows % GROUP
    barred = pad(torch.from_numpy(~allowed), (0, width - len(allowed)), value=True).to(device)
    offset = pad(order.offset, (0, width - rows)).masked_fill(barred, -math.inf)
    items = pad(order.items, (0, 0, 0, width - rows)) if len(user) > GROUP else order.items

    @torch.no_grad()
    def chunk(part: slice) -> Tensor:
        own = torch.as_tensor(user[part].astype(np.int64), device=device)
        keys = order.keys(own, factors[part], items, offset[: len(items)])
        keys = keys if len(items) == width else pad(keys, (0, width - rows), value=-math.inf)
        for lists, list_rows, _ in excluded:
            seen = lists[list_rows[part]]
            cells = seen.owners().astype(np.int64) * width + seen.members
            keys.view(-1).index_fill_(0, torch.from_numpy(cells).to(device), -math.inf)
        return _best(order, own, keys.view(len(own), GROUP, -1), n)

    whole = by == "watch" and getattr(order.model.scorer, "takes_whole_batches", False)
    with enough_memory("Recommend on the CPU."), workers(device):
        size = max(max(CELLS[device.type], whole * WHOLE_CELLS) // width, 16)
        parts = spans(len(user), size)
        lists = [*map(chunk, parts)] if whole else parallel_map(chunk, parts)
    return torch.cat(lists).cpu().numpy()


def _best(order: Order, user: Tensor, keys: Tensor, n: int) -> Tensor:
    """The best `n` items of each user. `keys[u, j, g]` is that of item j * groups + g."""
    maxima, groups = keys.amax(1), keys.shape[2]
    rows = torch.arange(len(user), device=user.device)

    def values(key: Tensor, row: Tensor, item: Tensor) -> Tensor:
        batch = Batch(user[row], item.clamp(max=len(order.items) - 1), key, None)
        value = order.value(key, batch.user, order.model.scores(batch))
        return value.where(key > -math.inf, -math.inf)

    floor = torch.full_like(maxima[:, 0], -math.inf)
    if groups >= 2 * n:
        group = maxima.topk(2 * n, sorted=False).indices
        key, member = keys.gather(2, group[:, None].expand(-1, GROUP, -1)).max(1)
        item = (member * groups + group).view(-1)
        probed = values(key.view(-1), rows.repeat_interleave(2 * n), item).view_as(key)
        floor = probed.kthvalue(n + 1).values
        floor -= 1e-5 * floor.abs()  # the same pair may round differently in another batch

    least = order.least_key(floor, maxima.amax(1), user).clamp(min=torch.finfo(keys.dtype).min)
    row, group = (maxima >= least[:, None]).nonzero().T
    near = keys[row, :, group]
    hit, member = (near >= least[row, None]).nonzero().T
    key, row, item = near[hit, member], row[hit], member * groups + group[hit]
    value = values(key, row, item)

    kept = (value >= floor[row]).nonzero()[:, 0]
    for by in (-key, -value, row):
        kept = kept[by[kept].argsort(stable=True)]
    row, item = row[kept], item[kept]
    place = torch.arange(len(row), device=row.device) - torch.searchsorted(row, rows)[row]
    best, first = row.new_full((len(user), n), -1), place < n
    best[row[first], place[first]] = item[first]
    return best
