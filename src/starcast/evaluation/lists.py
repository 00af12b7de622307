"""How good the top-10 lists are, beside a list of the most rated items."""

from collections.abc import Sequence

import numpy as np

from starcast.data.catalogue import Catalogue
from starcast.data.ratings import Ratings
from starcast.data.scale import Scale
from starcast.inference.ranking import Exclusion, top
from starcast.inference.trained import Trained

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
        self.pairs = np.unique(liked[liked.item < self.items].pairs())
        # Unknown items share an index, but are so many different misses.
        owners = np.append(self.pairs >> 32, liked.user[liked.item == self.items])
        self.users, self.counts = np.unique(owners, return_counts=True)

    def lists(self, trained: Trained, fitted: Sequence[Exclusion], by: str = "watch") -> np.ndarray:
        """Only the items in `fitted`, which covers all the model's users, are left out."""
        excluded = [own._replace(rows=own.rows[self.users]) for own in fitted]
        return top(trained, by, self.users, LENGTH, np.ones(self.items, bool), excluded).item

    def by_user(self, lists: np.ndarray) -> dict[str, np.ndarray]:
        """NDCG and recall."""
        hit = np.isin(self.users[:, None] << 32 | lists, self.pairs)
        ndcg = hit @ GAIN[: hit.shape[1]] / GAIN.cumsum()[self.counts.clip(max=LENGTH) - 1]
        return {LIST_METRICS[0]: ndcg, LIST_METRICS[1]: hit.sum(1) / self.counts}

    def coverage(self, lists: np.ndarray) -> float:
        return len(np.unique(lists[lists >= 0])) / self.items

    def means(self, lists: np.ndarray, prefix: str) -> dict[str, float]:
        found = {name: float(own.mean()) for name, own in self.by_user(lists).items()}
        found[LIST_METRICS[2]] = self.coverage(lists)
        return {f"{prefix}/{name}": own for name, own in found.items()}

    def metrics(
        self, trained: Trained, fitted: Sequence[Exclusion], prefix: str, by: str = "watch"
    ) -> dict[str, float]:
        return self.means(self.lists(trained, fitted, by), prefix) if len(self.users) else {}


def list_report(
    trained: Trained,
    ratings: Ratings,
    fitted: Sequence[Exclusion],
    prefix: str,
    most: int | None = None,
) -> dict[str, float]:
    """With the most rated items under "popular/", or for other than test rows "PREFIX/popular/"."""
    liked = Liked(ratings, trained.catalogue, trained.model.head.scale, most)
    popular = f"{prefix}/popular".removeprefix("test/")
    found = liked.metrics(trained, fitted, prefix)
    return found | liked.metrics(trained, fitted, popular, "popularity")
