"""Ranking a sweep's trials."""

import statistics
from pathlib import Path
from typing import Any

import pandas as pd

from starcast.errors import require
from starcast.sweeps.results import Points, read_result


def leaderboard(folder: Path, points: Points, objective: str, maximize: bool) -> pd.DataFrame:
    """A row for each trial that has ended, best first; among equals the earlier one."""
    rows = [
        {"trial": number, **{key.lstrip("+"): value for key, value in point.items()}, **result}
        for number, point in points.items()
        if (result := read_result(folder, number))
    ]
    swept = list(dict.fromkeys(key.lstrip("+") for point in points.values() for key in point))
    table = pd.DataFrame(_over_seeds(rows, swept) if "seed" in swept else rows)
    errors = table.get("error", pd.Series(["all were pruned"])).dropna()
    require(objective in table, f"no trial finished: {errors.iloc[0] if len(errors) else ''}")
    metrics = sorted(
        (k for k in table if k.startswith("val/")),
        key=lambda k: k.removesuffix("_std") != objective,
    )
    first = [key for key in ("trial", "status", *swept, "seeds") if key in table]
    rest = [key for key in ("epochs", "fit_seconds", "error") if key in table]
    table = table[[*first, *metrics, *rest]].astype({"epochs": "Int64"})
    return table.sort_values(objective, ascending=not maximize, kind="stable")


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
        merged.append(row := group[0] | {"seeds": len(group)})
        for name in [
            k for k in row if k.startswith("val/") and not k.endswith("_std") and group[1:]
        ]:
            values = [own[name] for own in group]
            row |= {name: statistics.mean(values), f"{name}_std": statistics.stdev(values)}
    return merged
