"""The exposure model: which items a user would come across, learned from who rated what."""

from functools import partial
from itertools import islice, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from starcast.data.history import Csr
from starcast.models.linalg import POWER_ITERATIONS, Incidence, cross, leading_directions
from starcast.threads import parallel_map

RANK = 64
SHRINKAGE = 25.0  # over the root of the ratings a user: sparse data trusts fewer directions
POPULAR_RATINGS = 10.0  # a user with this many ratings gets half a newcomer's popularity term
POPULAR_WEIGHT = 0.3
PIECE = 1 << 18
BLOCK = 1 << 22  # pairs that are sorted by item at once
USERS_PER_SLOPE = 8  # with fewer, a regression over the users would recall each of them


def _pieces(lists: Csr, size: int) -> list[slice]:
    """Runs of whole lists, with about so many members each."""
    cuts = np.unique(np.searchsorted(lists.starts, np.arange(size, len(lists.members), size)))
    edges = [0, *cuts[cuts < len(lists.starts) - 1], len(lists.starts) - 1]
    return [slice(*own) for own in pairwise(edges)]


def _raters(rated: Csr, items: int, users: slice) -> Csr:
    """For each item, its raters among these users."""
    own = rated.part(users)
    return Csr.of(own.members, own.owners() + np.int32(users.start), items)


def _sum_over(lists: Csr, table: Tensor) -> Tensor:
    """For each list, the sum of its members' rows."""
    sums = table.new_empty(len(lists.starts) - 1, table.shape[1])

    def piece(rows: slice) -> None:
        own = lists.part(rows)
        members = torch.from_numpy(own.members).to(table.device)
        offsets = torch.from_numpy(own.starts[:-1]).to(members)
        sums[rows] = embedding_bag(members, table, offsets, mode="sum")

    parallel_map(piece, _pieces(lists, PIECE))
    return sums


class Exposure(nn.Module):
    """exposure(u, i) = user_factors[u] . item_factors[i], a smoothed copy of who rated what.

    With R that 0/1 matrix, D the counts and V the leading right singular vectors of
    D^-1/4 R D^-1/4, it is R D^-1/4 V S V' D^1/4, where S shrinks the weaker directions. The last
    factor adds the item's popularity, which counts for less the more a user has rated.
    """

    user_factors: Tensor
    item_factors: Tensor
    evidence: Tensor  # what rating an item adds to a user's factors
    from_taste: Tensor | None  # if set, the users' factors are only estimated, and never stored

    def __init__(
        self,
        user_factors: Tensor,
        item_factors: Tensor,
        evidence: Tensor,
        from_taste: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("user_factors", user_factors)
        self.register_buffer("item_factors", item_factors)
        self.register_buffer("evidence", evidence)
        self.register_buffer("from_taste", from_taste)

    @classmethod
    def fit(cls, rated: Csr | None, user_counts: Tensor, item_counts: Tensor) -> "Exposure":
        """From each user row's items. Without them there is only popularity."""
        users, items = user_counts.float().clamp(min=1), item_counts.float().clamp(min=1)
        popularity = (item_counts / user_counts.count_nonzero())[:, None]
        rank = min(
            RANK, int(user_counts.count_nonzero()) // 4, int(item_counts.count_nonzero()) // 4
        )
        if rated is None or not rank:
            return cls(torch.ones_like(users)[:, None], popularity, popularity[:, :0].clone())
        rated = Csr(rated.starts[: len(users) + 1], rated.members)
        blocks = parallel_map(
            partial(_raters, rated, len(items)), _pieces(rated, max(BLOCK, 64 * len(items)))
        )
        by_user = Incidence(users, partial(_sum_over, rated))
        by_item = Incidence(items, lambda table: sum(_sum_over(own, table) for own in blocks))  # type: ignore[arg-type, return-value]
        [last] = islice(
            leading_directions(by_user, by_item, rank, seed=0), 2 * POWER_ITERATIONS - 1, None
        )
        blocks.clear()
        shrinkage = SHRINKAGE * (int(user_counts.count_nonzero()) / len(rated.members)) ** 0.5
        kept = last.strength / (last.strength + shrinkage * last.strength[-1].clamp(min=1e-6))
        evidence = last.basis * items[:, None] ** -0.25 * kept.float()
        item_factors = torch.cat([last.basis * items[:, None] ** 0.25, popularity], 1)
        return cls(torch.empty(0), item_factors, evidence).for_users(rated)

    def for_users(self, rated: Csr, unlisted: tuple[Tensor, Tensor] | None = None) -> "Exposure":
        """The same items, with one user row for each of these lists.

        `unlisted` is each user's number of further ratings, and the factors that those give.
        """
        counts = torch.from_numpy(rated.counts).to(self.evidence)
        sums = self.evidence.new_zeros(len(counts), 0)
        if self.evidence.shape[1]:
            sums = _sum_over(rated, self.evidence)
        if unlisted:
            counts, sums = counts + unlisted[0], sums + unlisted[1][:, :-1]
        weight = POPULAR_WEIGHT * POPULAR_RATINGS / (POPULAR_RATINGS + counts[:, None])
        return Exposure(torch.cat([sums, weight], 1), self.item_factors, self.evidence)

    def taste_slopes(self, taste: Tensor, counts: Tensor) -> Tensor:
        """The regression of the users' factors on their taste, along its strongest directions.

        A user's factors are the sum of their items' rows, from which the items can be worked out.
        An export holds these slopes in their place.
        """
        if self.from_taste is not None:
            return self.from_taste
        features, kept = _taste_features(taste, counts), counts.count_nonzero() // USERS_PER_SLOPE
        targets = self.user_factors[:, :-1] / counts.clamp(min=1).sqrt()[:, None]
        strength, axes = (
            part.flip(-1)[..., :kept] for part in torch.linalg.eigh(cross(features, features))
        )
        inverse = axes / (strength + 1e-6 * strength.sum()) @ axes.T
        return (inverse @ cross(features, targets)).float()

    def estimated(self, from_taste: Tensor, taste: Tensor, counts: Tensor) -> "Exposure":
        """The same items, for users of whom only the taste and the number of ratings is known."""
        sums = _taste_features(taste, counts) @ from_taste * counts.sqrt()[:, None]
        users = self.for_users(Csr.empty(len(counts)), (counts, pad(sums, (0, 1)))).user_factors
        return Exposure(users, self.item_factors, self.evidence, from_taste)


def _taste_features(taste: Tensor, counts: Tensor) -> Tensor:
    root = counts.sqrt()[:, None]
    return torch.cat([taste, root, torch.ones_like(root)], 1) * (root > 0)
