"""Ranking a sweep's trials."""

import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from starcast.errors import require
from starcast.evaluation.paired import Bootstrap
from starcast.sweeps.results import SUMS, Points, read_result, trial_folder


def leaderboard(folder: Path, points: Points, objective: str, maximize: bool) -> pd.DataFrame:
    """A row for each trial that has ended, best first; among equals the earlier one."""
    rows = [
        {"trial": number, **{key.lstrip("+"): value for key, value in point.items()}, **result}
        for number, point in points.items()
        if (result := read_result(folder, number))
    ]
    swept = list(dict.fromkeys(key.lstrip("+") for point in points.values() for key in point))
    table = pd.DataFrame(_over_seeds(rows, swept) if "seed" in swept else rows)
    members = table.get("members", [[row["trial"]] for row in rows])
    errors = table.get("error", pd.Series(["all were pruned"])).dropna()
    require(objective in table, f"no trial finished: {errors.iloc[0] if len(errors) else ''}")
    metrics = sorted(
        (k for k in table if k.startswith("val/")),
        key=lambda k: k.removesuffix("_std") != objective,
    )
    first = [key for key in ("trial", "status", *swept, "seeds") if key in table]
    rest = [key for key in ("epochs", "fit_seconds", "error") if key in table]
    table = table[[*first, *metrics, *rest]].astype({"epochs": "Int64"})
    table = table.sort_values(objective, ascending=not maximize, kind="stable")
    if tied := _tied(folder, [members[n] for n in table.index], objective.removeprefix("val/")):
        table.insert(len(first) + 1, "tied", tied)
    return table


def _tied(folder: Path, rows: list[list[int]], metric: str) -> list[str]:
    """For each row of trials, whether its paired interval with the first row's holds zero."""
    sums = {}
    for row, trials in enumerate(rows):
        files = [trial_folder(folder, number) / SUMS for number in trials]
        if all(file.exists() for file in files):
            sums[row] = np.sum([json.loads(file.read_text()) for file in files], 0)
    if 0 not in sums:
        return []
    used = sums[0][:, 0] > 0
    sums = {row: own[used] for row, own in sums.items()}
    _, low, high = Bootstrap(int(used.sum())).differences(metric, sums[0], sums.values()).T
    found = dict(zip(sums, np.where((low <= 0) & (high >= 0), "yes", "no"), strict=True))
    return [found.get(row, "") for row in range(len(rows))]


def _over_seeds(rows: list[dict[str, Any]], swept: list[str]) -> list[dict[str, Any]]:
    """Finished trials that differ only in their seed become one row: the first, with their means.

    The best of them would be chosen for its luck.
    """
    groups: dict[object, list[dict[str, Any]]] = {}
    for row in rows:
        others = repr([row.get(key) for key in swept if key != "seed"])
        groups.setdefault(others if row["status"] == "finished" else row["trial"], []).append(row)
    merged = []
    for group in groups.values():
        merged.append(
            row := group[0] | {"seeds": len(group), "members": [own["trial"] for own in group]}
        )
        for name in [
            k for k in row if k.startswith("val/") and not k.endswith("_std") and group[1:]
        ]:
            values = [own[name] for own in group]
            row |= {name: statistics.mean(values), f"{name}_std": statistics.stdev(values)}
    return merged
