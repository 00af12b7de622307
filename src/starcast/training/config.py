"""Composing the config with Hydra, and explaining what is wrong with an override."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.resources import files

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError

PACKAGE, ROOT = "starcast.conf", "train"


def under_multirun() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


OmegaConf.register_new_resolver("under_multirun", lambda a, b: a if under_multirun() else b)


def compose(overrides: Sequence[str]) -> DictConfig:
    with explained(), hydra.initialize_config_module(PACKAGE, version_base="1.3"):
        return hydra.compose(ROOT, [literal_path(override) for override in overrides])


def literal_path(override: str) -> str:
    """Quote a path that Hydra's grammar would reject, such as `out=My runs (é)`."""
    match = re.fullmatch(r"(out|data\.(?:path|test_path|items|users))=([^'\",]+)", override)
    if match is None or match[2] == "null":
        return override
    return f"{match[1]}='{match[2].rstrip(chr(92))}'"


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's errors into short ones that name the key."""
    try:
        yield
    except MissingConfigException as error:
        choices = f"; choose from {', '.join(error.options)}" if error.options else ""
        wanted = str(error.missing_cfg_file).replace("/", "=")
        raise StarcastError(f"there is no {wanted}{choices}") from error
    except (HydraException, OmegaConfBaseException) as error:
        key = re.search(r"Could not override '([\w.]+)'", str(error))
        raise StarcastError(_unknown_key(key[1]) if key else str(error).strip()) from error


def _unknown_key(key: str) -> str:
    owners: dict[str, list[str]] = {}
    for group in ("data", "model", "head", "solver", "trainer"):
        for file in sorted((files(PACKAGE) / group).iterdir(), key=lambda file: file.name):
            choice = f"{group}={file.name.removesuffix('.yaml')}"
            for name in compose([choice])[group]:
                owners.setdefault(f"{group}.{name}", []).append(choice)
    if key in owners:
        return f"{key} does not apply here; it is a setting of {' and '.join(owners[key])}"
    known = [*owners, *map(str, compose([])), "experiment"]
    close = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    close = close or get_close_matches(key, known, 1)
    return f"there is no setting {key}" + (f"; did you mean {close[0]}?" if close else "")
