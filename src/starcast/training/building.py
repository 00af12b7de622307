"""From settings to a model and its solver."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from starcast import parts
from starcast.data import contexts
from starcast.data.dataset import Dataset
from starcast.data.features import NAMED
from starcast.errors import StarcastError, require
from starcast.inference.description import GROUPS, OwnParts
from starcast.limits import release_memory
from starcast.models.context import ContextEffects
from starcast.models.contracts import DataDescription
from starcast.models.heads import ClickHead, Head
from starcast.models.model import Arguments, Batch, RatingModel
from starcast.solvers.base import Problem, Solver, Start
from starcast.solvers.context import fit_beforehand
from starcast.solvers.objective import Penalty
from starcast.training.settings import Settings
from starcast.training.trainer_settings import require_honoured
from starcast.world import World


def build_head(settings: Settings, dataset: Dataset) -> Head:
    arguments = settings.head.built_arguments()
    if dataset.scale.levels and arguments.get("link", "") is None:
        arguments["link"] = settings.solver.kind.link
    head = settings.head.target(dataset.scale, **arguments)
    require(isinstance(head, Head), "a head must be a subclass of starcast.Head")
    return head


def build_model(settings: Settings, dataset: Dataset) -> RatingModel:
    part, data = settings.model, DataDescription.of(dataset)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(settings.seed)  # for parts that draw their first values
        try:
            scorer = parts.make_scorer(part.target, data, part.built_arguments())
        except TypeError as error:
            raise StarcastError(f"cannot build {part.name}: {error}") from error
        head = build_head(settings, dataset)
    require(isinstance(scorer, nn.Module), f"{part.name} must give a torch.nn.Module")
    used, roles = _inputs(settings), {"year": "years", "genres": "genres"}
    features = {
        "user": [own.name for own in dataset.users.columns.schema if "user attributes" in used],
        "item": [
            own.name
            for own in dataset.items.columns.schema
            if roles.get(own.name, "item features") in used
        ],
    }
    arguments: Arguments = {
        "scorer": part.arguments,
        "head": settings.head.arguments,
        "features": features,
    }
    arguments["exposure"] = {"name": settings.exposure.name} | settings.exposure.arguments
    arguments["share"] = dataset.train_size / (
        dataset.train_size + len(dataset.val) + len(dataset.test)
    )
    model = RatingModel(scorer, head, arguments)
    if dataset.contexts:
        model.context = ContextEffects.blank(
            contexts.starts(dataset.contexts), data.users, data.items
        )
    return model


def own_parts(settings: Settings, model: RatingModel) -> OwnParts:
    """What opens the saved form of a model that was built from these settings."""
    found = {}
    for role, group in GROUPS.items():
        if not parts.built_in_name(group, type(getattr(model, role))):
            part = getattr(settings, group)
            found[role] = partial(part.target, **part.built_arguments())
    return OwnParts(**found)


def build_solver(
    settings: Settings,
    dataset: Dataset,
    device: torch.device,
    world: World | None = None,
    validating: bool = True,
    last_epoch: int | None = None,
    earlier: Start | None = None,
    ndcg: Callable[[RatingModel], np.ndarray] | None = None,
) -> Solver:
    """Move the training ratings to the device, and set a new model and its solver up there."""
    dataset = dataset.share(world or dataset.world)
    model, train = build_model(settings, dataset).to(device), Batch.of(dataset.train, device)
    if train.weight is not None:  # so that the costs and the priors keep their meaning
        total = dataset.world.total(train.weight.double().sum(0, keepdim=True))
        train = train._replace(weight=train.weight / (total / dataset.train_size).float())
    unseen = Batch.of(dataset.val, device) if validating else None
    judge = partial(ndcg, model) if ndcg else None
    problem = Problem(model, dataset, train, settings.seed, unseen, last_epoch, earlier, judge)
    rating = dataset.world.at_first(train.rating)
    if not dataset.world.rank:
        model.head.start(rating)
    del rating
    if dataset.world.size > 1:
        model.head.load_state_dict(
            dataset.world.first({k: v.cpu() for k, v in model.head.state_dict().items()})
        )
    if model.context and not settings.solver.kind.draws_contexts:
        fit_beforehand(problem)
    solver = settings.solver.target(problem, **settings.solver.built_arguments())
    release_memory(dataset.train_size)
    return solver


def check_compatible(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    """Refuse what does not suit the data or the device, before a run writes anything."""
    scorer, solver, processes = settings.model, settings.solver, dataset.world.size
    require_honoured(solver.name, solver.kind, {}, processes)
    require(dataset.train_size >= processes, "there are more processes than training ratings")
    require(
        solver.kind.weighs or dataset.train.weight is None,
        f"solver={solver.name} cannot weigh ratings; use solver=gibbs or solver=autograd",
    )
    require(
        not (dataset.contexts and getattr(scorer.kind, "holds_ratings", False)),
        f"model={scorer.name} needs one rating a pair, so it cannot take data.context",
    )
    if hasattr(scorer.settings, "require_feasible"):
        scorer.settings.require_feasible(
            dataset, solver.kind.memory if device.type == "cpu" else (0, 0)
        )
    head = build_head(settings, dataset)
    require(dataset.scale.rated or isinstance(head, ClickHead), "clicks need head=auto")
    solver.kind.require(solver.arguments, scorer.kind, head, device)
    own = getattr(scorer.kind, "solver", solver.name)
    require(own == solver.name, f"model={scorer.name} needs solver={own}")


def _inputs(settings: Settings) -> set[str]:
    """The kinds of column that reach the model."""
    scorer, solver = settings.model, settings.solver
    asked = {"times"} if getattr(scorer.kind, "uses_time", True) else set()
    if parts.accepts(scorer.target, "data"):
        asked |= {"user attributes", "years", "genres", "item features"}
    return solver.kind.inputs(solver.arguments, getattr(scorer.settings, "inputs", asked))


def unused_inputs(settings: Settings, dataset: Dataset) -> list[str]:
    """A line on what was read or set, but cannot reach the model that these settings describe."""
    scorer, solver, items = settings.model, settings.solver, dataset.items
    present = {
        "times": dataset.train.time is not None,
        "user attributes": dataset.users.blocks,
        "years": items.years,
        "genres": items.genre_names,
        "item features": [own for own in items.columns.schema if own.name not in NAMED],
    }
    used = _inputs(settings)
    unused = [name for name, there in present.items() if there and name not in used]
    if isinstance(solver.settings, Penalty) and not hasattr(scorer.kind, "regularizer"):
        unused.append("solver.init and the solver's L1 and L2 costs")
    return [f"Left unused by this model and solver: {', '.join(unused)}"] * bool(unused)
