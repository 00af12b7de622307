"""Every command beside its Python twin, on MovieLens 100K, 1M and 10M.

A command includes starting Python, imports and files. A twin runs in a warm process and, where it
can, on DataFrames and a loaded model.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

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
)

Case = tuple[str, list[object], Callable[[], object]]


def cases(root: Path, name: str, out: Path) -> Iterator[Case]:
    data, folder = data_overrides(root, name), root / FOLDERS[name]
    files = ("u1.base", "u1.test") if name == "100k" else ("train.txt", "test.txt")
    train, test = (read_triples(folder / file) for file in files)
    data += ["data.split=u1"] * (name == "100k")

    def overridden(command: str, *words: str) -> Case:
        quiet = ["trainer.progress=false"] * (command == "train")
        given, place = [*data, *words, *quiet], out / f"{command}{len(list(out.iterdir()))}"
        twin = partial(getattr(starcast, command), *given, f"out={place}-twin")
        return " ".join([command, *words]), [command, *given, f"out={place}"], twin

    yield overridden("train", "solver.sweeps=30")
    yield overridden("train", "solver=sgd")
    yield overridden("train", "solver=autograd", "solver.epochs=2")
    label, words, _ = overridden("train", "experiment=fast")
    yield (
        f"{label} (twin: fit)",
        words,
        partial(starcast.fit, train, settings={"experiment": "fast"}),
    )
    yield overridden("train", "-m", "experiment=fast", "model.rank=16,32")
    yield overridden("explore")
    yield overridden("baselines")
    if name == "100k":  # the others have no times
        yield overridden("train", "model=sequence", "data.split=last", "solver.epochs=3")
    if name != "10m":
        yield overridden("train", "model=neighbours")
        yield overridden("study", "k=[10,20]", "folds=3")

    model, result = starcast.load(run := out / "train0"), ["-o", out / "result.csv"]
    own = train[train.user == 5][["item", "rating"]]
    own.to_csv(mine := out / "mine.csv", index=False)
    yield "predict", ["predict", run, folder / files[1], *result], partial(model.predict, test)
    yield "evaluate", ["evaluate", run, folder / files[1]], partial(model.evaluate, test)
    yield "recommend --user", ["recommend", run, "--user", 5], partial(model.recommend, 5)
    yield "recommend --all", ["recommend", run, "--all", *result], model.recommend
    yield (
        "recommend --ratings",
        ["recommend", run, "--ratings", mine],
        lambda: model.fold_in(own).recommend(),
    )
    yield "recommend --item", ["recommend", run, "--item", 1], partial(model.audience, 1)
    yield "similar", ["similar", run, "--item", "Toy Story"], partial(model.similar, "Toy Story")
    yield "explain", ["explain", run, "--user", 5, "--item", 1], partial(model.explain, 5, 1)
    yield "split", ["split", run, "-o", out / "split"], partial(starcast.split, run)
    pair = run, next(own for own in sorted(out.glob("train?")) if own != run)
    yield "compare", ["compare", *pair], partial(starcast.compare, *pair)
    (news := test[::10]).to_csv(file := out / "news.csv", index=False)
    yield "update", ["update", run, file, "-o", out / "updated"], partial(model.update, news)
    for form in ("model", "onnx", "parquet"):
        words = [
            "export",
            last := run / "checkpoints/last.ckpt",
            "--format",
            form,
            "-o",
            out / form,
        ]
        yield (
            f"export --format {form}",
            words,
            partial(starcast.export, last, out / f"{form}-twin", form),
        )


def measure(root: Path, name: str) -> dict[str, str]:
    cells = {}
    with scratch() as out:
        for label, words, twin in cases(root, name, out):
            command, start = timed([*STARCAST, *words]).seconds, time.perf_counter()
            twin()
            cells[label] = f"{command:.1f} / {time.perf_counter() - start:#.3g}".rstrip(".")
    return cells


if __name__ == "__main__":
    root = parser(__doc__).parse_args().data
    measure(root, "100k")  # so that no twin pays for imports
    columns = [measure(root, name) for name in ("100k", "1m", "10m")]
    rows = ([f"`{label}`", *(column.get(label, "") for column in columns)] for label in columns[0])
    table(["Seconds: command / twin", "100K", "1M", "10M"], rows)
