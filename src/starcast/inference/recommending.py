"""Top-N lists and similar items and users, as tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from starcast.data.ledger import SIDES
from starcast.data.ratings import Ratings
from starcast.data.values import index_of
from starcast.inference.ranking import LEAST_EXPOSURE, Exclusion, top
from starcast.inference.trained import Trained
from starcast.models.model import Batch
from starcast.threads import workers

TRUSTED_RATINGS = 10  # an item or a user with this many gets half its similarity


def _valued(trained: Trained, user: np.ndarray, item: np.ndarray) -> list[Tensor]:
    """Each pair's prediction, and its chance of a high rating."""
    head, batch = trained.timeless.head, Batch.of(Ratings(user, item, user), trained.device)
    with workers(trained.device):
        score = trained.timeless.scores(batch)
        return batch.map(
            lambda rows: tuple(
                f(score.take(rows), batch.user[rows].long()) for f in (head.predict, head.liking)
            )
        )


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
    row, place = np.nonzero(real := best >= 0)
    items = catalogue.items.select(["id", "title"]).take(best[real])
    prediction, liking = _valued(trained, user[row], best[real])
    table = {
        "user": ids.take(row),
        "rank": place + 1,
        "item": items["id"],
        "prediction": prediction.cpu().numpy(),
        "p_high": liking.cpu().numpy(),
        "title": items["title"],
    }
    if not trained.model.head.scale.rated:
        del table["prediction"], table["p_high"]
    result = pa.table(table).to_pandas(use_threads=False)
    result.attrs = {"unknown_users": int(np.count_nonzero(catalogue.row_counts[0][user] == 0))}
    return result


def audience(trained: Trained, item: int, n: int, by: str) -> pd.DataFrame:
    """The best users for an item, among those who have ratings, but not of it."""
    counts, history, exposure = trained.catalogue.row_counts[0], trained.history, trained.exposure
    able = counts > 0
    for lists in (history.fitted, history.held_out) if history else ():
        owners = np.searchsorted(lists.starts, np.flatnonzero(lists.members == item), "right") - 1
        able[owners[owners < len(able)]] = False
    rows = np.flatnonzero(able)
    prediction, liking = _valued(trained, rows, np.full_like(rows, item))
    user = torch.from_numpy(rows).to(trained.device)
    key = (exposure.user_factors @ exposure.item_factors[item])[user].clamp(min=LEAST_EXPOSURE)
    best = (prediction if by == "rating" else key * liking).argsort(descending=True, stable=True)[
        :n
    ]
    table = {
        "item": pa.repeat(trained.catalogue.ids[1][item], len(best)),
        "rank": np.arange(len(best)) + 1,
        "user": trained.catalogue.ids[0].take(user[best].cpu().numpy()),
    }
    if trained.model.head.scale.rated:
        table |= {
            "prediction": prediction[best].cpu().numpy(),
            "p_high": liking[best].cpu().numpy(),
        }
    return pa.table(table).to_pandas()


def similar(trained: Trained, side: str, row: int, n: int) -> pd.DataFrame:
    """By the mean of two cosines: of the taste factors, and of who has rated what."""
    exposure, number = trained.exposure, SIDES.index(side)
    tables = [
        exposure.evidence if number else exposure.user_factors[:, :-1],
        trained.factors()[number],
    ]
    cosines = [
        t @ normalize(t[row], dim=0) / t.norm(dim=1).clamp(min=1e-12)
        for t in tables
        if t[row].any()
    ]
    counts = trained.catalogue.row_counts[number]
    similarity = np.zeros(len(counts), np.float32)
    if cosines:
        similarity += torch.stack(cosines).mean(0).cpu().numpy()
    similarity *= counts / (counts + TRUSTED_RATINGS)
    order = np.argsort(-similarity[:-1], kind="stable")
    order = order[(order != row) & (similarity[order] != 0)][:n]
    table = {"rank": np.arange(len(order)) + 1, side: trained.catalogue.ids[number].take(order)}
    table["similarity"] = similarity[order]
    titles = {"title": trained.catalogue.items["title"].take(order)} if number else {}
    return pa.table(table | titles).to_pandas()
