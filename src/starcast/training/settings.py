"""A run's settings: Hydra's composed config, checked and turned into plain objects."""

from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig

from starcast.data.settings import DataSettings
from starcast.devices import choose_device
from starcast.errors import require, require_at_least
from starcast.limits import MAX_RANK
from starcast.models.links import LINKS
from starcast.models.neighbours import NeighbourSettings
from starcast.solvers.autograd import AutogradSettings
from starcast.solvers.gibbs.assembly import GibbsSettings
from starcast.solvers.newton import NewtonSettings
from starcast.solvers.sgd import SgdSettings
from starcast.training.schema import plain_config, typed
from starcast.training.sizing import sized

OBJECTIVES = [f"val/{name}" for name in ("rmse", "mae", "nll", "rps", "ece", "fcp")]
_SOLVERS = {
    "gibbs": GibbsSettings,
    "sgd": SgdSettings,
    "autograd": AutogradSettings,
    "newton": NewtonSettings,
}


@dataclass
class FactorizationSettings:
    name: str
    rank: int
    user_bias: bool
    item_bias: bool
    year_bias: bool
    genre_bias: bool

    def __post_init__(self) -> None:
        size = f": one table of a million users would need {self.rank / 250:,.1f} GB"
        require(
            0 <= self.rank <= MAX_RANK,
            f"model.rank must be 0 to {MAX_RANK}, not {self.rank}{size * (self.rank > 0)}",
        )


_MODELS = {"factorization": FactorizationSettings, "neighbours": NeighbourSettings}


@dataclass
class HeadSettings:
    name: str
    link: str | None = None

    def __post_init__(self) -> None:
        require(self.name in ("auto", "ordinal", "gaussian"), f"there is no head {self.name}")
        require(self.link in (None, *LINKS), f"head.link must be one of {[*LINKS]}: {self.link}")


@dataclass
class TrainerSettings:
    accelerator: str
    devices: int
    num_nodes: int
    threads: int | None
    progress: bool

    def __post_init__(self) -> None:
        require_at_least(
            1, "trainer", devices=self.devices, num_nodes=self.num_nodes, threads=self.threads
        )

    def device(self) -> torch.device:
        return choose_device(self.accelerator, "trainer.accelerator", self.devices)


@dataclass
class SweepSettings:
    method: str
    objective: str
    final: list[str]
    trials: Any
    jobs: int
    prune: bool
    trial: int | None

    def __post_init__(self) -> None:
        require(self.method in ("grid", "tpe"), f"sweep.method must be grid or tpe: {self.method}")
        require(
            self.objective in OBJECTIVES, f"sweep.objective must be one of {', '.join(OBJECTIVES)}"
        )
        require_at_least(1, "sweep", jobs=self.jobs)
        counted = isinstance(self.trials, int) and self.trials > 0
        require(
            counted == (self.method == "tpe"), "sweep.trials must be 1 or more, and needs sweep=tpe"
        )

    @property
    def maximize(self) -> bool:
        return self.objective == "val/fcp"


@dataclass
class Settings:
    data: DataSettings
    model: Any
    head: HeadSettings
    solver: Any
    trainer: TrainerSettings
    sweep: SweepSettings
    seed: int
    folds: int | None
    out: str | None
    resume: bool
    refit: str | None

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"seed must be at least 0, not {self.seed}")
        if self.folds is not None:
            self.data.require_foldable(self.folds)
        require(self.out or not self.resume, "resume=true needs out=, the run to continue")
        require(
            self.refit in (None, "train+val", "all"),
            f"refit must be train+val or all, not {self.refit}",
        )


def check(config: DictConfig) -> Settings:
    """Check the types, ranges and combinations of a composed config.

    Until the data is read, a setting that is `auto` has its value for a small data set.
    """
    plain = plain_config(sized(config, None))
    plain["sweep"] = {k: v for k, v in plain["sweep"].items() if k not in ("space", "spaces")}
    settings = typed(Settings, plain, "")
    name = settings.solver["name"]
    require(name in _SOLVERS, f"there is no solver {name}")
    settings.solver = typed(_SOLVERS[name], settings.solver, "solver.")
    require(settings.model["name"] in _MODELS, f"there is no model {settings.model['name']}")
    settings.model = typed(_MODELS[settings.model["name"]], settings.model, "model.")
    hybrid = settings.model.name == "neighbours"
    require(hybrid == (name == "newton"), "model=neighbours and solver=newton only work together")
    require(not hybrid or settings.head.name != "gaussian", "model=neighbours needs head=ordinal")
    require(
        name != "gibbs" or settings.head.link in (None, "probit"),
        f"solver=gibbs needs the probit link; for {settings.head.link} use solver=sgd or autograd",
    )
    require(
        name in ("gibbs", "autograd") or settings.trainer.devices * settings.trainer.num_nodes == 1,
        f"solver={name} runs on one device; for several use solver=gibbs or solver=autograd",
    )
    return settings
