"""Composing the config with Hydra, and explaining what is wrong with an override."""

import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError, require
from starcast.parts import TARGET
from starcast.training.schema import INCIDENTAL

PACKAGE, ROOT = "starcast.conf", "train"
GROUPS = ("data", "model", "head", "solver", "exposure", "trainer")
_PATH = re.compile(
    r"(out|ckpt_path|data\.(?:path|test_path|items|users))=(?!null$|['\"$])(.+)", re.DOTALL
)
_EXTRAS = {"hydra/launcher/joblib": "parallel", "hydra/launcher/submitit": "slurm"}

OmegaConf.register_new_resolver(
    "if_null", lambda value, then, other: then if value is None else other
)
OmegaConf.register_new_resolver(
    "new_folder",
    lambda: f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{uuid.uuid4().hex[:4]}",
    use_cache=True,
)


def config_loader(*folders: str | None) -> ConfigLoaderImpl:
    """Hydra's loader, without the global state that a user's own Hydra application holds."""
    setup_globals()
    if version.getbase() is version._UNSPECIFIED_:
        version.setbase("1.3")
    path = create_config_search_path(f"pkg://{PACKAGE}")
    for folder in filter(None, folders):
        require(Path(folder).is_dir(), f"the config folder {folder} does not exist")
        path.prepend("command-line", f"file://{Path(folder).resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(path)


def compose(overrides: Sequence[str], root: str = ROOT) -> DictConfig:
    loader = config_loader()
    with explained():
        config = loader.load_configuration(root, prepared(overrides, loader), RunMode.RUN, False)
    with open_dict(config):
        del config["hydra"]
    return config


def spelled(value: Any) -> str:
    """A Python value in the grammar of Hydra's overrides."""
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{spelled(own)}' for key, own in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    value = os.fspath(value) if isinstance(value, PathLike) else value
    return quoted(value) if isinstance(value, str) else json.dumps(np.asarray(value).item())


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def prepared(words: Sequence[str], loader: ConfigLoader) -> list[str]:
    """Overrides as Hydra needs them: with paths quoted, and `from=FILE` spelled out."""
    overrides = [_respelled(word) for word in words if not word.startswith("from=")]
    chosen = {word.partition("=")[0].lstrip("+~"): word.partition("=")[2] for word in overrides}
    lengths = {"solver.epochs", "solver.sweeps"} & chosen.keys()
    require(
        not lengths or chosen.get("trainer.max_epochs", "null") == "null",
        f"trainer.max_epochs sets {min(lengths, default='')}; give only one of them",
    )
    for word in words:
        if word.startswith("from="):
            taken = chosen.keys() | preset_keys(overrides, loader)
            overrides = [
                *_saved(Path(word.removeprefix("from=")).expanduser(), taken, chosen.get("model")),
                *overrides,
            ]

    if chosen.get("data.columns.rating", "").lower() == "false" and _leaves_open(words):
        overrides = ["experiment=clicks", *overrides]
    if chosen.get("sweep") == "tpe":  # its solver and head are meant for the factorization
        others = [word for word in overrides if not word.startswith("sweep=")]
        own = loader.compute_defaults_list(ROOT, others, RunMode.MULTIRUN).overrides.known_choices
        if own["model"] != "factorization":
            overrides = [
                *(f"{g}={own[g]}" for g in ("solver", "head") if g not in chosen),
                *overrides,
            ]

    # Hydra first composes without the swept overrides, and would miss a swept group's settings.
    swept = tuple(
        f"{group}."
        for group in (*GROUPS[1:], "optimizer", "scheduler")
        if "," in chosen.get(group, "")
    )
    swept += ("solver.",) * ("model." in swept)
    deferred = [w for w in overrides if w.startswith(swept) and not re.search(r"[,(]", w)]
    return [w.replace("=", "=choice(", 1) + ")" if w in deferred else w for w in overrides]


def _leaves_open(words: Sequence[str]) -> bool:
    """Whether the command leaves it open what is trained."""
    named = {"model", "solver", "experiment", "from"}
    return not named & {word.partition("=")[0].lstrip("+") for word in words}


def _respelled(word: str) -> str:
    if path := _PATH.fullmatch(word):
        return f"{path[1]}={quoted(os.path.expanduser(path[2]))}"  # noqa: PTH111 (keeps the spelling)
    if word.startswith(("trainer.", "data.features.")):  # any key, without a plus sign
        return f"++{word}"
    return word.removeprefix("+") if word.startswith("+experiment=") else word


def preset_keys(
    overrides: Sequence[str], loader: Any, groups: Sequence[str] = ("experiment", "sweep")
) -> set[str]:
    """The groups and settings that a choice of these `groups`, among the overrides, sets."""
    keys = set[str]()
    for word in overrides:
        group, _, names = word.partition("=")
        for name in names.split(",") if group in groups else ():
            listing = loader.compute_defaults_list(ROOT, [f"{group}={name}"], RunMode.RUN)
            for key, source in listing.overrides.override_metadata.items():
                if str(source.containing_config_path).startswith(f"{group}/"):
                    keys.add(key)
            for entry in listing.defaults:
                if entry.config_path.startswith(f"{group}/") and not entry.package:
                    content = OmegaConf.to_container(
                        loader.repository.load_config(entry.config_path).config
                    )
                    keys |= _leaves("", content).keys()
    return keys | {re.sub(r"^sweep\.(space|spaces\.factorization\.\w+)\.", "", key) for key in keys}


def _leaves(prefix: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {prefix[:-1]: value}
    return {
        key: leaf for k, own in value.items() for key, leaf in _leaves(f"{prefix}{k}.", own).items()
    }


def _saved(path: Path, chosen: set[str], model: str | None) -> list[str]:
    """A saved config as overrides, less the groups and settings that are `chosen` anew.

    The devices and the loggers belong to the machine, and are left behind.
    """
    try:
        saved, overrides = yaml.safe_load(path.read_bytes()), []
        saved = {"exposure": {"name": "low_rank"}, "list_users": None} | saved  # as in format 1
        kept = {key: saved[key] for key in ("seed", "folds", "refit", "list_users", *GROUPS[:-1])}
        kept |= {
            key: saved.get(key, {})
            for key in ("optimizer", "scheduler", "callbacks", "metrics", "tags", "sweep")
        }
        kept["trainer"] = {
            k: v for k, v in saved["trainer"].items() if k not in INCIDENTAL and v is not None
        }
        if model not in (None, kept["model"].get("name")):  # which may need another solver
            chosen = chosen | {"solver"}
        if "solver" in chosen:
            chosen = chosen | {"optimizer", "scheduler", "trainer"}
        for group in (own for own in GROUPS[:-1] if own not in chosen):
            section = kept[group]
            if group == "data" or section.get(TARGET, "starcast.").startswith("starcast."):
                section.pop(TARGET, None)
                overrides.append(f"{group}={section.pop('name')}")
            else:
                overrides.append(f"{group}=custom")
        for key, value in _leaves(
            "", {k: v for k, v in kept.items() if k not in chosen - {"sweep"}}
        ).items():
            if key not in chosen:
                overrides.append(f"++{key}={spelled(value)}")
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise StarcastError(
            f"from={path} is not a run's config.yaml or winner.yaml: {error}"
        ) from error
    return overrides


@contextmanager
def explained(root: str = ROOT) -> Iterator[None]:
    """Turn Hydra's errors into short ones that name the key."""
    try:
        yield
    except MissingConfigException as error:
        for prefix, extra in _EXTRAS.items():
            missing = str(error.missing_cfg_file).startswith(prefix)
            installed = any(own.startswith(prefix.split("/")[-1]) for own in error.options or [])
            require(
                installed or not missing,
                f"this launcher needs the {extra} extra: pip install '.[{extra}]' in a clone",
            )
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        wanted = str(error.missing_cfg_file).replace("/", "=")
        raise StarcastError(f"there is no {wanted}{choices}") from error
    except (HydraException, OmegaConfBaseException) as error:
        key = re.search(r"Could not override '([\w.]+)'", str(error))
        raise StarcastError(_unknown_key(key[1], root) if key else str(error).strip()) from error


@cache
def _owners() -> dict[str, list[str]]:
    """The choices that have each setting."""
    owners: dict[str, list[str]] = {}
    for group in GROUPS:
        for option in config_loader().get_group_options(group, ObjectType.CONFIG):
            for name in compose([choice := f"{group}={option}"])[group]:
                owners.setdefault(f"{group}.{name}", []).append(choice)
    return owners


def _unknown_key(key: str, root: str) -> str:
    owners = _owners()
    if key in owners and root != ROOT:
        return f"{key} does not apply to starcast {root}"
    if key in owners:
        return f"{key} does not apply here; it is a setting of {' and '.join(owners[key])}"
    known = [*owners, *map(str, compose([], root))] + ["experiment"] * (root == ROOT)
    close = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    close = close or get_close_matches(key, known, 1)
    return f"there is no setting {key}" + (f"; did you mean {close[0]}?" if close else "")
