"""Starcast: rating prediction by ordinal matrix factorization.

PyTorch and Lightning take seconds to import, so they are imported by the calls that need them.
"""

from os import PathLike
from typing import TYPE_CHECKING

from starcast.errors import StarcastError

if TYPE_CHECKING:
    from starcast.inference.predictor import Predictor
    from starcast.training.run import Run

__all__ = ["StarcastError", "load", "train"]


def train(*overrides: str) -> "Run":
    """Do what `starcast train` does with these words, such as "data=ml-100k" or "-m"."""
    from starcast.training.entry import launch

    run = launch(overrides)
    assert run is not None, "flags that only print belong on the command line"
    return run


def load(path: str | PathLike[str], device: str = "auto") -> "Predictor":
    """Open a run folder or a model folder, on "cpu" or "gpu"; "auto" takes a GPU if it can."""
    from starcast.inference.store import load_model

    return load_model(path, device)
