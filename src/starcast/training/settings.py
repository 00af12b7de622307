"""A run's settings: Hydra's composed config, checked and turned into plain objects."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from omegaconf import DictConfig, OmegaConf

from starcast.data.dataset import Dataset
from starcast.data.ledger import Ledger
from starcast.data.settings import DataSettings
from starcast.errors import require, require_at_least
from starcast.evaluation.full import HIGHER_IS_BETTER, NAMES
from starcast.evaluation.lists import LIST_METRICS
from starcast.evaluation.metrics import Metric
from starcast.inference.description import OwnParts
from starcast.models.exposure import Exposure
from starcast.models.factorization import Factorization
from starcast.models.sequence import Sequence
from starcast.training.schema import INCIDENTAL, OWN, plain_config, typed
from starcast.training.sizing import sized
from starcast.training.targets import Part, build_metric, named, target_of
from starcast.training.trainer_settings import TrainerSettings, require_honoured

_MAY_CHANGE = ("patience", "kernels", "compile")  # on resuming
LIST_CELLS = 1 << 26  # users times items that are scored by default


@dataclass
class SweepSettings:
    method: str
    objective: str
    final: list[str]
    trials: Any
    jobs: int
    prune: bool
    baseline: dict[str, str]
    trial: int | None
    label: str | None

    def __post_init__(self) -> None:
        require(self.method in ("grid", "tpe"), f"sweep.method must be grid or tpe: {self.method}")
        require_at_least(1, "sweep", jobs=self.jobs)
        counted = isinstance(self.trials, int) and self.trials > 0
        require(
            counted == (self.method == "tpe"), "sweep.trials must be 1 or more, and needs sweep=tpe"
        )


@dataclass
class RunSettings:
    data: DataSettings
    trainer: TrainerSettings
    sweep: SweepSettings
    seed: int
    folds: int | None
    out: str | None
    resume: bool
    ckpt_path: str | None
    refit: str | None
    tags: list[str]
    list_users: int | None

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"seed must be at least 0, not {self.seed}")
        require((self.list_users or 0) >= 0, f"list_users must be at least 0: {self.list_users}")
        if self.folds is not None:
            self.data.require_foldable(self.folds)
        require(
            self.refit in (None, "train+val", "all"),
            f"refit must be train+val or all, not {self.refit}",
        )


@dataclass
class Settings(RunSettings):
    model: Part
    head: Part
    solver: Part
    exposure: Part
    callbacks: dict[str, Any]
    logger: dict[str, Any]
    metrics: dict[str, Any]

    def __post_init__(self) -> None:
        part, _, name = self.sweep.objective.rpartition("/")
        names = [*NAMES, *self.metrics]
        require(
            part in ("val", "val/known", "val/unknown") and name in names,
            f"sweep.objective must be one of {', '.join(f'val/{name}' for name in names)}",
        )
        trainer = self.trainer
        require_honoured(self.solver.name, self.solver.kind, trainer.options, trainer.processes)
        _ = self.exposure_fitter
        require(
            self.list_users != 0 or not self.needs_lists,
            "list_users=0, but sweep.objective or the solver needs lists; set list_users=null",
        )
        require(
            part == "val" or name not in LIST_METRICS,
            f"sweep.objective: lists have only val/{name}",
        )
        if self.solver.kind.judges_lists:
            require(
                self.data.split in ("last", "time"),
                f"model={self.model.name} forecasts, so it needs data.split=last or time",
            )
        if self.data.clicks:
            idle = self.solver.name == "none" and not self.model.arguments.get("rank", 1)
            require(
                (idle or self.solver.kind.judges_lists) and not self.metrics,
                "data.columns.rating=false trains the exposure model alone: "
                "use experiment=clicks "
                "or model=sequence, and no rank, solver or metric of ratings",
            )
            require(name in LIST_METRICS, "clicks need a sweep.objective of the lists")

    @cached_property
    def exposure_fitter(self) -> Callable[..., Exposure]:
        """A class is made with its settings; a function is given them whenever it is called."""
        target, arguments = self.exposure.target, self.exposure.built_arguments()
        return target(**arguments) if isinstance(target, type) else partial(target, **arguments)

    @property
    def needs_lists(self) -> bool:
        """Whether they decide anything."""
        return self.solver.kind.judges_lists or self.sweep.objective.endswith(LIST_METRICS)

    @property
    def starts_warm(self) -> bool:
        """Other scorers are fitted afresh, since nothing tells which of their tables are rows."""
        return self.solver.kind.starts_warm and self.model.kind in (Factorization, Sequence)

    def stored(self) -> dict[str, Any]:
        """What an update needs, and what TensorBoard lists."""
        exposure = {"name": self.exposure.name} | self.exposure.arguments
        return self.identity() | {f"exposure.{key}": value for key, value in exposure.items()}

    def ledger(self, dataset: Dataset, swept: bool = False) -> Ledger:
        refit = self.refit or ("train+val" if swept or self.folds else None)
        return Ledger.of(dataset, self.data, refit, self.stored() | {"list_users": self.list_users})

    def listed_users(self, items: int) -> int:
        return max(LIST_CELLS // items, 2000) if self.list_users is None else self.list_users

    @cached_property
    def more_metrics(self) -> dict[str, Metric]:
        return {name: build_metric(name, section) for name, section in self.metrics.items()}

    @property
    def maximize(self) -> bool:
        name = self.sweep.objective.rpartition("/")[2]
        own = self.more_metrics.get(name)
        own = getattr(own, "func", own)
        return bool(getattr(own, "higher_is_better", name in HIGHER_IS_BETTER))

    @property
    def economy(self) -> str:
        """What to do about a GPU that is out of memory."""
        return f"{self.solver.kind.economy}. Or set trainer.accelerator=cpu."

    def identity(self) -> dict[str, Any]:
        """What decides the model besides the data, which a resumed run must share."""
        flat = {"seed": self.seed, "refit": self.refit}
        for group in ("model", "head", "solver"):
            part = getattr(self, group)
            own = {"name": part.name} | part.arguments
            flat |= {f"{group}.{key}": own[key] for key in own if key not in _MAY_CHANGE}
        options = self.trainer.options.items()
        return flat | {f"trainer.{key}": value for key, value in options if key not in INCIDENTAL}


def check(config: DictConfig, own: OwnParts = OwnParts()) -> Settings:
    """Check the types, ranges and combinations of a composed config.

    Until the data is read, a setting that is `auto` has its value for a small data set.
    """
    plain = plain_config(sized(config, None))
    for key in plain.keys() - {
        *RunSettings.__annotations__,
        *Settings.__annotations__,
        "optimizer",
        "scheduler",
    }:
        used = re.search(rf"\$\{{[^}}]*\b{re.escape(key)}\b", str(OmegaConf.to_container(config)))
        require(used, f"there is no setting {key}, and no interpolation refers to it")
    trainer = plain["trainer"]
    options = {key: value for key, value in trainer.items() if key not in OWN and value is not None}
    plain["trainer"] = {key: trainer[key] for key in OWN} | {"options": options}
    plain["sweep"] = {k: v for k, v in plain["sweep"].items() if k not in ("space", "spaces")}
    run = typed(RunSettings, {key: plain[key] for key in RunSettings.__annotations__}, "")

    solver = plain["solver"]
    kind: Any = target_of(solver, "solver")
    require(hasattr(kind, "lasting"), "a solver must be a subclass of starcast.Solver")
    for key in ("optimizer", "scheduler"):
        if plain[key]:
            require(not kind.fused(), f"{key}= needs solver=autograd")
            target_of(plain[key], key)
            unset = solver.get(key) in (None, "Adam") or solver[key] == plain[key]
            require(unset, f"give either {key}= or solver.{key}, not both")
            solver[key] = plain[key] | {"_partial_": True}
    if (epochs := options.get("max_epochs")) is not None:
        require(
            type(epochs) is int and epochs > 0, f"trainer.max_epochs must be 1 or more: {epochs}"
        )
        solver |= kind.lasting(solver, epochs)
    return Settings(
        **vars(run),
        model=Part.of("model", plain["model"], own.scorer),
        head=Part.of("head", plain["head"], own.head),
        solver=Part.of("solver", solver),
        exposure=Part.of("exposure", plain["exposure"]),
        callbacks=named("callbacks", plain["callbacks"] or {}),
        logger=named("logger", plain["logger"] or {}),
        metrics=named("metrics", plain["metrics"] or {}),
    )
