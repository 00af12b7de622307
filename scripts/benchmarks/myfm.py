"""solver=gibbs beside myFM on MovieLens 1M, and how a sweep's cost grows with the rank."""

import sys
from pathlib import Path

from scripts.benchmarks.common import FOLDERS, data_overrides, parser, table, timed, train_here

CASES = [
    "solver.sweeps=30 solver.burn_in=10",
    "solver.sweeps=50 solver.burn_in=10",
    "experiment=best",
]
SWEEPS = 20


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--python", default=sys.executable, help="an interpreter that has myfm")
    arguments = options.parse_args()
    common = [
        *data_overrides(arguments.data, "1m"),
        "data.val_fraction=0",
        "trainer.accelerator=cpu",
    ]

    peer = [
        arguments.python,
        Path(__file__).parent / "peers/myfm_peer.py",
        arguments.data / FOLDERS["1m"],
        300,
    ]
    seconds, rmse = map(float, timed(peer).output.split()[-2:])
    rows: list[list[object]] = [["myFM, rank 32, 300 passes", rmse, f"{seconds:.0f} s", "1x"]]
    for case in CASES:
        ours = train_here(*common, *case.split())
        fit = ours["fit_seconds"]
        rows.append([f"`{case}`", ours["test/rmse"], f"{fit:.1f} s", f"{seconds / fit:.0f}x"])
    table(["System", "Test RMSE", "Fit", "Speed-up"], rows)

    ranks = (16, 32, 64, 128, 256)
    fits = [train_here(*common, f"model.rank={r}", f"solver.sweeps={SWEEPS}") for r in ranks]
    costs = [f"{fit['fit_seconds'] / SWEEPS * 1000:.0f}" for fit in fits]
    table(["Rank", *map(str, ranks)], [["ms a pass, set-up included", *costs]])


if __name__ == "__main__":
    main()
