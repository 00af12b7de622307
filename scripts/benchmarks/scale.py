"""Time and memory on large SYNTHETIC data: ratings shaped like MovieLens, then very many ids."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from scripts.benchmarks.common import STARCAST, scratch, table, timed, train_command

SOLVERS = {"sgd": ["solver=sgd"], "gibbs": ["solver.sweeps=30", "solver.burn_in=10"]}


def write_wide(folder: Path, users: int = 2_000_000, items: int = 500_000) -> Path:
    """Ten ratings a user on average, with text ids, skewed popularity and rank-2 taste."""
    rng, size = np.random.default_rng(0), 10 * users
    user = rng.permutation(np.append(np.arange(users), rng.integers(0, users, size - users)))
    item = np.append(np.arange(items), (items * rng.random(size - items) ** 3).astype(int))
    p, q = rng.normal(0, 0.6, (users, 3))[user], rng.normal(0, 0.6, (items, 3))[item]
    score = 3.5 + p[:, 0] + q[:, 0] + (p * q)[:, 1:].sum(1) + rng.normal(0, 0.6, size)
    user_ids = pa.array([f"A{n * 2654435761 % 2**48:012X}" for n in range(users)])
    item_ids = pa.array([f"B{n:09X}" for n in range(items)])
    columns = {"user": user_ids.take(user), "item": item_ids.take(item)}
    ratings = pa.table(columns | {"rating": score.round().clip(1, 5)})
    pyarrow.csv.write_csv(
        ratings, folder / "ratings.dat", pyarrow.csv.WriteOptions(quoting_style="none")
    )
    genres = rng.choice(["Books", "Music", "Books|Music"], items)
    titles = [f"Thing {n} ({1950 + n % 70})" for n in range(items)]
    pd.DataFrame({"item": item_ids, "title": titles, "genres": genres}).to_csv(
        folder / "movies.dat", index=False
    )
    return folder


def rows(name: str, folder: Path) -> Iterator[list[object]]:
    data = ["data=file", f"data.path={folder}/ratings.dat", f"data.items={folder}/movies.dat"]
    for solver, words in SOLVERS.items():
        with scratch() as out:
            run = train_command(out / "run", *data, *words)
            one = timed([*STARCAST, "recommend", out / "run", "--user", "1"]).seconds
        ratings = 10 * run["test/count"]
        seconds = (
            f"{s:.1f} s, {s / ratings * 1e9:,.0f} ns" for s in (run["fit_seconds"], run["seconds"])
        )
        yield [name, f"`{solver}`", *seconds, f"{run['gigabytes']:.1f} GB", f"{one:.1f} s"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="each has ratings.dat and movies.dat")
    header = [
        "Data",
        "Solver",
        "Fit, and a rating",
        "Whole command",
        "Memory",
        "`recommend --user`",
    ]
    with scratch() as wide:
        sets = {folder.name: folder for folder in parser.parse_args().folders}
        sets["2M users, 500K items"] = write_wide(wide)
        table(header, (row for name, folder in sets.items() for row in rows(name, folder)))
