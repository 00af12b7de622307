"""A model as plain data: what model folders and checkpoints have in common."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from starcast import parts
from starcast.data.catalogue import Catalogue
from starcast.data.scale import Scale
from starcast.data.schema import Features
from starcast.errors import StarcastError, require
from starcast.models.context import ContextEffects
from starcast.models.contracts import DataDescription
from starcast.models.model import RatingModel

FORMAT = 2
CUSTOM = "custom"
GROUPS = {"scorer": "model", "head": "head"}  # the config group of each part
ATTRIBUTES = "user_attributes"
# A class, or a function, that makes a user's own part; or its dotted name.
type Factory = Callable[..., nn.Module] | str
_RENAMED_SINCE_1 = {
    r"^watching\.": "exposure.",
    r"^((model\.)?scorer\.uncertainty\.\w+)_doubt$": r"\1_variance",
    r"^((model\.)?scorer)\.moods\.": r"\1.window_biases.",
    r"^(users?)\.mood(?=\d)": r"\1.window",
    r"^(user|item)\.doubt$": r"\1.posterior_variance",
}


class OwnParts(NamedTuple):
    """The code that the caller supplies for a model's own scorer or head."""

    scorer: Factory | None = None
    head: Factory | None = None


def describe(model: RatingModel, catalogue: Catalogue) -> dict[str, Any]:
    """All that rebuilding needs besides tensors and ids."""
    kinds = {role: type(getattr(model, role)) for role in GROUPS}
    return {
        "starcast_format": FORMAT,
        **{role: parts.built_in_name(GROUPS[role], kinds[role]) or CUSTOM for role in GROUPS},
        "link": model.head.link,
        "scale": asdict(model.head.scale),
        "classes": {role: parts.class_path(kind) for role, kind in kinds.items()},
        "arguments": model.arguments,
    } | catalogue.describe()


def feature_tensors(catalogue: Catalogue) -> dict[str, Tensor]:
    return {
        f"features.{side}.{name}": torch.from_numpy(array)
        for side, features in zip(("user", "item"), catalogue.features, strict=True)
        for name, array in features.arrays().items()
    }


def described_tensors(model: RatingModel, catalogue: Catalogue) -> dict[str, Tensor]:
    """What a scorer that is built from the data's description needs again when it is loaded."""
    if hasattr(model.scorer, "shaped_like") or not parts.accepts(type(model.scorer), "data"):
        return {}
    attributes = DataDescription(catalogue, model.head.scale).user_attributes
    return feature_tensors(catalogue) | ({ATTRIBUTES: attributes} if catalogue.attributes else {})


def with_tensors(catalogue: Catalogue, stored: Mapping[str, Any]) -> Catalogue:
    users, items = (
        Features.restore({k: v.numpy() for k, v in section(stored, f"features.{side}").items()})
        for side in ("user", "item")
    )
    attributes = [stored[ATTRIBUTES].numpy()] if ATTRIBUTES in stored else []
    return replace(catalogue, attributes=attributes, features=(users, items))


def require_readable(description: Any, path: Path) -> None:
    """Refuse what Starcast did not write, or a later Starcast did."""
    version = description.get("starcast_format") if isinstance(description, dict) else None
    require(isinstance(version, int), f"{path} was not written by Starcast")
    require(version in range(1, FORMAT + 1), f"{path} has format {version}; upgrade Starcast")


def migrate_state(description: dict[str, Any], state: dict[str, Tensor]) -> None:
    """Bring the tensors of an earlier format up to date: a model's, or a solver's."""
    if description["starcast_format"] > 1:
        return
    for old in list(state):
        own = description["scorer"] == CUSTOM and "scorer." in old
        for pattern, name in () if own else _RENAMED_SINCE_1.items():
            if re.search(pattern, old):
                state[re.sub(pattern, name, old)] = state.pop(old)
        if old.endswith("head.first_and_log_gaps"):
            state[old.replace("first_and_log_gaps", "noise")] = torch.tensor(1.0)


def section(state: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    """The part of a `state_dict` that belongs to one submodule."""
    return {k.removeprefix(f"{name}."): v for k, v in state.items() if k.startswith(f"{name}.")}


def rebuild(
    description: dict[str, Any], state: Mapping[str, Tensor], catalogue: Catalogue, own: OwnParts
) -> RatingModel:
    """The model with this description and `state_dict`. Only the caller can supply code."""
    data = DataDescription(catalogue, Scale(**description["scale"]))
    built: dict[str, Any] = {}
    for role in GROUPS:
        target, arguments = _maker(description, role, getattr(own, role))
        tensors, shaped_like = (
            section(state, role),
            getattr(parts.owner(target), "shaped_like", None),
        )
        if role == "head" and parts.accepts(target, "link"):
            arguments["link"] = description["link"]
        try:
            with torch.random.fork_rng([]):
                if shaped_like:
                    part = shaped_like(tensors, scale=data.scale, **arguments)
                elif role == "head":
                    part = target(data.scale, **arguments)
                else:
                    part = parts.make_scorer(target, data, arguments)
            part.load_state_dict(tensors, assign=bool(shaped_like))
        except (RuntimeError, TypeError) as error:
            if description[role] != CUSTOM:
                raise
            raise StarcastError(f"the {role} does not fit the saved model: {error}") from error
        built[role] = part
    model = RatingModel(built["scorer"], built["head"], description.get("arguments"))
    if catalogue.contexts:
        model.context = ContextEffects(section(state, "context"))
    return model.eval().requires_grad_(False)


def _maker(
    description: dict[str, Any], role: str, given: Factory | None
) -> tuple[Any, dict[str, Any]]:
    """What builds a part, and those of its saved arguments that it is to be given."""
    name, arguments = description[role], description.get("arguments", {}).get(role, {})
    if name != CUSTOM:
        require(given is None, f"this model's {role} is the built-in {name!r}; leave --{role} out")
        target = parts.locate(parts.built_in(GROUPS[role])[name])
    else:
        path = description.get("classes", {}).get(role, "MODULE.CLASS")
        require(
            given is not None,
            f"this model has its own {role}, and opening a model runs no code from it: "
            f"add --{role} {path}, or pass {role}= in Python",
        )
        target = parts.locate(given) if isinstance(given, str) else given
    known = inspect.signature(target).parameters
    takes_any = any(own.kind is own.VAR_KEYWORD for own in known.values())
    bound = target.keywords if isinstance(target, partial) else {}
    arguments = {k: v for k, v in arguments.items() if (takes_any or k in known) and k not in bound}
    for key, value in arguments.items():
        require(
            not parts.targets_in(value),
            f"the {role}'s {key} was built from a {parts.TARGET}, which a saved model never runs: "
            f"name a function or a functools.partial that supplies it",
        )
    return target, arguments
