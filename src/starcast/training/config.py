"""Composing the config with Hydra, and explaining what is wrong with an override."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError

PACKAGE, ROOT = "starcast.conf", "train"
GROUPS = ("data", "model", "head", "solver", "trainer")
_PATH = re.compile(r"(out|data\.(?:path|test_path|items|users))=(?!null$|['\"$])(.+)", re.DOTALL)

OmegaConf.register_new_resolver(
    "if_null", lambda value, then, other: then if value is None else other
)


def compose(overrides: Sequence[str], root: str = ROOT) -> DictConfig:
    with explained(), hydra.initialize_config_module(PACKAGE, version_base="1.3"):
        return hydra.compose(root, prepared(overrides))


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
            overrides = [*_saved(Path(word.removeprefix("from=")).expanduser(), chosen), *overrides]

    # Hydra first composes without the swept overrides, and would miss a swept group's settings.
    swept = tuple(f"{group}." for group in GROUPS[1:] if "," in chosen.get(group, ""))
    deferred = [w for w in overrides if w.startswith(swept) and not re.search(r"[,(]", w)]
    return flags + [w.replace("=", "=choice(", 1) + ")" if w in deferred else w for w in overrides]


def _saved(path: Path, chosen: Collection[str]) -> list[str]:
    """A saved config as overrides, less the groups and settings that the command line chooses."""

    def spelled(value: Any) -> str:
        return quoted(value) if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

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
