"""What each part of solver=gibbs is worth, on validation rows only."""

from pathlib import Path

import numpy as np

from scripts.benchmarks.common import data_overrides, parser, table, train_here

EVERY_PART = ["solver.sweeps=80", "solver.user_drift=true"]
NO_TIME = "solver.user_drift=false solver.item_drift=false solver.moods=[]"
TIME = {
    "user drift": "solver.user_drift=false",
    "item drift": "solver.item_drift=false",
    "time-window biases": "solver.moods=[]",
    "all time terms": NO_TIME,
}
OTHERS = {
    "implicit features": "solver.rated_by=0",
    "genres, years, attributes": "solver.side_features=false",
    "noise per user and item": "solver.row_noise=false",
    "cutpoints per user": "solver.user_cutpoints=false",
    "the ordinal head": "head=gaussian",
}


def validate(root: Path, name: str, overrides: str, seeds: int) -> np.ndarray:
    runs = [
        train_here(*data_overrides(root, name), *EVERY_PART, f"seed={seed}", *overrides.split())
        for seed in range(seeds)
    ]
    return np.mean([[run["val/rmse"], run["val/nll"]] for run in runs], 0)


def ablate(root: Path, names: list[str], parts: dict[str, str], split: str, seeds: int) -> None:
    full = {name: validate(root, name, split, seeds) for name in names}
    rows = [["nothing", *(f"{rmse:.4f} / {nll:.3f}" for rmse, nll in full.values())]]
    for part, overrides in parts.items():
        rows.append([part])
        for name in names:
            if name == "1m" and part in TIME:
                rows[-1].append("")
                continue
            rmse, nll = validate(root, name, f"{split} {overrides}", seeds) - full[name]
            rows[-1].append(f"{rmse:+.4f} / {nll:+.3f}")
    table(["Without", *names], rows)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=2)
    arguments = options.parse_args()
    timed = ["100k", "latest-small", "tweetings"]
    print("Validation RMSE / log loss on each user's last 5 ratings, then on a random split")
    ablate(arguments.data, timed, TIME, "data.split=last data.last_n=5", arguments.seeds)
    ablate(arguments.data, [*timed, "1m"], OTHERS | TIME, "data.split=random", arguments.seeds)


if __name__ == "__main__":
    main()
