"""Composing the config with Hydra, and explaining what is wrong with an override."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError, require

PACKAGE, ROOT = "starcast.conf", "train"
GROUPS = ("data", "model", "head", "solver", "trainer")
_PATH = re.compile(r"(out|data\.(?:path|test_path|items|users))=(?!null$|['\"$])(.+)", re.DOTALL)

OmegaConf.register_new_resolver(
    "if_null", lambda value, then, other: then if value is None else other
)


def config_loader(folder: str | None = None) -> ConfigLoaderImpl:
    """Hydra's loader, without the global state that a user's own Hydra application holds."""
    setup_globals()
    path = create_config_search_path(f"pkg://{PACKAGE}")
    if folder:
        require(Path(folder).is_dir(), f"--config-dir {folder} is not a folder")
        path.prepend("command-line", f"file://{Path(folder).resolve()}", SearchPathQuery("schema"))
    return ConfigLoaderImpl(path)


def compose(overrides: Sequence[str], root: str = ROOT) -> DictConfig:
    with explained():
        config = config_loader().load_configuration(root, prepared(overrides), RunMode.RUN, False)
    with open_dict(config):
        del config["hydra"]
    return config


def spelled(value: Any) -> str:
    """A Python value in the grammar of Hydra's overrides."""
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{spelled(own)}' for key, own in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(np.asarray(value).item())


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def prepared(words: Sequence[str]) -> list[str]:
    """The command line as Hydra needs it: flags first, paths quoted and `from=FILE` spelled out."""
    flags = [word for word in words if word.startswith("-") or "=" not in word]
    overrides = [word for word in words if word not in flags and not word.startswith("from=")]
    overrides = [
        _PATH.sub(lambda m: f"{m[1]}={quoted(m[2])}", w) if _PATH.match(w) else w for w in overrides
    ]
    chosen = dict(word.partition("=")[::2] for word in overrides)
    for word in words:
        if word.startswith("from="):
            folder = get_args_parser().parse_known_args(flags)[0].config_dir
            taken = {key.lstrip("+~") for key in chosen} | _preset_keys(overrides, folder)
            overrides = [*_saved(Path(word.removeprefix("from=")).expanduser(), taken), *overrides]

    # Hydra first composes without the swept overrides, and would miss a swept group's settings.
    swept = tuple(f"{group}." for group in GROUPS[1:] if "," in chosen.get(group, ""))
    deferred = [w for w in overrides if w.startswith(swept) and not re.search(r"[,(]", w)]
    return flags + [w.replace("=", "=choice(", 1) + ")" if w in deferred else w for w in overrides]


def _preset_keys(overrides: Sequence[str], folder: str | None) -> set[str]:
    """The groups and settings that an `experiment=` or a `sweep=` among these overrides sets."""
    loader, keys = config_loader(folder), set[str]()

    def add(prefix: str, value: Any) -> None:
        for key, own in value.items() if isinstance(value, dict) else ():
            add(f"{prefix}{key}.", own)
        if not isinstance(value, dict):
            keys.add(prefix[:-1])

    for word in overrides:
        group, _, names = word.lstrip("+").partition("=")
        for name in names.split(",") if group in ("experiment", "sweep") else ():
            listing = loader.compute_defaults_list(ROOT, [f"{group}={name}"], RunMode.RUN)
            keys |= listing.overrides.override_choices.keys() - {"sweep"}
            for entry in listing.defaults:
                if str(entry.config_path).startswith(f"{group}/") and not entry.package:
                    loaded = loader.repository.load_config(str(entry.config_path))
                    assert loaded is not None
                    add("", OmegaConf.to_container(loaded.config))
    return keys | {re.sub(r"^sweep\.(space|spaces\.\w+)\.", "", key) for key in keys}


def _saved(path: Path, chosen: Collection[str]) -> list[str]:
    """A saved config as overrides, less the groups and settings that are `chosen` anew."""

    def leaves(key: str, value: Any) -> list[str]:
        if isinstance(value, dict):
            return [leaf for k, v in value.items() for leaf in leaves(f"{key}.{k}", v)]
        force = "++" * key.startswith("solver.options.")
        return [] if key in chosen else [f"{force}{key}={spelled(value)}"]

    try:
        saved = yaml.safe_load(path.read_bytes())
        overrides = [
            f"{key}={spelled(saved[key])}"
            for key in ("seed", "folds", "refit")
            if key not in chosen
        ]
        overrides += leaves("sweep", saved.get("sweep", {}))
        for group in GROUPS[:-1]:  # the trainer belongs to the machine
            if group not in chosen:
                overrides += [f"{group}={saved[group].pop('name')}", *leaves(group, saved[group])]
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
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        wanted = str(error.missing_cfg_file).replace("/", "=")
        raise StarcastError(f"there is no {wanted}{choices}") from error
    except (HydraException, OmegaConfBaseException) as error:
        key = re.search(r"Could not override '([\w.]+)'", str(error))
        raise StarcastError(_unknown_key(key[1], root) if key else str(error).strip()) from error


def _unknown_key(key: str, root: str) -> str:
    owners: dict[str, list[str]] = {}
    for group in GROUPS:
        for file in sorted((files(PACKAGE) / group).iterdir(), key=lambda file: file.name):
            choice = f"{group}={file.name.removesuffix('.yaml')}"
            for name in compose([choice])[group]:
                owners.setdefault(f"{group}.{name}", []).append(choice)
    if key in owners and root != ROOT:
        return f"{key} does not apply to starcast {root}"
    if key in owners:
        return f"{key} does not apply here; it is a setting of {' and '.join(owners[key])}"
    known = [*owners, *map(str, compose([], root))] + ["experiment"] * (root == ROOT)
    close = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    close = close or get_close_matches(key, known, 1)
    return f"there is no setting {key}" + (f"; did you mean {close[0]}?" if close else "")
