"""The exposure model: which items a user would come across, learned from who rated what."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from starcast.data.history import Csr
from starcast.models.linalg import cross
from starcast.threads import parallel_map

# These two give stored factors their meaning. `exposure.popularity` scales the term.
POPULAR_RATINGS = 10.0  # a user with this many ratings gets half a newcomer's popularity term
POPULAR_WEIGHT = 0.3
PIECE = 1 << 18
USERS_PER_SLOPE = 8  # with fewer, a regression over the users would recall each of them


def sum_over(lists: Csr, table: Tensor) -> Tensor:
    """For each list, the sum of its members' rows."""
    sums = table.new_empty(len(lists.starts) - 1, table.shape[1])

    def piece(rows: slice) -> None:
        own = lists.part(rows)
        members = torch.from_numpy(own.members).to(table.device)
        offsets = torch.from_numpy(own.starts[:-1]).to(members)
        sums[rows] = embedding_bag(members, table, offsets, mode="sum")

    parallel_map(piece, lists.pieces(PIECE))
    return sums


class Exposure(nn.Module):
    """exposure(u, i) = user_factors[u] . item_factors[i], a smoothed copy of who rated what.

    A user's factors are the sum of the `evidence` of their items, and then one more. That weighs
    the item's last factor, its popularity, which so counts for less the more a user has rated.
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

    def for_users(self, rated: Csr, unlisted: tuple[Tensor, Tensor] | None = None) -> "Exposure":
        """The same items, with one user row for each of these lists.

        `unlisted` is each user's number of further ratings, and the factors that those give.
        """
        counts = torch.from_numpy(rated.counts).to(self.evidence)
        sums = self.evidence.new_zeros(len(counts), 0)
        if self.evidence.shape[1]:
            sums = sum_over(rated, self.evidence)
        if unlisted:
            counts, sums = counts + unlisted[0], sums + unlisted[1][:, :-1]
        return Exposure(self.factors_of(sums, counts), self.item_factors, self.evidence)

    @staticmethod
    def factors_of(sums: Tensor, counts: Tensor) -> Tensor:
        """From each user's summed evidence, and their number of ratings."""
        weight = POPULAR_WEIGHT * POPULAR_RATINGS / (POPULAR_RATINGS + counts[:, None])
        return torch.cat([sums, weight], 1)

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


def popularity(user_counts: Tensor, item_counts: Tensor) -> Exposure:
    """The share of the users who rated each item, for everyone."""
    share = (item_counts / user_counts.count_nonzero())[:, None]
    return Exposure(share.new_ones(len(user_counts), 1), share, share[:, :0].clone())


@dataclass
class Popularity:
    """`exposure=popularity`."""

    def __call__(self, rated: Csr, user_counts: Tensor, item_counts: Tensor) -> Exposure:
        return popularity(user_counts, item_counts)
