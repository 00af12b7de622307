"""A run's settings: Hydra's composed config, checked and turned into plain objects."""

from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.data.settings import DataSettings
from starcast.devices import choose_device
from starcast.errors import StarcastError, require, require_at_least
from starcast.models.links import LINKS
from starcast.solvers.autograd import AutogradSettings
from starcast.solvers.gibbs.assembly import GibbsSettings
from starcast.solvers.sgd import SgdSettings

MAX_RANK = 1024
OBJECTIVES = [f"val/{name}" for name in ("rmse", "mae", "nll", "rps", "ece", "fcp")]
Section = TypeVar("Section")
SolverSettings = GibbsSettings | SgdSettings | AutogradSettings
_SOLVERS = {"gibbs": GibbsSettings, "sgd": SgdSettings, "autograd": AutogradSettings}


@dataclass
class ModelSettings:
    name: str
    rank: int
    user_bias: bool
    item_bias: bool
    year_bias: bool
    genre_bias: bool

    def __post_init__(self) -> None:
        require(0 <= self.rank <= MAX_RANK, f"model.rank must be 0 to {MAX_RANK}, not {self.rank}")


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
    model: ModelSettings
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
        require(self.folds is None or self.folds > 1, f"folds must be at least 2, not {self.folds}")
        require(
            not self.folds or self.data.split not in ("time", "last"),
            f"folds are random, so they would train on the future of data.split={self.data.split}",
        )
        require(self.out or not self.resume, "resume=true needs out=, the run to continue")
        require(
            self.refit in (None, "train+val", "all"),
            f"refit must be train+val or all, not {self.refit}",
        )


def plain_config(config: DictConfig) -> dict[str, Any]:
    """Our part of a composed config, resolved, in plain containers."""
    own = {str(key): config[key] for key in config if key != "hydra"}
    return {k: OmegaConf.to_object(v) if OmegaConf.is_config(v) else v for k, v in own.items()}


def check(config: DictConfig) -> Settings:
    """Check the types, ranges and combinations of a composed config."""
    plain = plain_config(config)
    plain["sweep"] = {k: v for k, v in plain["sweep"].items() if k not in ("space", "spaces")}
    settings = _typed(Settings, plain, "")
    name = settings.solver["name"]
    require(name in _SOLVERS, f"there is no solver {name}")
    settings.solver = _typed(_SOLVERS[name], settings.solver, "solver.")
    require(
        name != "gibbs" or settings.head.link in (None, "probit"),
        f"solver=gibbs needs the probit link; for {settings.head.link} use solver=sgd or autograd",
    )
    require(
        name != "sgd" or settings.trainer.devices * settings.trainer.num_nodes == 1,
        "solver=sgd runs on one device; for several use solver=gibbs or solver=autograd",
    )
    return settings


def _typed(schema: type[Section], values: Any, prefix: str) -> Section:
    try:
        return OmegaConf.to_object(OmegaConf.unsafe_merge(OmegaConf.structured(schema), values))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise StarcastError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from error
