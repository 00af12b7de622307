"""A run's settings: Hydra's composed config, checked and turned into plain objects."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from omegaconf import DictConfig, OmegaConf

from starcast.data.settings import DataSettings
from starcast.errors import require, require_at_least
from starcast.evaluation.full import HIGHER_IS_BETTER, NAMES
from starcast.evaluation.metrics import Metric
from starcast.inference.description import OwnParts
from starcast.training.schema import INCIDENTAL, OWN, plain_config, typed
from starcast.training.sizing import sized
from starcast.training.targets import Part, build_metric, named, target_of
from starcast.training.trainer_settings import TrainerSettings, require_honoured

_MAY_CHANGE = ("patience", "kernels")  # on resuming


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

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"seed must be at least 0, not {self.seed}")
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
        callbacks=named("callbacks", plain["callbacks"] or {}),
        logger=named("logger", plain["logger"] or {}),
        metrics=named("metrics", plain["metrics"] or {}),
    )
