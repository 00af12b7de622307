"""From settings to a model and its solver."""

import torch
from torch import nn

from starcast import kernels
from starcast.data.ratings import Dataset
from starcast.errors import require
from starcast.limits import MAX_TABLE, require_memory
from starcast.models.factorization import BIASES, Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead
from starcast.models.model import Batch, RatingModel
from starcast.models.neighbours import Neighbours, NeighbourSettings
from starcast.solvers.autograd import Autograd
from starcast.solvers.base import Problem, Solver, World
from starcast.solvers.gibbs.solver import Gibbs
from starcast.solvers.newton import Newton
from starcast.solvers.sgd import Sgd
from starcast.training.settings import Settings

SOLVERS = {"gibbs": Gibbs, "sgd": Sgd, "autograd": Autograd, "newton": Newton}
# Roughly the least memory that a fit takes for each rating, and for each number in the factors.
_BYTES = {"gibbs": (40, 64), "sgd": (24, 12), "autograd": (24, 24)}


def build_head(settings: Settings, dataset: Dataset) -> Head:
    name, link, scale = settings.head.name, settings.head.link, dataset.scale
    if name == "gaussian" or (name == "auto" and not link and not scale.levels):
        return GaussianHead(scale)
    require(
        scale.levels,
        f"the ordinal head needs a discrete scale, not {scale}; "
        "use head=gaussian or set data.scale=[low,high,step]",
    )
    return OrdinalHead(scale, link or ("probit" if settings.solver.name == "gibbs" else "logit"))


def build_scorer(settings: Settings, dataset: Dataset) -> nn.Module:
    if isinstance(settings.model, NeighbourSettings):
        return Neighbours.of(dataset, settings.model)
    items = dataset.items
    return Factorization(
        dataset.user_rows,
        settings.model.rank,
        torch.from_numpy(items.year),
        len(items.years),
        torch.from_numpy(items.genres),
        [name for name in BIASES if getattr(settings.model, name)],
    )


def build_solver(
    settings: Settings,
    dataset: Dataset,
    device: torch.device,
    world: World | None = None,
    scorer: nn.Module | None = None,
    validating: bool = True,
    last_epoch: int | None = None,
) -> Solver:
    """Move the training ratings to the device, and set a new model and its solver up there."""
    scorer = build_scorer(settings, dataset) if scorer is None else scorer
    model = RatingModel(scorer, build_head(settings, dataset)).to(device)
    train = Batch.of(dataset.train, device)
    unseen = Batch.of(dataset.val, device) if validating else None
    problem = Problem(model, dataset, train, settings.seed, world or World(), unseen, last_epoch)
    model.head.start(train.rating)
    return SOLVERS[settings.solver.name](problem, settings.solver)


def check_compatible(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    """Refuse what does not suit the data or the device, before a run writes anything."""
    if isinstance(settings.model, NeighbourSettings):
        settings.model.require_feasible(dataset)
    else:
        _require_room(settings, dataset, device)
    build_head(settings, dataset)
    kernels.resolve(getattr(settings.solver, "kernels", "auto"), device)


def unused_inputs(settings: Settings, dataset: Dataset, own_scorer: bool = False) -> list[str]:
    """A line on what was read, but cannot reach the model that these settings describe."""
    model, solver, items = settings.model, settings.solver, dataset.items
    gibbs = solver.name == "gibbs"
    timed = gibbs and (solver.moods or solver.user_drift or solver.item_drift)
    attributes = solver.side_features if gibbs else getattr(model, "user_attributes", False)
    content = not own_scorer and (not gibbs or solver.side_features)
    unused = {
        "times": dataset.train.time is not None and not (timed or own_scorer),
        "user attributes": dataset.users.blocks and not attributes,
        "years": items.years and not (content and getattr(model, "year_bias", True)),
        "genres": items.genre_names and not (content and getattr(model, "genre_bias", True)),
    }
    names = ", ".join(name for name, left in unused.items() if left)
    return [f"Left unused by this model and solver: {names}"] * bool(names)


def _require_room(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    rank, rows = settings.model.rank, (dataset.user_rows, dataset.item_rows)
    a_rating, a_factor = _BYTES[settings.solver.name]
    size = a_rating * (len(dataset.train) + len(dataset.val)) + a_factor * rank * sum(rows)
    what = f"model.rank={rank} for {rows[0] - 1:,} users and {rows[1] - 1:,} items"
    require(
        max(rows) * rank <= MAX_TABLE,
        f"{what} would need about {size / 1e9:,.0f} GB; a table's limit is {MAX_TABLE:,} numbers",
    )
    if device.type == "cpu":
        require_memory(size, what, "lower model.rank, or use fewer ratings")
