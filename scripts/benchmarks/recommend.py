"""Top-10 lists and new users: their quality, then their speed on 10M beside `implicit`."""

import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import starcast
from scripts.benchmarks.common import (
    FOLDERS,
    STARCAST,
    data_overrides,
    parser,
    read_triples,
    scratch,
    table,
    timed,
    train_command,
)
from starcast.predictor import Predictor

SOLVERS = {
    "sgd": ["solver=sgd", "solver.epochs=4"],
    "gibbs": ["solver.sweeps=20", "solver.burn_in=10"],
}


def quality(root: Path) -> Iterator[list[object]]:
    for name, files in (("100k", ("u1.base", "u1.test")), ("1m", ("train.txt", "test.txt"))):
        data_overrides(root, name)
        train, test = (read_triples(root / FOLDERS[name] / file) for file in files)
        new = train.user.drop_duplicates().sample(frac=0.1, random_state=0)
        theirs, asked = train.user.isin(new), test[test.user.isin(new)]
        for solver in SOLVERS:
            model = starcast.fit(train, solver=solver)
            folded = starcast.fit(train[~theirs], solver=solver).fold_in(train[theirs])
            lists = model.evaluate(test)
            shown = ("test/ndcg", "popular/ndcg", "test/recall", "test/coverage")
            errors = (one.evaluate(asked)["test/rmse"] for one in (model, folded))
            yield [name, f"`{solver}`", *(lists[f"{key}@10"] for key in shown), *errors]


def best(call: Callable[[], object], repeats: int = 3) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeats))


def peer_seconds(model: Predictor, train: pd.DataFrame) -> float:
    """`implicit` ranks by one dot product, here with the factors of the exposure model."""
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    exposure, peer = model.trained.exposure, AlternatingLeastSquares()
    rated = csr_matrix((train.rating, (train.user.factorize()[0], train.item.factorize()[0])))
    peer.user_factors = exposure.user_factors[: rated.shape[0]].numpy()
    peer.item_factors = exposure.item_factors[: rated.shape[1]].numpy()
    with threadpool_limits(1, "blas"):  # as it asks; it runs threads of its own
        return best(partial(peer.recommend, np.arange(rated.shape[0]), rated))


def speed(root: Path, solver: str) -> dict[str, str]:
    with scratch() as out:
        data = [*data_overrides(root, "10m"), "data.val_fraction=0", "model.rank=64"]
        train_command(run := out / "run", *data, *SOLVERS[solver])
        everyone = timed([*STARCAST, "recommend", run, "--all", "-o", out / "all.csv"])
        commands: dict[str, list[object]] = {
            "`starcast recommend --user`": [*STARCAST, "recommend", run, "--user", "5"],
            "`import torch`": [sys.executable, "-c", "import torch"],
            "`starcast --help`": [*STARCAST, "--help"],
        }
        seconds = {name: best(partial(timed, command)) for name, command in commands.items()}
        model, train = starcast.load(run), read_triples(root / FOLDERS["10m"] / "train.txt")
    pairs, own = train[["user", "item"]].sample(frac=1, random_state=0), train[train.user == 5]
    rate = len(pairs) / best(partial(model.predict, pairs)) / 1e6
    seconds |= {
        "`.recommend()`, all users": best(model.recommend),
        '`.recommend(by="rating")`': best(partial(model.recommend, by="rating")),
        "`implicit`, all users": peer_seconds(model, train),
    }
    quick = {
        "`.recommend(user)`": lambda: model.recommend(5),
        f"`.fold_in` of {len(own)} ratings": lambda: model.fold_in(own),
        "`.fold_in(...).recommend()`": lambda: model.fold_in(own).recommend(),
    }
    return {
        "`.predict`, shuffled integer ids": f"{rate:.1f} million a second",
        "`starcast recommend --all`": f"{everyone.seconds:.1f} s, {everyone.gigabytes:.2f} GB",
        **{name: f"{value:.2f} s" for name, value in seconds.items()},
        **{name: f"{best(call, 50) * 1000:.1f} ms" for name, call in quick.items()},
    }


if __name__ == "__main__":
    root = parser(__doc__).parse_args().data
    columns = [speed(root, solver) for solver in SOLVERS]
    table(["", *SOLVERS], ([name, *(column[name] for column in columns)] for name in columns[0]))
    header = ["NDCG@10", "Most popular", "Recall@10", "Coverage", "RMSE, trained", "Folded in"]
    table(["Data", "Solver", *header], quality(root))
