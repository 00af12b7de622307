"""From a composed config to plain containers and typed settings."""

from collections.abc import Collection, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError
from starcast.parts import TARGET

# The keys under `trainer.` that are not passed to Lightning as they are.
OWN = ("accelerator", "devices", "num_nodes", "threads", "progress")
# These belong to the machine or to one command, and do not change what is learned.
INCIDENTAL = (
    *OWN,
    "max_epochs",
    "max_time",
    "fast_dev_run",
    "profiler",
    "strategy",
    "log_every_n_steps",
)


def plain_config(config: DictConfig, unresolved: Collection[str] = ()) -> dict[str, Any]:
    """Our part of a composed config in plain containers, resolved but for these sections."""
    own = {str(key): config[key] for key in config if key != "hydra"}
    return {
        key: OmegaConf.to_container(value, resolve=key not in unresolved, throw_on_missing=True)
        if OmegaConf.is_config(value)
        else value
        for key, value in own.items()
    }


def typed[Section](schema: type[Section], values: Any, prefix: str) -> Section:
    try:
        return OmegaConf.to_object(OmegaConf.unsafe_merge(OmegaConf.structured(schema), values))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise StarcastError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from error


def arguments_of(section: Mapping[str, Any]) -> dict[str, Any]:
    """A part's settings, without the keys that say which part it is."""
    return {
        key: value for key, value in section.items() if key not in ("name", TARGET, "_partial_")
    }
