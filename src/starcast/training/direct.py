"""Fitting tables from Python: the same defaults and Lightning module, without Hydra or files."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import torch
import yaml
from omegaconf import DictConfig, OmegaConf

from starcast.data.history import History
from starcast.data.loading import build_dataset, read_sources
from starcast.data.ratings import Dataset
from starcast.data.reading import Source
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.catalogue import Catalogue
from starcast.inference.description import ScorerFactory
from starcast.inference.trained import Trained
from starcast.solvers.base import World
from starcast.threads import torch_threads
from starcast.training.building import check_compatible
from starcast.training.fit import Place, fit
from starcast.training.settings import Settings, check

_GROUPS = ("model", "head", "solver")
_FIXED = {"data.test_fraction": 0, "data.val_fraction": 0, "trainer.progress": False}
_RUN_ONLY = ("out", "resume", "folds", "refit", "sweep", "trainer.devices", "trainer.num_nodes")
_FILES = ("data.name", "data.path", "data.test_path", "data.items", "data.users")


def _read(name: str) -> dict[str, Any]:
    file = files("starcast.conf") / f"{name}.yaml"
    require(file.is_file(), f"there is no {name.replace('/', '=')}")
    return yaml.safe_load(file.read_text())


def _choices(content: dict[str, Any]) -> dict[str, str]:
    """The groups that a file's defaults list picks."""
    entries = (e for e in content.pop("defaults", []) if isinstance(e, dict))
    return {k.removeprefix("override /"): v for entry in entries for k, v in entry.items()}


def configure(chosen: Mapping[str, Any]) -> DictConfig:
    """The config that Hydra composes for these keys and values."""
    root = _read("train")
    del root["hydra"]
    picks = {group: name for group, name in _choices(root).items() if name and "/" not in group}
    presets = [_read(f"experiment/{chosen['experiment']}")] if "experiment" in chosen else []
    for preset in presets:
        picks |= _choices(preset)
    picks |= _choices(_read(f"model/{chosen.get('model', picks['model'])}"))
    for group, name in (picks | {g: chosen[g] for g in _GROUPS if g in chosen}).items():
        content = _read(f"{group}/{name}")
        root[group] = content.get(group, content)  # a file of the global package names its group
        for included in content.pop("defaults", []):
            if isinstance(included, str) and included != "_self_":
                root[group] = _read(included[1:].partition("@")[0]) | root[group]
    config = OmegaConf.merge(root, *presets)
    assert isinstance(config, DictConfig)
    for key, value in (_FIXED | dict(chosen)).items():
        if key not in (*_GROUPS, "experiment"):
            known = OmegaConf.select(config, key, default=...) is not ...
            require(known or key.startswith("solver.options."), f"there is no setting {key} here")
            OmegaConf.update(config, key, value)
    return config


def fit_tables(
    sources: Mapping[str, Source | None], chosen: Mapping[str, Any], scorer: ScorerFactory | None
) -> Trained:
    for key in chosen:
        require(
            not key.startswith(_RUN_ONLY + _FILES), f"{key} is a setting of starcast.train only"
        )
    settings = check(configure(chosen))
    require(not scorer or settings.solver.name == "autograd", "your own scorer needs autograd")
    dataset = build_dataset(read_sources(sources, settings.data), settings.data)
    return fit_dataset(settings, dataset, scorer)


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
