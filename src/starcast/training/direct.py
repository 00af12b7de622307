"""Fitting tables from Python: the same defaults and Lightning module, without files."""

import logging
from collections.abc import Mapping
from typing import Any

import torch
from omegaconf import DictConfig

from starcast.data.history import History
from starcast.data.loading import build_dataset, read_sources
from starcast.data.ratings import Dataset
from starcast.data.reading import Source
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.catalogue import Catalogue
from starcast.inference.description import ScorerFactory
from starcast.inference.trained import Trained
from starcast.messages import printable
from starcast.solvers.base import World
from starcast.threads import torch_threads
from starcast.training.building import check_compatible, unused_inputs
from starcast.training.config import compose, spelled
from starcast.training.fit import Place, fit
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized

log = logging.getLogger("starcast")
_FIXED = {"data.test_fraction": 0, "data.val_fraction": 0, "trainer.progress": False}
_RUN_ONLY = ("out", "resume", "folds", "refit", "sweep", "trainer.devices", "trainer.num_nodes")
_FILES = ("data.name", "data.path", "data.test_path", "data.items", "data.users")


def configure(chosen: Mapping[str, Any]) -> DictConfig:
    force = {key: "++" * key.startswith("solver.options.") for key in chosen}
    return compose(
        [f"{force.get(k, '')}{k}={spelled(v)}" for k, v in (_FIXED | dict(chosen)).items()]
    )


def fit_tables(
    sources: Mapping[str, Source | None], chosen: Mapping[str, Any], scorer: ScorerFactory | None
) -> Trained:
    for key in chosen:
        own = key == "sweep.objective" or not key.startswith(_RUN_ONLY + _FILES)
        require(own, f"{key} is a setting of starcast.train only")
    settings = check(config := configure(chosen))
    require(not scorer or settings.solver.name == "autograd", "your own scorer needs autograd")
    dataset = build_dataset(read_sources(sources, settings.data), settings.data)
    log.info(
        printable("\n".join([dataset.summary(), *unused_inputs(settings, dataset, bool(scorer))]))
    )
    return fit_dataset(check(sized(config, dataset, tell=True)), dataset, scorer)


def fit_dataset(
    settings: Settings, dataset: Dataset, scorer: ScorerFactory | None = None
) -> Trained:
    check_compatible(settings, dataset, device := settings.trainer.device())
    with (
        torch_threads(settings.trainer.threads or torch.get_num_threads()),
        enough_memory("Lower the rank, or use device='cpu'."),
        torch.random.fork_rng([device] * (device.type == "cuda")),
    ):
        torch.manual_seed(settings.seed)  # for a scorer that draws its own first values
        own = scorer(dataset.user_rows, dataset.item_rows) if scorer else None
        model = fit(settings, dataset, Place.on(device, World()), None, scorer=own).model
        return Trained.finish(model, Catalogue.of(dataset), History.of(dataset), device)
