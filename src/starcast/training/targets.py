"""The sections of a config that name a `_target_`: checked, and built when needed."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, make_dataclass
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from starcast import parts
from starcast.errors import StarcastError, require
from starcast.parts import TARGET
from starcast.training.schema import arguments_of, typed


@dataclass(frozen=True)
class Part:
    """A scorer, a head or a solver. `settings` is its class's own `Settings`, if it has them."""

    name: str
    target: Callable[..., Any]
    arguments: dict[str, Any]
    settings: Any = None

    @classmethod
    def of(cls, group: str, section: Mapping[str, Any], given: Any = None) -> "Part":
        """`given` takes the place of the section's target."""
        target, arguments = given or target_of(section, group), arguments_of(section)
        name = section.get("name") or f"{target.__module__}.{getattr(target, '__qualname__', '')}"
        if schema := getattr(parts.owner(target), "Settings", None):
            settings = typed(schema, arguments, f"{group}.")
            return cls(name, target, asdict(settings), settings)
        return cls(name, target, _checked(target, arguments, group))

    @property
    def kind(self) -> Any:
        return parts.owner(self.target)

    def built_arguments(self) -> dict[str, Any]:
        """With an object in the place of every setting that has a `_target_` of its own."""
        nested = {key: value for key, value in self.arguments.items() if parts.targets_in(value)}
        return self.arguments | (build(nested, self.name) if nested else {})


def target_of(section: Any, where: str) -> Callable[..., Any]:
    require(isinstance(section, Mapping) and TARGET in section, f"{where} needs a {TARGET}")
    return parts.locate(section[TARGET])


def _checked(target: Callable[..., Any], arguments: dict[str, Any], group: str) -> dict[str, Any]:
    """Against the target's signature, and those of its annotations that are simple."""
    known, name = inspect.signature(target).parameters, getattr(target, "__name__", "it")
    takes_any = any(own.kind is own.VAR_KEYWORD for own in known.values())
    for key in arguments:
        require(takes_any or key in known, f"{group}.{key} is not an argument of {name}")
    simple = {
        k: known[k].annotation for k in arguments.keys() & known.keys() if arguments[k] is not None
    }
    simple = {key: kind for key, kind in simple.items() if kind in (int, float, bool, str)}
    schema = make_dataclass("Arguments", simple.items())
    return arguments | asdict(typed(schema, {key: arguments[key] for key in simple}, f"{group}."))


def build(section: Mapping[str, Any], where: str, **more: Any) -> Any:
    for path in parts.targets_in(section):
        parts.locate(path)
    try:
        return instantiate(dict(section), **more, _convert_="all")
    except InstantiationException as error:
        raise StarcastError(f"{where}: {error.__cause__ or error}") from error


def named(group: str, section: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """A group of callbacks, loggers or metrics: entries by name, or a single one."""
    if TARGET in section:
        section = {section[TARGET].rpartition(".")[2].lower(): section}
    entries = {name: entry for name, entry in section.items() if entry}
    for name, entry in entries.items():
        require(isinstance(entry, Mapping) and TARGET in entry, f"{group}.{name} needs a {TARGET}")
    return entries


def build_metric(name: str, section: Mapping[str, Any]) -> Any:
    """A class is made with its settings; a function is given them whenever it is called."""
    function = not isinstance(target_of(section, name), type)
    return build(section, f"metrics.{name}", **({"_partial_": True} if function else {}))
