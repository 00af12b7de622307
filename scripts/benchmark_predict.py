"""`predict` and `evaluate`, from the command line and from Python, on small and large files."""

import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarking import (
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

import starcast

CASES = {"100k": ("u1.test", "solver.sweeps=30"), "10m": ("test.txt", "experiment=fast")}


def rows(root: Path) -> Iterator[list[object]]:
    for name, (file, setting) in CASES.items():
        path = root / FOLDERS[name] / file
        with scratch() as out:
            train_command(out / "run", *data_overrides(root, name), setting)
            model, frame = starcast.load(out / "run"), read_triples(path)
            seconds = [
                timed([*STARCAST, command, out / "run", path, "-o", out / "result"]).seconds
                for command in ("predict", "evaluate")
            ]
        for method in (model.predict, model.evaluate):
            seconds.append(min(timeit.repeat(partial(method, frame), number=1, repeat=3)))
        yield [f"{len(frame):,}", *(f"{value:.2f} s" for value in seconds)]


if __name__ == "__main__":
    header = ["Rows", "`starcast predict`", "`starcast evaluate`", "`.predict`", "`.evaluate`"]
    table(header, rows(parser(__doc__).parse_args().data))
