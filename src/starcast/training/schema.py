"""From a composed config to plain containers and typed settings."""

from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.errors import StarcastError

Section = TypeVar("Section")


def plain_config(config: DictConfig) -> dict[str, Any]:
    """Our part of a composed config, resolved, in plain containers."""
    own = {str(key): config[key] for key in config if key != "hydra"}
    return {k: OmegaConf.to_object(v) if OmegaConf.is_config(v) else v for k, v in own.items()}


def typed(schema: type[Section], values: Any, prefix: str) -> Section:
    try:
        return OmegaConf.to_object(OmegaConf.unsafe_merge(OmegaConf.structured(schema), values))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise StarcastError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from error
