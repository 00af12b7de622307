"""What features and contexts are worth: new items, warm items, noise columns, and peers."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scripts.benchmarks.common import parser, read_triples, scratch, table, timed, train_here

CONTEXTS = {
    "depaulmovie": "time,location,companion",
    "insteval": "studage,lectage,service,dept",
    "tripadvisor": "trip_type",
}
MINI = "data.text_model=sentence-transformers/all-MiniLM-L6-v2"


def files(folder: Path, train: pd.DataFrame, test: pd.DataFrame) -> list[str]:
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    return ["data=file", f"data.path={folder}/train.csv", f"data.test_path={folder}/test.csv"]


def with_noise(items: pd.DataFrame) -> pd.DataFrame:
    rng, size = np.random.default_rng(0), len(items)
    kinds: tuple[Any, ...] = (
        rng.random,
        lambda n: rng.integers(0, 20, n),
        lambda n: [f"x{v}" for v in rng.integers(0, 1000, int(n))],
    )
    return items.assign(**{f"noise{n}": kinds[n % 3](size) for n in range(10)})


def films(root: Path, cold: bool, peers: str | None, text: bool) -> Iterator[list[object]]:
    """If `cold`, the films whose id divides by 5 are the test rows."""
    train, test = (read_triples(root / "ml-1m" / name) for name in ("train.txt", "test.txt"))
    if cold:
        ratings = pd.concat([train, test])
        train, test = ratings[ratings.item % 5 > 0], ratings[ratings.item % 5 == 0]
    items = pd.read_csv(root / "ml-1m-credits/items.csv")
    plain = ["item", "title", "year", "genres"]
    cases = {
        "year and genres": items[plain],
        "all columns": items,
        "all, and ten of noise": with_noise(items),
    }
    if cold:
        own = pd.read_csv(
            root / "ml-1m/movies.dat",
            sep="::",
            engine="python",
            encoding="latin1",
            names=["item", "title", "genres"],
        )
        cases = {"MovieLens' own year and genres": own} | cases
    cases |= {"year, genres and plot": items[[*plain, "plot"]]} if cold else {}
    cases |= {
        f"{name}, MiniLM": cases[name]
        for name in ("year, genres and plot", "all columns")
        if cold and text
    }
    with scratch() as folder:
        words = [*files(folder, train, test), f"data.items={folder}/items.csv"]
        for name, own in (cases | {"all columns, experiment=fast": items}).items():
            own.to_csv(folder / "items.csv", index=False)
            run = train_here(
                *words, *[MINI] * ("MiniLM" in name), *name.split()[2:] * ("=" in name)
            )
            yield [name, run["test/rmse"], f"{run['fit_seconds'] + run['watch_seconds']:.1f} s"]
        items.to_csv(folder / "items.csv", index=False)
        for peer in ("cmfrec", "myfm") if peers else ():
            script = Path(__file__).parent / "peers/features_peer.py"
            seconds, rmse = map(float, timed([peers, script, peer, folder]).output.split()[-2:])
            yield [f"{peer}, all columns", rmse, f"{seconds:.1f} s"]


def contexts(root: Path) -> Iterator[list[object]]:
    for name, columns in CONTEXTS.items():
        ratings = pd.read_csv(root / name / "ratings.csv", dtype=str, keep_default_na=False)
        held = np.random.default_rng(0).random(len(ratings)) < 0.2
        with scratch() as folder:
            words = files(folder, ratings[~held], ratings[held])
            words += ["data.val_fraction=0", "data.columns.time=false"]
            given = f"data.context=[{columns}]"
            runs = (train_here(*words, *more) for more in ([], [given], [given, "solver=sgd"]))
            yield [name, *(run["test/rmse"] for run in runs)]


def anime(root: Path) -> Iterator[list[object]]:
    words = [
        "data=file",
        f"data.path={root}/anime/ratings.csv",
        f"data.items={root}/anime/items.csv",
    ]
    without = ["data.features.type=false", "data.features.episodes=false"]
    for name, more in {"genres": without, "all columns": []}.items():
        run = train_here(*words, *more)
        yield [name, run["test/rmse"], f"{run['fit_seconds'] + run['watch_seconds']:.1f} s"]


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", default=["cold", "warm", "anime", "contexts"])
    options.add_argument("--python", default=sys.executable, help="one with cmfrec and myfm, or ''")
    options.add_argument("--no-text", action="store_true", help="leave the sentence model out")
    given = options.parse_intermixed_args()
    for part in given.parts:
        if part == "contexts":
            table(["Data", "Without", "With context", "With, `sgd`"], contexts(given.data))
        else:
            rows = (
                anime(given.data)
                if part == "anime"
                else films(given.data, part == "cold", given.python, not given.no_text)
            )
            table([part, "Test RMSE", "Fit"], rows)
