"""The plain PyTorch path on the tests' pretend card: its peak memory, and its operations.

It counts the tensors that operations return, and not the scratch space inside a CUDA kernel.
"""

import argparse
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from scripts.benchmarks.common import scratch, table, train_here
from scripts.benchmarks.scale import write_wide
from starcast.solvers.gibbs.solver import Gibbs
from starcast.solvers.sgd import Sgd

SOLVERS = {
    Gibbs: "solver=gibbs solver.sweeps=4 solver.sweeps_per_epoch=2 solver.burn_in=0",
    Sgd: "solver=sgd head=gaussian solver.epochs=1",
}


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))


def measured(solver: Any, *words: str) -> list[str]:
    step, launches = solver.step, Launches()

    def counted(*arguments: Any) -> None:
        launches.count = 0
        with launches:
            step(*arguments)

    solver.step = counted
    with import_module("pretend_card").pretend_card() as card:
        metrics = train_here(*words, *SOLVERS[solver].split(), "solver.kernels=torch")
    solver.step, ratings = step, 10 * metrics["test/count"]
    return [f"{card.peak / 1e9:.2f} GB", f"{card.peak / ratings:.0f}", f"{launches.count:,}"]


def rows(name: str, folder: Path) -> Iterator[list[str]]:
    data = ["data=file", f"data.path={folder}/ratings.dat", f"data.items={folder}/movies.dat"]
    for solver in SOLVERS:
        yield [name, f"`{solver.__name__.lower()}`", *measured(solver, *data)]


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="each has ratings.dat and movies.dat")
    parser.add_argument("--users", type=int, default=1_000_000, help="with ten ratings each")
    given = parser.parse_args()
    with scratch() as wide:
        sets = {folder.name: folder for folder in given.folders}
        if given.users:
            sets[f"{given.users:,} users"] = write_wide(wide, given.users, given.users // 4)
        header = ["Data", "Solver", "Peak", "Bytes a rating", "Operations a pass"]
        table(header, (row for name, folder in sets.items() for row in rows(name, folder)))
