"""Where a trial's folder is, and what came of it."""

import json
import os
from pathlib import Path
from typing import Any

from starcast.files import write_json

SUMS = "by_users.json"  # the sums behind a trial's objective, by groups of users
RESULT, OUT_OF_MEMORY = "metrics.json", "out of memory"
type Points = dict[int, dict[str, Any]]  # the swept settings of each trial


class Pruned(Exception):
    """The trial is doing too badly to be worth finishing."""


def record_folder(sweep: Path, number: int, folder: Path) -> None:
    """Needed only where hydra.sweep.subdir names it other than by its number."""
    if folder != sweep / str(number):
        write_json(sweep / ".trials" / str(number), os.path.relpath(folder, sweep))


def trial_folder(sweep: Path, number: int) -> Path:
    record = sweep / ".trials" / str(number)
    return sweep / (json.loads(record.read_text()) if record.exists() else str(number))


def read_result(sweep: Path, number: int) -> dict[str, Any] | None:
    """A trial's outcome, or None if it has not run to an end."""
    path = trial_folder(sweep, number) / RESULT
    return json.loads(path.read_text()) if path.exists() else None


def unfinished(sweep: Path, points: Points) -> list[int]:
    """The trials that have not run to an end, and those for which the GPU had no room then."""
    results = ((number, read_result(sweep, number)) for number in points)
    return [number for number, own in results if own is None or own["status"] == OUT_OF_MEMORY]
