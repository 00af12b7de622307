"""Finding and calling the parts that a config or a command names: scorers, heads and the like."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from starcast.errors import StarcastError

TARGET = "_target_"
OWN_FOLDERS: set[Path] = set()  # where the user's code has been looked for


def locate(path: str) -> Any:
    """Import what the user has named. Never call this with a name from a model or checkpoint."""
    if not path.startswith(("starcast.", "torch.", "lightning.")):
        make_importable(Path.cwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise StarcastError(
            f"cannot import {path}: {error}. Its module must be installed, in the current folder "
            "or on PYTHONPATH"
        ) from error


def make_importable(folder: Path) -> None:
    """Last on the path, so that nothing there takes the place of an installed package."""
    OWN_FOLDERS.add(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@cache
def built_in(group: str) -> dict[str, str]:
    """The target of each choice that ships in a config group. A saved model can name only these."""
    targets = {}
    for file in sorted((files("starcast.conf") / group).iterdir(), key=lambda file: file.name):
        content = yaml.safe_load(file.read_bytes())
        target = content.get(group, content)[TARGET]
        if target.startswith("starcast."):
            targets[file.name.removesuffix(".yaml")] = target
    return targets


def defaults(group: str, name: str) -> dict[str, Any]:
    """The settings of a built-in choice whose YAML file stands alone."""
    content = yaml.safe_load((files("starcast.conf") / group / f"{name}.yaml").read_bytes())
    return {key: value for key, value in content.items() if key not in ("name", TARGET)}


def owner(target: Callable[..., Any]) -> Any:
    """The class behind a target, which may be one of its class methods."""
    return getattr(target, "__self__", target)


def class_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def built_in_name(group: str, kind: type) -> str | None:
    path = class_path(kind)
    found = (
        n for n, target in built_in(group).items() if path in (target, target.rpartition(".")[0])
    )
    return next(found, None)


def accepts(target: Callable[..., Any], name: str) -> bool:
    return name in inspect.signature(target).parameters


def targets_in(value: Any) -> list[str]:
    """The objects to build that a setting names, anywhere inside it."""
    if isinstance(value, Mapping):
        return ([value[TARGET]] if TARGET in value else []) + targets_in([*value.values()])
    return [path for own in value for path in targets_in(own)] if isinstance(value, list) else []


def make_scorer(target: Callable[..., Any], data: Any, arguments: Mapping[str, Any]) -> Any:
    """`target(users, items, **arguments)`, with the data's description if it has `data`."""
    if next(iter(inspect.signature(target).parameters), None) == "data":
        return target(data, **arguments)
    described = {"data": data} if accepts(target, "data") else {}
    return target(data.users, data.items, **described, **arguments)
