"""Starcast: rating prediction by ordinal matrix factorization.

PyTorch and Lightning take seconds to import, so they are imported by the calls that need them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starcast.errors import StarcastError

if TYPE_CHECKING:
    from starcast.analysis.results import Analysis
    from starcast.data.reading import Source
    from starcast.inference.description import ScorerFactory
    from starcast.predictor import Predictor
    from starcast.training.run import Run

__all__ = ["StarcastError", "baselines", "explore", "export", "fit", "load", "study", "train"]


def train(*overrides: str) -> Run:
    """Do what `starcast train` does with these words, such as "data=ml-100k" or "-m"."""
    from starcast.training.entry import launch

    run = launch(overrides)
    assert run is not None, "flags that only print belong on the command line"
    return run


def fit(
    ratings: Source,
    items: Source | None = None,
    users: Source | None = None,
    *,
    rank: int | None = None,
    solver: str | None = None,
    head: str | None = None,
    scale: Sequence[float] | None = None,
    seed: int | None = None,
    device: str | None = None,
    scorer: ScorerFactory | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Predictor:
    """Train on all these ratings, in memory: nothing is held out and nothing is written.

    What is left as None has its default under `starcast train`. `settings` takes any other key of
    that command, as in {"solver.sweeps": 50}. `scorer(user_rows, item_rows)` makes your own module.
    """
    from starcast.predictor import Predictor
    from starcast.training.direct import fit_tables

    named = {
        "model.rank": rank,
        "solver": solver or ("autograd" if scorer else None),
        "head": head,
        "data.scale": None if scale is None else [float(value) for value in scale],
        "seed": seed,
        "trainer.accelerator": device,
    }
    chosen = {key: value for key, value in named.items() if value is not None}
    sources = {"ratings": ratings, "items": items, "users": users}
    return Predictor(fit_tables(sources, chosen | dict(settings or {}), scorer))


def load(
    path: str | PathLike[str], device: str = "auto", scorer: ScorerFactory | None = None
) -> Predictor:
    """Open a run folder or a model folder, on "cpu" or "gpu"; "auto" takes a GPU if it can.

    A model with a scorer of your own needs the same `scorer` as it was fitted with.
    """
    from starcast.devices import choose_device
    from starcast.inference.store import load_model
    from starcast.predictor import Predictor

    return Predictor(load_model(Path(path).expanduser(), choose_device(device, "device"), scorer))


def export(
    source: str | PathLike[str],
    folder: str | PathLike[str],
    format: str = "model",
    with_history: bool = False,
    items_only: bool = False,
) -> None:
    """Write a checkpoint, run or model to a new folder, as a "model", "onnx" or "parquet"."""
    from starcast.inference import exporting

    source, folder = Path(source).expanduser(), Path(folder).expanduser()
    exporting.export(source, folder, format, with_history, items_only)


def _analyse(command: str, overrides: Sequence[str]) -> Analysis:
    from starcast.training.entry import analyse

    analysis = analyse(command, overrides)
    assert analysis is not None, "flags that only print belong on the command line"
    return analysis


def explore(*overrides: str) -> Analysis:
    """Do what `starcast explore` does with these words."""
    return _analyse("explore", overrides)


def baselines(*overrides: str) -> Analysis:
    """Do what `starcast baselines` does with these words."""
    return _analyse("baselines", overrides)


def study(*overrides: str) -> Analysis:
    """Do what `starcast study` does with these words."""
    return _analyse("study", overrides)
