"""Test accuracy of experiment=best, scored by `starcast predict` from the saved model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import starcast
from scripts.benchmarks.common import (
    FOLDERS,
    STARCAST,
    data_overrides,
    fixed_split,
    parser,
    read_triples,
    scratch,
    table,
    timed,
    train_command,
    train_here,
    write_split,
)


def rmse(predicted: object, actual: object) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - np.asarray(actual)) ** 2)))


def best(name: str, test: Path, *overrides: str) -> list[object]:
    with scratch() as out:
        metrics = train_command(out / "run", "experiment=best", *overrides)
        timed([*STARCAST, "predict", out / "run", test, "--probabilities", "-o", out / "p.csv"])
        result = pd.read_csv(out / "p.csv")
    rating, chances = read_triples(test).rating.to_numpy(), result.filter(like="p_")
    levels = np.array([float(column[2:]) for column in chances])
    log_loss = -np.log(chances.to_numpy()[rating[:, None] == levels]).mean()
    high = chances.to_numpy()[:, levels >= 4].sum(1)
    gap = (
        pd.Series(high - (rating >= 4))
        .groupby((high * 10).astype(int).clip(max=9))
        .mean()
        .abs()
        .mean()
    )
    cost = [f"{metrics['fit_seconds']:.1f} s", f"{metrics['gigabytes']:.1f} GB"]
    return [
        name,
        rmse(result.prediction, rating),
        metrics.get("test/rmse_no_time", ""),
        log_loss,
        gap,
        *cost,
    ]


def records(root: Path, names: list[str]) -> Iterator[list[object]]:
    if "100k" in names:
        for split in ("u1", "u2", "u3", "u4", "u5"):
            test = root / FOLDERS["100k"] / f"{split}.test"
            yield best(
                f"100K `{split}`", test, *data_overrides(root, "100k"), f"data.split={split}"
            )
    if "1m" in names:
        folder = root / FOLDERS["1m"]
        yield best("1M", folder / "test.txt", *fixed_split(folder))
        with scratch() as other:
            write_split(
                pd.concat([read_triples(folder / n) for n in ("train.txt", "test.txt")]), other, 7
            )
            yield best(
                "1M, another split", other / "test.txt", *fixed_split(folder), *fixed_split(other)
            )
    if "10m" in names:
        folder = root / FOLDERS["10m"]
        yield best("10M", folder / "test.txt", *fixed_split(folder))


def against_ridge(root: Path, name: str) -> list[object]:
    overrides = data_overrides(root, name)
    with scratch() as out:
        ladder = starcast.baselines(*overrides, f"out={out}").table.set_index("model")
    ours = train_here(*overrides)
    return [
        name,
        ladder.rmse["ridge item+user"],
        ours["test/rmse"],
        ours["test/rmse_no_time"],
    ]


def newcomers(root: Path, side: str) -> list[object]:
    """Leave a fifth of 1M's users or items out of training, and predict all their ratings."""
    folder = root / FOLDERS["1m"]
    overrides, ratings = fixed_split(folder), read_triples(folder / "train.txt")
    new = ratings[ratings[side] % 5 == 0]
    with scratch() as out:
        ratings.drop(new.index).to_csv(out / "train.csv", index=False)
        overrides += [f"data.path={out}/train.csv", "data.test_path=null", "trainer.progress=false"]
        model = starcast.load(starcast.train(*overrides, f"out={out}/run").folder)
    errors = [
        rmse(model.predict(p).prediction, new.rating) for p in (new.assign(**{side: "?"}), new)
    ]
    return [f"{side}s", rmse(ratings.drop(new.index).rating.mean(), new.rating), *errors]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("parts", nargs="*", default=["100k", "1m", "10m", "sparse", "new"])
    arguments = options.parse_args()
    root, parts = arguments.data, arguments.parts
    header = ["Data", "RMSE", "RMSE without times", "Log loss", "Calibration", "Fit", "Memory"]
    table(header, records(root, parts))
    if "sparse" in parts:
        rows = (against_ridge(root, name) for name in ("latest-small", "tweetings"))
        table(["Data", "Ridge effects", "Defaults", "Defaults without times"], rows)
    if "new" in parts:
        rows = (newcomers(root, side) for side in ("item", "user"))
        table(["New", "The mean", "As an unknown id", "With its features"], rows)


if __name__ == "__main__":
    main()
