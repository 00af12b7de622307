"""solver=sgd beside recosystem on MovieLens 10M. Needs R with recosystem and data.table."""

import statistics
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from scripts.benchmarks.common import (
    FOLDERS,
    fixed_split,
    parser,
    scratch,
    table,
    timed,
    train_command,
    validation_copy,
)

LONG = "solver=sgd data.val_fraction=0 model.rank=128 solver.init=0.005"
CASES = [
    "experiment=fast",
    "experiment=fast head=ordinal",
    f"{LONG} head=gaussian solver.lr=0.4 solver.l2_user=0.025 solver.l2_item=0.025 solver.l2_row=2",
    f"{LONG} solver.l2_user=0.04 solver.l2_item=0.04 solver.l2_row=5",
]


def recosystem(rscript: str, folder: Path, threads: int) -> dict[str, Any]:
    run = timed([rscript, Path(__file__).parent / "peers/recosystem.R", folder, threads])
    seconds, rmse = map(float, run.output.split())
    return {"fit_seconds": seconds, "test/rmse": rmse} | run._asdict()


def rows(results: dict[str, list[dict[str, Any]]]) -> Iterator[list[object]]:
    keys = ("test/rmse", "fit_seconds", "seconds", "gigabytes")
    medians = {
        n: [statistics.median(r[k] for r in runs) for k in keys] for n, runs in results.items()
    }
    peer = medians["recosystem"]
    for name, (rmse, fit, whole, memory) in medians.items():
        times = [
            f"{fit:.2f} s",
            f"{peer[1] / fit:.1f}x",
            f"{whole:.1f} s",
            f"{whole / peer[2]:.2f}",
        ]
        yield [f"`{name}`", rmse, *times, f"{memory:.2f} GB"]


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "cases", nargs="*", default=CASES, help="overrides to time, each set quoted"
    )
    options.add_argument("--validation", action="store_true", help="score a tenth of train.txt")
    options.add_argument("--rscript", default="Rscript")
    options.add_argument("--threads", type=int, default=2)
    options.add_argument("--repeats", type=int, default=5)
    arguments = options.parse_intermixed_args()

    source = arguments.data / FOLDERS["10m"]
    with validation_copy(source) if arguments.validation else nullcontext(source) as folder:
        common = [
            *fixed_split(folder),
            "trainer.accelerator=cpu",
            f"trainer.threads={arguments.threads}",
        ]
        results: dict[str, list[dict[str, Any]]] = {n: [] for n in ("recosystem", *arguments.cases)}
        # The systems take turns, so that a busy moment does not fall on one of them alone.
        for _ in range(arguments.repeats):
            results["recosystem"].append(recosystem(arguments.rscript, folder, arguments.threads))
            for case in arguments.cases:
                with scratch() as out:
                    results[case].append(train_command(out, *common, *case.split()))
    rmse = "Validation RMSE" if arguments.validation else "Test RMSE"
    table(
        ["System", rmse, "Fit", "Speed-up", "Whole command", "Over the peer's", "Memory"],
        rows(results),
    )


if __name__ == "__main__":
    main()
