"""How good the top-10 lists are, beside a list of the most rated items."""

from collections.abc import Sequence

import numpy as np

from starcast.data.arrays import gather
from starcast.data.catalogue import Catalogue
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.inference.ranking import Exclusion, top
from starcast.inference.trained import Trained
from starcast.threads import parallel_map, spans, workers

LENGTH = 10
LIST_METRICS = tuple(f"{name}@{LENGTH}" for name in ("ndcg", "recall", "coverage"))
GAIN = 1 / np.log2(np.arange(LENGTH) + 2)


class Liked:
    """The high ratings of the model's users who gave any: of the same `most` of them every time."""

    def __init__(
        self, ratings: Ratings, catalogue: Catalogue, scale: Scale, most: int | None = None
    ) -> None:
        margin = scale.step / 2 if scale.levels else 0
        high = ratings.rating >= np.float32(scale.liked - margin)
        chosen = np.zeros(len(catalogue.users) + 1, bool)
        chosen[ratings.user[high]], chosen[-1] = True, False
        if most is not None:
            chosen[np.random.default_rng(0).permutation(np.flatnonzero(chosen))[most:]] = False
        liked, self.items = ratings[high & chosen[ratings.user]], len(catalogue.items)
        self.pairs = np.sort(liked[liked.item < self.items].pairs())
        self.pairs = self.pairs[np.diff(self.pairs, prepend=-1) > 0]
        # Unknown items share an index, but are so many different misses.
        owners = np.append(self.pairs >> 32, liked.user[liked.item == self.items])
        self.users, self.counts = np.unique(owners, return_counts=True)

    def lists(self, trained: Trained, fitted: Sequence[Exclusion]) -> np.ndarray:
        """Only the items in `fitted`, which covers all the model's users, are left out."""
        excluded = [own._replace(rows=own.rows[self.users]) for own in fitted]
        return top(trained, "watch", self.users, LENGTH, np.ones(self.items, bool), excluded)

    def popular(self, catalogue: Catalogue, fitted: Sequence[Exclusion]) -> np.ndarray:
        """Like `lists`, of the most rated items."""
        order = np.argsort(-catalogue.row_counts[1][:-1], kind="stable")
        place = np.append(order.argsort(), len(order)).astype(np.int32)

        def some(part: slice) -> np.ndarray:
            seen = [own.lists[own.rows[self.users[part]]] for own in fitted]
            width = min(LENGTH + int(np.max(sum(own.counts for own in seen))), len(order))
            free = np.ones((len(self.users[part]), width + 1 + LENGTH), bool)
            for own in seen:
                free[own.owners(), gather(place, own.members).clip(max=width)] = False
            found, everyone = np.empty((len(free), LENGTH), int), np.arange(len(free))
            for column in found.T:
                column[:] = free.argmax(1)
                free[everyone, column] = False
            return np.append(order[:width], -1)[found.clip(max=width)]

        return np.concatenate(parallel_map(some, spans(len(self.users), 1024)))

    def by_user(self, lists: np.ndarray) -> dict[str, np.ndarray]:
        """NDCG and recall."""
        asked, pairs = self.users[:, None] << 32 | lists, np.append(self.pairs, -2)
        hit = pairs[np.searchsorted(self.pairs, asked)] == asked
        ndcg = hit @ GAIN[: hit.shape[1]] / GAIN.cumsum()[self.counts.clip(max=LENGTH) - 1]
        return {LIST_METRICS[0]: ndcg, LIST_METRICS[1]: hit.sum(1) / self.counts}

    def coverage(self, lists: np.ndarray) -> float:
        return int(np.count_nonzero(np.bincount(lists[lists >= 0]))) / self.items

    def means(self, lists: np.ndarray, prefix: str) -> dict[str, float]:
        found = {name: float(own.mean()) for name, own in self.by_user(lists).items()}
        found[LIST_METRICS[2]] = self.coverage(lists)
        return {f"{prefix}/{name}": own for name, own in found.items()}

    def metrics(
        self, trained: Trained, fitted: Sequence[Exclusion], prefix: str
    ) -> dict[str, float]:
        return self.means(self.lists(trained, fitted), prefix) if len(self.users) else {}


def list_report(
    trained: Trained,
    ratings: Ratings,
    fitted: Sequence[Exclusion],
    prefix: str,
    most: int | None = None,
) -> dict[str, float]:
    """With the most rated items under "popular/", or for other than test rows "PREFIX/popular/"."""
    liked = Liked(ratings, trained.catalogue, trained.model.head.scale, most)
    if not len(liked.users):
        return {}
    with workers():
        popular = liked.popular(trained.catalogue, fitted)
    found = liked.metrics(trained, fitted, prefix)
    return found | liked.means(popular, f"{prefix}/popular".removeprefix("test/"))
