"""How good the top-10 lists are, beside a list of the most rated items."""

import numpy as np

from starcast.data.ratings import Ratings
from starcast.inference.ranking import Exclusion, top
from starcast.inference.trained import Trained

LENGTH = 10


def list_metrics(trained: Trained, ratings: Ratings, fitted: list[Exclusion]) -> dict[str, float]:
    """Means over the model's users who have a high rating in `ratings`.

    Only the items in `fitted`, which covers all the model's users, are left out of the lists.
    """
    catalogue, scale = trained.catalogue, trained.model.head.scale
    margin = scale.step / 2 if scale.levels else 0
    high = (ratings.rating >= np.float32(scale.liked - margin)) & (
        ratings.user < len(catalogue.users)
    )
    liked = ratings[high]
    known = np.unique(liked[liked.item < len(catalogue.items)].pairs())
    # Unknown items share an index, but are so many different misses.
    owners = np.append(known >> 32, liked.user[liked.item == len(catalogue.items)])
    users, relevant = np.unique(owners, return_counts=True)
    if not len(users):
        return {}
    gain = 1 / np.log2(np.arange(LENGTH) + 2)
    metrics: dict[str, float] = {}
    allowed = np.ones(len(catalogue.items), bool)
    excluded = [own._replace(rows=own.rows[users]) for own in fitted]
    for prefix, by in (("test", "watch"), ("popular", "popularity")):
        item = top(trained, by, users, LENGTH, allowed, excluded).item
        hit = np.isin(users[:, None] << 32 | item, known)
        ideal = gain.cumsum()[relevant.clip(max=LENGTH) - 1]
        metrics |= {
            f"{prefix}/ndcg@{LENGTH}": float((hit @ gain[: hit.shape[1]] / ideal).mean()),
            f"{prefix}/recall@{LENGTH}": float((hit.sum(1) / relevant).mean()),
            f"{prefix}/coverage@{LENGTH}": len(np.unique(item[item >= 0])) / len(allowed),
        }
    return metrics
