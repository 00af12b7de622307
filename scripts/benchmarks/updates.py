"""Updates beside fresh fits, on MovieLens 1M; and the time of one list from recommend.onnx."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd

import starcast
from scripts.benchmarks.common import data_overrides, parser, read_triples, scratch, table
from starcast.predictor import Predictor

DAYS = 30


def measured(make: Callable[[], Predictor], test: pd.DataFrame) -> tuple[Predictor, float, float]:
    start = time.perf_counter()
    model, seconds = make(), time.perf_counter() - start
    return (
        model,
        float(((model.predict(test).prediction - test.rating) ** 2).mean() ** 0.5),
        seconds,
    )


def compared(name: str, days: list[pd.DataFrame], test: pd.DataFrame, items: Path) -> list[object]:
    model, before, _ = measured(lambda: starcast.fit(days[0], items), test)
    times = []
    for day in days[1:]:
        model, updated, seconds = measured(lambda: model.update(day), test)  # noqa: B023
        times.append(seconds)
    _, fresh, whole = measured(lambda: starcast.fit(pd.concat(days), items), test)
    return [name, before, updated, fresh, f"{statistics.median(times):.1f} s", f"{whole:.1f} s"]


def updates(root: Path) -> Iterator[list[object]]:
    data_overrides(root, "1m")
    rng, items = np.random.default_rng(0), root / "ml-1m/movies.dat"
    rows, test = (read_triples(root / f"ml-1m/{name}.txt") for name in ("train", "test"))
    new = (rng.random(len(rows)) < 0.03) | (rows.user % 50 == 0) | (rows.item % 50 == 0)
    yield compared(
        "1M: 3% more ratings, 2% new users and items", [rows[~new], rows[new]], test, items
    )

    rows = pd.read_csv(root / "ml-1m-timed/ratings.csv")
    held = rng.random(len(rows)) < 0.1
    rows, test = rows[~held].sort_values("timestamp", kind="stable"), rows[held]
    edges = np.append(0, np.linspace(0.7, 1, DAYS + 1) * len(rows)).round().astype(int)
    days = [rows[start:stop] for start, stop in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    yield compared(f"1M with times: the last 30% in {DAYS} updates", days, test, items)


def serving(root: Path) -> Iterator[list[object]]:
    with scratch() as folder:
        words = [*data_overrides(root, "10m"), "solver.sweeps=30", "trainer.progress=false"]
        starcast.export(
            run := starcast.train(*words, f"out={folder}/run").folder, folder / "onnx", "onnx"
        )
        model, session = (
            starcast.load(run),
            onnxruntime.InferenceSession(folder / "onnx/recommend.onnx"),
        )
        (users, items), parts = (
            (pd.Index(own) for own in model.trained.catalogue.ids),
            starcast.split(run),
        )
        sample = users[:: len(users) // 200]
        fitted, held = (
            own[own.user.isin(sample)] for own in (parts["train"], pd.concat(parts.values()))
        )
        for new in (False, True):
            seconds, same = [], []
            for user, own in fitted.groupby("user"):
                inputs = {
                    "user": np.array(len(users) if new else users.get_loc(user)),
                    "item": items.get_indexer(own.item),
                    "rating": own.rating.to_numpy(np.float32),
                    "exclude": items.get_indexer(
                        held[held.user == user].item[: 0 if new else None]
                    ),
                    "n": np.array(10),
                }
                start = time.perf_counter()
                found = session.run(None, inputs)[0]
                seconds.append(time.perf_counter() - start)
                same.append((own, user, list(items[found])))
            agreed = [
                found
                == list(
                    (
                        model.fold_in(own[["item", "rating"]]).recommend()
                        if new
                        else model.recommend(user)
                    ).item
                )
                for own, user, found in same
            ]
            yield [
                "new" if new else "known",
                f"{1000 * statistics.median(seconds):.2f} ms",
                f"{np.mean(agreed):.0%}",
            ]


def main() -> None:
    root = parser(__doc__).parse_args().data
    table(
        ["Update", "RMSE before", "Updated", "Fresh fit", "An update", "A fresh fit"], updates(root)
    )
    table(["User", "One list on 10M", "Equal to `recommend`"], serving(root))


if __name__ == "__main__":
    main()
