"""The model folder: safetensors, JSON and Parquet. Opening one runs no code from it."""

import json
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from starcast.data.scale import Scale
from starcast.devices import choose_device, enough_memory
from starcast.errors import StarcastError, require
from starcast.files import replacing
from starcast.inference.predictor import Catalogue, Predictor
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead
from starcast.models.model import RatingModel

FORMAT = 1
_DAMAGE = (OSError, LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError)


def describe(model: RatingModel, catalogue: Catalogue) -> dict[str, Any]:
    """The contents of model.json: all that rebuilding needs besides tensors and ids."""
    return {
        "starcast_format": FORMAT,
        "scorer": "factorization",
        "head": "ordinal" if isinstance(model.head, OrdinalHead) else "gaussian",
        "link": model.head.link,
        "scale": asdict(model.head.scale),
        "years": catalogue.years,
        "genres": catalogue.genres,
    }


def require_readable(description: Any, path: Path) -> None:
    """Refuse what Starcast did not write, or a later Starcast did."""
    version = description.get("starcast_format") if isinstance(description, dict) else None
    require(isinstance(version, int), f"{path} was not written by Starcast")
    require(version == FORMAT, f"{path} has format {version}, not {FORMAT}; upgrade Starcast")


def rebuild(description: dict[str, Any], state: dict[str, Tensor]) -> RatingModel:
    """The model with this description and `state_dict`."""
    scale = Scale(**description["scale"])
    head: Head = GaussianHead(scale)
    if description["head"] == "ordinal":
        head = OrdinalHead(scale, description["link"])
        head.user_cutpoints = state.get("head.user_cutpoints")
    own = {k.removeprefix("scorer."): v for k, v in state.items() if k.startswith("scorer.")}
    model = RatingModel(Factorization.shaped_like(own), head)
    model.load_state_dict(state, assign=True)
    return model.requires_grad_(False)


def save_model(folder: Path, model: RatingModel, catalogue: Catalogue) -> None:
    state = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    with replacing(folder) as draft:
        draft.mkdir()
        (draft / "model.json").write_text(json.dumps(describe(model, catalogue), indent=2))
        (draft / "parameters.safetensors").write_bytes(safetensors.torch.save(state))
        pq.write_table(catalogue.users, draft / "users.parquet")
        pq.write_table(catalogue.items, draft / "items.parquet")


def load_model(path: str | PathLike[str], device: str | torch.device = "auto") -> Predictor:
    root = Path(path).expanduser()
    folder = root / "model" if (root / "model").is_dir() else root
    file = folder / "model.json"
    require(file.is_file(), f"{root} is neither a model folder nor a finished run")
    try:
        require_readable(description := json.loads(file.read_text()), file)
        model = rebuild(
            description, safetensors.torch.load_file(file := folder / "parameters.safetensors")
        )
        tables = []
        for side in ("user", "item"):
            table = pq.ParquetFile(file := folder / f"{side}s.parquet").read()
            rows = len(getattr(model.scorer, f"{side}_bias"))
            require(len(table["id"]) == rows - 1, f"{file} belongs to another model")
            tables.append(table)
        catalogue = Catalogue(tables[0], tables[1], description["years"], description["genres"])
    except StarcastError:
        raise
    except (*_DAMAGE, pa.ArrowException) as error:
        raise StarcastError(f"{file} is damaged: {str(error)[:200]}") from error
    with enough_memory("Use the CPU."):
        chosen = choose_device(device, "device") if isinstance(device, str) else device
        return Predictor(model, catalogue, chosen)
