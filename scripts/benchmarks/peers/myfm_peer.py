"""The peer of benchmark_myfm.py: myFM's ordered probit with both rated-by bags.

Takes a folder with train.txt and test.txt and a number of sweeps; prints fit seconds and RMSE.
It imports nothing of Starcast, so it can run in an environment of its own.
"""

import sys
import time

import myfm
import numpy as np
from scipy import sparse

folder, sweeps = sys.argv[1], int(sys.argv[2])
train, test = (np.loadtxt(f"{folder}/{name}.txt", dtype=np.int64) for name in ("train", "test"))
shape = np.maximum(train.max(0), test.max(0))[:2] + 1
rated = sparse.csr_matrix((np.ones(len(train)), (train[:, 0], train[:, 1])), tuple(shape))
tables = [
    sparse.hstack([sparse.identity(n), sparse.diags(bag.getnnz(1).clip(1) ** -0.5) @ bag]).tocsr()
    for n, bag in zip(shape, (rated, rated.T.tocsr()), strict=True)
]


def blocks(rows: np.ndarray) -> list[object]:
    return [myfm.RelationBlock(rows[:, side], table) for side, table in enumerate(tables)]


model = myfm.MyFMOrderedProbit(rank=32)
start = time.perf_counter()
model.fit(
    None,
    train[:, 2] - 1,
    X_rel=blocks(train),
    group_shapes=[*shape, *shape[::-1]],
    n_iter=sweeps,
    n_kept_samples=sweeps - 5,
)
seconds = time.perf_counter() - start
predicted = model.predict_proba(None, X_rel=blocks(test)) @ np.arange(1, 6)
print(seconds, np.sqrt(np.mean((predicted - test[:, 2]) ** 2)))
