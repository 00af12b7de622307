"""What each process of a run does: fit, perhaps refit, then save and score the model."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from starcast.data.ratings import Dataset
from starcast.devices import describe, enough_memory
from starcast.evaluation.metrics import measure
from starcast.files import replacing
from starcast.inference.predictor import Catalogue, Predictor
from starcast.inference.store import load_model, save_model
from starcast.models.model import Batch
from starcast.solvers.base import World
from starcast.threads import workers
from starcast.training.fit import fit
from starcast.training.settings import Settings
from starcast.training.stopwatch import Stopwatch


def stage_datasets(settings: Settings, dataset: Dataset) -> dict[str, Dataset]:
    """The data of the first fit, named "", and of the "refit" if there is one."""
    if settings.refit is None:
        return {"": dataset}
    nothing = dataset.val[:0]
    final = replace(dataset, train=dataset.train + dataset.val, val=nothing)
    if settings.refit == "all":
        final = replace(final, train=(final.train + dataset.test).latest(), test=nothing)
    return {"": dataset, "refit": final} if len(dataset.val) else {"": final}


def train_and_save(
    settings: Settings, stages: dict[str, Dataset], folder: Path, device: torch.device, world: World
) -> None:
    stopwatch, epochs = Stopwatch(device), None
    metrics: dict[str, Any] = {}
    with enough_memory("Lower model.rank, or set trainer.accelerator=cpu."):
        for stage, dataset in stages.items():
            fitted = fit(settings, dataset, device, world, folder, stopwatch, stage, epochs)
            epochs = fitted.epochs
            if len(dataset.val) and world.rank == 0:
                with stopwatch.timing("validation"), workers(device):
                    metrics |= measure(
                        fitted.model.to(device), Batch.of(dataset.val, device), "val"
                    )
        if world.rank:
            return
        with stopwatch.timing("write"):
            save_model(folder / "model", fitted.model, Catalogue.of(dataset))
        if len(dataset.test):
            with stopwatch.timing("validation"), workers(device):
                metrics |= _test_metrics(load_model(folder, device), dataset)

    with SummaryWriter(folder / "tensorboard" / stage) as writer:
        for name in metrics.keys() & {"test/rmse", "test/mae", "test/nll"}:
            writer.add_scalar(name, metrics[name], epochs)
    metrics |= {f"{name}_seconds": seconds for name, seconds in stopwatch.seconds.items()}
    metrics |= {"epochs": epochs, "device": describe(device), "kernels": fitted.kernels}
    with replacing(folder / "metrics.json") as draft:
        draft.write_text(json.dumps(metrics | {"world_size": world.size}, indent=2) + "\n")


def _test_metrics(saved: Predictor, dataset: Dataset) -> dict[str, float]:
    test = Batch.of(dataset.test, saved.device)
    metrics = measure(saved.model, test, "test")
    if dataset.train.time is not None:
        timeless = measure(saved.model, test._replace(time=None), "test")
        metrics["test/rmse_no_time"] = timeless["test/rmse"]
    return metrics | {f"test/{k}": n for k, n in saved.catalogue.unknown(dataset.test).items()}
