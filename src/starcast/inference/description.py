"""A model as plain data: what model folders and checkpoints have in common."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa
import torch
from torch import Tensor, nn

from starcast.data.columns import Dialect
from starcast.data.scale import Scale
from starcast.errors import StarcastError, require
from starcast.inference.catalogue import Catalogue
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead
from starcast.models.model import RatingModel
from starcast.models.neighbours import Neighbours

FORMAT = 2
SCORERS: dict[str, Any] = {"factorization": Factorization, "neighbours": Neighbours}
# Makes a user's own scorer, given the numbers of user rows and item rows.
ScorerFactory: TypeAlias = Callable[[int, int], nn.Module]


def describe(model: RatingModel, catalogue: Catalogue) -> dict[str, Any]:
    """All that rebuilding needs besides tensors and ids."""
    kinds = (name for name, kind in SCORERS.items() if type(model.scorer) is kind)
    return {
        "starcast_format": FORMAT,
        "scorer": next(kinds, "custom"),
        "head": "ordinal" if isinstance(model.head, OrdinalHead) else "gaussian",
        "link": model.head.link,
        "scale": asdict(model.head.scale),
        "years": catalogue.years,
        "genres": catalogue.genres,
        "dialect": asdict(catalogue.dialect),
    }


def require_readable(description: Any, path: Path) -> None:
    """Refuse what Starcast did not write, or a later Starcast did."""
    version = description.get("starcast_format") if isinstance(description, dict) else None
    require(isinstance(version, int), f"{path} was not written by Starcast")
    require(version in range(1, FORMAT + 1), f"{path} has format {version}; upgrade Starcast")


def catalogue_of(description: dict[str, Any], users: pa.Table, items: pa.Table) -> Catalogue:
    dialect = Dialect(**description.get("dialect", {}))  # format 1 has none
    return Catalogue(users, items, description["years"], description["genres"], dialect)


def migrate_state(description: dict[str, Any], state: dict[str, Tensor], prefix: str = "") -> None:
    """Bring the tensors of an earlier format up to date."""
    if description["starcast_format"] == 1 and description["head"] == "ordinal":
        state[f"{prefix}head.noise"] = torch.tensor(1.0)


def section(state: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """The part of a `state_dict` that belongs to one submodule."""
    return {k.removeprefix(f"{name}."): v for k, v in state.items() if k.startswith(f"{name}.")}


def rebuild(
    description: dict[str, Any], state: dict[str, Tensor], custom: nn.Module | None = None
) -> RatingModel:
    """The model with this description and `state_dict`. Only the caller can supply code."""
    scale, own = Scale(**description["scale"]), section(state, "scorer")
    head: Head = GaussianHead(scale)
    if description["head"] == "ordinal":
        head = OrdinalHead(scale, description["link"])
        head.user_cutpoints = state.get("head.user_cutpoints")
    head.load_state_dict(section(state, "head"), assign=True)
    if description["scorer"] != "custom":
        scorer = SCORERS[description["scorer"]].shaped_like(own)
        scorer.load_state_dict(own, assign=True)
        return RatingModel(scorer, head).eval().requires_grad_(False)
    require(
        custom is not None, "this model has its own scorer: use starcast.load(path, scorer=...)"
    )
    assert custom is not None
    try:
        custom.load_state_dict(own)
    except RuntimeError as error:
        raise StarcastError(f"the scorer does not fit the saved model: {error}") from error
    return RatingModel(custom, head).eval().requires_grad_(False)
