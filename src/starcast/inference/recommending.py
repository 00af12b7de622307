"""Top-N lists and similar items, as tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.nn.functional import normalize

from starcast.data.values import index_of
from starcast.inference.ranking import Exclusion, top
from starcast.inference.trained import Trained

TRUSTED_RATINGS = 10  # an item with this many gets half its similarity


def recommend(
    trained: Trained, ids: pa.Array, n: int, by: str, allowed: np.ndarray, excluded: list[Exclusion]
) -> pd.DataFrame:
    """Besides what is `excluded`, the model's history is left out."""
    catalogue, history = trained.catalogue, trained.history
    user = index_of(ids, catalogue.ids[0])
    if history:
        rows = history.rows(ids, user)
        excluded = [*excluded, Exclusion(history.fitted, rows), Exclusion(history.held_out, rows)]
    best = top(trained, by, user, n, allowed, excluded)
    row, place = np.nonzero(real := best.item >= 0)
    items = catalogue.items.select(["id", "title"]).take(best.item[real])
    table = {
        "user": ids.take(row),
        "rank": place + 1,
        "item": items["id"],
        "prediction": best.prediction[real],
        "p_high": best.liking[real],
        "title": items["title"],
    }
    if not trained.model.head.scale.rated:
        del table["prediction"], table["p_high"]
    result = pa.table(table).to_pandas(use_threads=False)
    result.attrs = {"unknown_users": int(np.count_nonzero(catalogue.row_counts[0][user] == 0))}
    return result


def similar(trained: Trained, item: int, n: int) -> pd.DataFrame:
    """By the mean of two cosines: of the taste factors, and of who has rated the items."""
    tables = [trained.exposure.evidence, trained.factors()[1]]
    cosines = [normalize(t) @ normalize(t[item], dim=0) for t in tables if t[item].any()]
    counts = trained.catalogue.row_counts[1]
    similarity = np.zeros(len(counts), np.float32)
    if cosines:
        similarity += torch.stack(cosines).mean(0).cpu().numpy()
    similarity *= counts / (counts + TRUSTED_RATINGS)
    order = np.argsort(-similarity[:-1], kind="stable")
    order = order[(order != item) & (similarity[order] != 0)][:n]
    items = trained.catalogue.items.take(order)
    table = {"rank": np.arange(len(order)) + 1, "item": items["id"]}
    return pa.table(table | {"similarity": similarity[order], "title": items["title"]}).to_pandas()
