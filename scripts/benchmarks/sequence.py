"""model=sequence beside the default model on splits by time, and beside RecTools' transformers."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.benchmarks.common import data_overrides, parser, scratch, table, timed, train_here
from starcast.data.loading import load_dataset
from starcast.evaluation.lists import LENGTH, Liked
from starcast.training.config import compose
from starcast.training.settings import check

SPLITS = {"last 5": ["data.split=last", "data.last_n=5"], "time": ["data.split=time"]}
SETS = ("1m-timed", "100k", "latest-small", "tweetings", "ciao")
SHORT = "solver.epochs=3"


def beside_peers(data: list[str], python: str, seconds: int) -> Iterator[list[object]]:
    """A peer stops at the time limit, and is credited with its best epoch on the test rows."""
    for case in ("model=factorization", "model=sequence", f"model=sequence {SHORT}"):
        ours = train_here(*data, *case.split(), "refit=train+val")
        spent = sum(ours[f"{part}_seconds"] for part in ("fit", "watch", "validation"))
        yield [f"`{case}`", ours["test/ndcg@10"], ours["test/rmse"], f"{spent:.0f} s"]

    dataset = load_dataset(check(compose(data)).data).merged()
    liked, rows = Liked(dataset.test, dataset.catalogue, dataset.scale), dataset.train
    for name in ("SASRec", "HSTU"):
        with scratch() as folder:
            pd.DataFrame(vars(rows)).iloc[:, :4].to_csv(path := folder / "train", index=False)
            timed(
                [
                    python,
                    Path(__file__).parent / "peers/rectools_peer.py",
                    name,
                    path,
                    seconds,
                    folder,
                ]
            )
            curve = []
            for file in folder.glob("*.csv"):
                lists, listed = np.full((dataset.user_rows, LENGTH), -1), pd.read_csv(file)
                lists[listed.user_id, listed["rank"] - 1] = listed.item_id
                curve.append(
                    (float(liked.by_user(lists[liked.users])["ndcg@10"].mean()), float(file.stem))
                )
        print(sorted(curve, key=lambda point: point[1]), file=sys.stderr)
        yield [f"RecTools' {name}", max(curve)[0], "", f"{max(curve)[1]:.0f} s"]


def beside_default(root: Path, names: list[str]) -> Iterator[list[object]]:
    for name in names:
        for split, words in SPLITS.items():
            if (name, split) != ("1m-timed", "last 5"):
                common = [*data_overrides(root, name), *words, "refit=train+val"]
                runs = [train_here(*common, own) for own in ("seed=0", "seed=1", "model=sequence")]
                figures = (run[f"test/{key}"] for key in ("ndcg@10", "rmse") for run in runs)
                yield [name, split, *figures]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--python", help="an interpreter that has rectools[torch]")
    options.add_argument("--seconds", type=int, default=420, help="for each peer")
    options.add_argument("--sets", nargs="*", default=SETS, choices=SETS)
    given = options.parse_args()
    if given.python:
        data = [*data_overrides(given.data, "1m-timed"), *SPLITS["last 5"]]
        table(
            ["System", "NDCG@10", "RMSE", "Time"], beside_peers(data, given.python, given.seconds)
        )
    models = ["default", "another seed", "sequence"]
    header = ["Data", "Split", *(f"{key}: {own}" for key in ("NDCG@10", "RMSE") for own in models)]
    table(header, beside_default(given.data, given.sets))


if __name__ == "__main__":
    main()
