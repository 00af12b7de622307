"""The checks that make resuming safe."""

from typing import Any

import torch

from starcast.data.dataset import Dataset
from starcast.errors import require
from starcast.inference.description import feature_tensors
from starcast.training.settings import Settings

_MAY_GROW = ("solver.epochs", "solver.sweeps", "trainer.max_steps")


def require_resumable(
    path: Any, checkpoint: dict[str, Any], settings: Settings, dataset: Dataset
) -> None:
    require(
        "solver" in checkpoint and "loops" in checkpoint,
        f"cannot resume {path}: it holds parameters only; use last.ckpt",
    )
    require(
        checkpoint["fingerprint"] == dataset.fingerprint,
        f"cannot resume {path}: it was trained on other data, or another split of it",
    )
    if "features.item.schema" in checkpoint:  # format 1 has none
        same = all(
            key in checkpoint and torch.equal(own, checkpoint[key])
            for key, own in feature_tensors(dataset.catalogue).items()
            if key.endswith("schema")
        )
        require(same, f"cannot resume {path}: its items or users had other features")
    now, then = settings.identity(), checkpoint["settings"]
    for key in now | then:
        before, value = then.get(key), now.get(key)
        grown = key in _MAY_GROW and None not in (before, value) and before < value  # type: ignore[operator]
        require(
            before == value or grown, f"cannot resume {path}: it has {key}={before}, not {value}"
        )
