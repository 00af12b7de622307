"""cmfrec or myFM on a folder's train.csv, test.csv and items.csv; prints fit seconds and RMSE.

It imports nothing of Starcast, so it can run in an environment of its own.
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

peer, folder = sys.argv[1:]
train, test = (pd.read_csv(f"{folder}/{name}.csv") for name in ("train", "test"))
users, items = (max(train[side].max(), test[side].max()) + 1 for side in ("user", "item"))
table = pd.read_csv(f"{folder}/items.csv", dtype=str, index_col="item").rename(index=int)
table = table.reindex(range(items)).fillna("").drop(columns="title")
table["released"] = table.released.str[:3]
blocks = [
    TfidfVectorizer(
        min_df=2, use_idf=name == "plot", token_pattern=r"\w\w+" if name == "plot" else r"[^|]+"
    ).fit_transform(cells)
    for name, cells in table.items()
]
features, start = sparse.hstack(blocks).tocsr(), time.perf_counter()
if peer == "cmfrec":
    from cmfrec import CMF

    # Its own way to describe a new item gives it no bias, so the item's mean lies in the factors.
    model = CMF(
        k=32,
        lambda_=10,
        w_item=10,
        item_bias=False,
        center_I=False,
        NA_as_zero_item=True,
        nthreads=2,
    )
    model.fit(
        sparse.coo_matrix((train.rating * 1.0, (train.user, train.item)), (users, items)),
        I=features.tocoo(),
    )
    seconds, predicted = time.perf_counter() - start, model.predict(test.user, test.item).clip(1, 5)
else:
    import myfm

    tables = [
        sparse.identity(users).tocsr(),
        sparse.hstack([sparse.identity(items), features]).tocsr(),
    ]
    given, asked = (
        [
            myfm.RelationBlock(rows[side], own)
            for side, own in zip(("user", "item"), tables, strict=True)
        ]
        for rows in (train, test)
    )
    model = myfm.MyFMRegressor(rank=32)
    groups = [users, items, *(block.shape[1] for block in blocks)]
    model.fit(
        None,
        train.rating.to_numpy(float),
        X_rel=given,
        group_shapes=groups,
        n_iter=60,
        n_kept_samples=50,
    )
    seconds, predicted = time.perf_counter() - start, model.predict(None, X_rel=asked).clip(1, 5)
print(seconds, np.sqrt(np.mean((predicted - test.rating) ** 2)))
