"""Starcast: rating prediction by ordinal matrix factorization.

PyTorch and Lightning take seconds to import, so they are imported by the calls that need them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starcast.errors import StarcastError, require
from starcast.version import __version__

if TYPE_CHECKING:
    import pandas as pd

    from starcast.analysis.compare import Comparison
    from starcast.analysis.results import Analysis
    from starcast.data.reading import Source
    from starcast.evaluation.metrics import Forecast
    from starcast.inference.description import Factory
    from starcast.inference.sources import Ids
    from starcast.models.contracts import DataDescription
    from starcast.models.exposure import Exposure
    from starcast.models.heads import GaussianHead, Head, OrdinalHead, Score
    from starcast.predictor import Predictor
    from starcast.solvers.base import Solver
    from starcast.training.public import RatingDataModule, RatingModule
    from starcast.training.run import Run

__all__ = [
    "DataDescription",
    "Exposure",
    "Forecast",
    "GaussianHead",
    "Head",
    "OrdinalHead",
    "RatingDataModule",
    "RatingModule",
    "Score",
    "Solver",
    "StarcastError",
    "__version__",
    "baselines",
    "compare",
    "explore",
    "export",
    "fit",
    "load",
    "split",
    "study",
    "train",
    "update",
]
_HOMES = {
    "DataDescription": "models.contracts",
    "Exposure": "models.exposure",
    "Forecast": "evaluation.metrics",
    "Solver": "solvers.base",
    **dict.fromkeys(("GaussianHead", "Head", "OrdinalHead", "Score"), "models.heads"),
    **dict.fromkeys(("RatingDataModule", "RatingModule"), "training.public"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'starcast' has no attribute {name!r}")
    return getattr(import_module(f"starcast.{_HOMES[name]}"), name)


def _command(name: str, words: Sequence[str]) -> Any:
    from starcast.entry import main

    result = main(name, words)
    require(result is not None, "flags that only print belong on the command line")
    return result


def train(*overrides: str) -> Run:
    """Do what `starcast train` does with these words, such as "data=ml-100k" or "-m".

    Under another of Hydra's sweepers, the result is a list of runs.
    """
    return _command("train", overrides)


def fit(
    ratings: Source,
    items: Source | None = None,
    users: Source | None = None,
    *,
    rank: int | None = None,
    solver: str | None = None,
    head: Factory | None = None,
    scale: Sequence[float] | None = None,
    seed: int | None = None,
    device: str | None = None,
    scorer: Factory | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Predictor:
    """Train on all these ratings, in memory: nothing is written.

    What is left as None has its default under `starcast train`. `settings` takes any other key of
    that command, as in {"solver.sweeps": 50}. `scorer(user_rows, item_rows)` makes your own module.
    Its epochs are first chosen on a tenth of the ratings, and it is then fitted on them all.
    """
    from starcast.inference.description import OwnParts
    from starcast.predictor import Predictor
    from starcast.training.direct import fit_tables

    named = {
        "model.rank": rank,
        "solver": solver,
        "head": head,
        "data.scale": None if scale is None else [float(value) for value in scale],
        "seed": seed,
        "trainer.accelerator": device,
    }
    chosen = {key: value for key, value in named.items() if value is not None}
    sources = {"ratings": ratings, "items": items, "users": users}
    own = OwnParts(scorer, head if callable(head) else None)
    return Predictor(fit_tables(sources, chosen | dict(settings or {}), scorer), own=own)


def load(
    path: str | PathLike[str],
    device: str = "auto",
    scorer: Factory | None = None,
    head: Factory | None = None,
) -> Predictor:
    """Open a run folder or a model folder, on "cpu" or "gpu"; "auto" takes a GPU if it can.

    A model with a scorer or a head of your own needs that class again, or its dotted name.
    """
    from starcast.devices import choose_device
    from starcast.inference.description import OwnParts
    from starcast.inference.store import load_model
    from starcast.predictor import Predictor

    own = OwnParts(scorer, head)
    return Predictor(load_model(_path(path), choose_device(device, "device"), own), own=own)


def _path(path: str | PathLike[str]) -> Path:
    return Path(path).expanduser()


def update(
    run: str | PathLike[str],
    ratings: Source | None = None,
    *,
    out: str | PathLike[str],
    items: Source | None = None,
    users: Source | None = None,
    forget: Ids | None = None,
    held_out: bool = False,
    original: str | PathLike[str] | None = None,
    text_model: str | None = None,
    device: str = "auto",
    scorer: Factory | None = None,
    head: Factory | None = None,
    progress: bool = True,
) -> Run:
    """Do what `starcast update` does: write a run that has also learned these ratings."""
    from starcast.devices import choose_device
    from starcast.inference.description import OwnParts
    from starcast.inference.revising import News
    from starcast.training.updating import update_run

    return update_run(
        _path(run),
        _path(out),
        News(ratings, items, users, forget, held_out),
        choose_device(device, "device"),
        OwnParts(scorer, head),
        text_model,
        _path(original) if original else None,
        progress,
    )


def split(
    run: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    format: str = "csv",
    original: str | PathLike[str] | None = None,
) -> dict[str, pd.DataFrame]:
    """A run's "train", "val" and "test" rows. With `out`, they are also written to that folder."""
    from starcast.analysis.splitting import split_run

    return split_run(
        _path(run), _path(out) if out else None, format, _path(original) if original else None
    )


def compare(
    *runs: str | PathLike[str],
    ratings: Source | None = None,
    rows: str | None = None,
    out: str | PathLike[str] | None = None,
    device: str = "auto",
    scorer: Factory | None = None,
    head: Factory | None = None,
) -> Comparison:
    """Do what `starcast compare` does. `rows` is "test" or "val", and `out` an HTML file."""
    from starcast.analysis.compare import compare_runs
    from starcast.devices import choose_device
    from starcast.inference.description import OwnParts

    place, page = choose_device(device, "device"), _path(out) if out else None
    return compare_runs([*map(_path, runs)], ratings, rows, page, place, OwnParts(scorer, head))


def export(
    source: str | PathLike[str],
    folder: str | PathLike[str],
    format: str = "model",
    with_history: bool = False,
    items_only: bool = False,
    scorer: Factory | None = None,
    head: Factory | None = None,
) -> None:
    """Write a checkpoint, run or model to a new folder, as a "model", "onnx" or "parquet"."""
    from starcast.inference import exporting
    from starcast.inference.description import OwnParts

    source, folder = _path(source), _path(folder)
    exporting.export(source, folder, format, with_history, items_only, OwnParts(scorer, head))


def explore(*overrides: str) -> Analysis:
    """Do what `starcast explore` does with these words."""
    return _command("explore", overrides)


def baselines(*overrides: str) -> Analysis:
    """Do what `starcast baselines` does with these words."""
    return _command("baselines", overrides)


def study(*overrides: str) -> Analysis:
    """Do what `starcast study` does with these words."""
    return _command("study", overrides)
