"""Fitting tables from Python: the same defaults and Lightning module, without files."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from starcast import parts
from starcast.data.dataset import Dataset
from starcast.data.loading import build_dataset
from starcast.data.reading import Source
from starcast.devices import enough_memory
from starcast.errors import require
from starcast.inference.description import GROUPS, OwnParts
from starcast.inference.trained import Trained
from starcast.messages import printable
from starcast.solvers.base import Start
from starcast.threads import torch_threads
from starcast.training.building import check_compatible, unused_inputs
from starcast.training.config import compose, spelled
from starcast.training.fit import Place, require_usable
from starcast.training.lists import Lists
from starcast.training.observers import Logs
from starcast.training.settings import Settings, check
from starcast.training.sizing import sized
from starcast.training.stages import fit_stages
from starcast.world import World

log = logging.getLogger("starcast")
_FIXED = {
    "data.test_fraction": 0,
    "data.val_fraction": 0,
    "trainer.progress": False,
    "logger": "none",
}
_EARLY_STOPPING = {"data.val_fraction": 0.1, "refit": "train+val"}
_RUN_ONLY = ("out", "resume", "folds", "sweep", "hydra", "trainer.devices", "trainer.num_nodes")
_FILES = ("data.name", "data.path", "data.test_path", "data.items", "data.users")
_OPEN = ("solver.options.", "callbacks.", "logger.", "metrics.", "optimizer.", "scheduler.")


def with_own_parts(chosen: Mapping[str, Any], scorer: Any) -> tuple[dict[str, Any], OwnParts]:
    """The settings, with `custom` for a scorer or a head that is given as code."""
    chosen, own = (
        dict(chosen),
        {"scorer": parts.locate(scorer) if isinstance(scorer, str) else scorer},
    )
    own["head"] = chosen.pop("head") if callable(chosen.get("head")) else None
    for role, group in GROUPS.items():
        if own[role]:
            require(group not in chosen, f"give either {role}= or the setting {group}, not both")
            chosen = {group: "custom", f"{group}.{parts.TARGET}": "given"} | chosen
    return chosen, OwnParts(**own)


def configure(chosen: Mapping[str, Any]) -> DictConfig:
    """The config for these keys and values, which hold nothing out unless they say so."""
    added = _OPEN + tuple(f"{key}." for key, value in chosen.items() if value == "custom")
    words = []
    for key, value in (_FIXED | dict(chosen)).items():
        new = key.startswith(added) or isinstance(value, Mapping)
        words.append(f"{'++' * new}{key}={spelled(value)}")
    return compose(words)


def require_direct(chosen: Mapping[str, Any]) -> None:
    for key in chosen:
        own = key == "sweep.objective" or not key.startswith(_RUN_ONLY + _FILES)
        require(own, f"{key} is a setting of starcast.train only")


def fit_tables(
    sources: Mapping[str, Source | None], chosen: Mapping[str, Any], scorer: Any
) -> Trained:
    require_direct(chosen)
    chosen, own = with_own_parts(chosen, scorer)
    settings = check(config := configure(chosen), own)
    # Nothing else keeps such a scorer from overfitting.
    unchecked = not (settings.solver.kind.fused() or hasattr(settings.model.kind, "regularizer"))
    if (unchecked or settings.solver.kind.judges_lists) and "data.val_fraction" not in chosen:
        settings = check(config := configure(_EARLY_STOPPING | chosen), own)
    dataset = build_dataset(sources, settings.data)
    log.info(printable("\n".join([dataset.summary(), *unused_inputs(settings, dataset)])))
    return fit_dataset(check(sized(config, dataset, tell=True), own), dataset)


def fit_dataset(settings: Settings, dataset: Dataset, start: Start | None = None) -> Trained:
    check_compatible(settings, dataset, device := settings.trainer.device())
    require_usable(settings, dataset)
    with (
        torch_threads(settings.trainer.threads or torch.get_num_threads()),
        enough_memory(settings.economy),
    ):
        place = Place.on(device, World())
        outcome = fit_stages(settings, dataset, place, Logs(Path()), files=False, start=start)
        trained = Lists(settings, outcome.data, place.stopwatch).finished(outcome.fitted.model)
    ledger = settings.ledger(dataset)
    return replace(trained, ledger=partial(replace, ledger))


def stored_settings(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a checkpoint's settings that are plain values of built-in or `given` parts."""
    found = {"seed": stored["seed"]}
    for group, own in given.items():
        name = stored.get(f"{group}.name")
        if not own and name in parts.built_in(group):
            found[group] = name
        elif not own or (isinstance(own, str) and group != "model"):
            continue
        found |= {
            key: value
            for key, value in stored.items()
            if key.startswith(f"{group}.")
            and key != f"{group}.name"
            and value is not None
            and re.fullmatch(r"[\w.]+", key)
            and not re.search(r"_target_|\$", f"{key}{value}")
        }
    return found
