"""Ranking a sweep's trials."""

from pathlib import Path

import pandas as pd

from starcast.errors import require
from starcast.sweeps.grid import Points
from starcast.sweeps.trial import read_result
from starcast.training.settings import SweepSettings


def leaderboard(folder: Path, points: Points, sweep: SweepSettings) -> pd.DataFrame:
    """A row for each trial that has ended, best first; among equals the earlier one."""
    results = {number: read_result(folder, number) for number in points}
    table = pd.DataFrame(
        [{"trial": n, **points[n], **result} for n, result in results.items() if result]
    )
    errors = table.get("error", pd.Series(["all were pruned"])).dropna()
    require(sweep.objective in table, f"no trial finished: {errors.iloc[0]}")
    swept = [key for key in table if any(key in point for point in points.values())]
    metrics = sorted(
        (k for k in table if k.startswith("val/")), key=lambda k: sweep.objective not in k
    )
    rest = [key for key in ("epochs", "fit_seconds", "error") if key in table]
    table = table[["trial", "status", *swept, *metrics, *rest]].astype({"epochs": "Int64"})
    return table.sort_values(sweep.objective, ascending=not sweep.maximize, kind="stable")
