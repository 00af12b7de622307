"""A run's settings: Hydra's composed config, checked and turned into plain objects."""

from dataclasses import dataclass
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from starcast.data.settings import DataSettings
from starcast.errors import StarcastError, require, require_at_least
from starcast.models.links import LINKS
from starcast.solvers.autograd import AutogradSettings
from starcast.solvers.gibbs.assembly import GibbsSettings
from starcast.solvers.sgd import SgdSettings

MAX_RANK = 1024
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


@dataclass
class Settings:
    data: DataSettings
    model: ModelSettings
    head: HeadSettings
    solver: Any
    trainer: TrainerSettings
    seed: int
    out: str | None
    resume: bool
    refit: str | None

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"seed must be at least 0, not {self.seed}")
        require(self.out or not self.resume, "resume=true needs out=, the run to continue")
        require(
            self.refit in (None, "train+val", "all"),
            f"refit must be train+val or all, not {self.refit}",
        )


def check(config: DictConfig) -> Settings:
    """Check the types, ranges and combinations of a composed config."""
    plain = OmegaConf.to_container(config, resolve=True)
    assert isinstance(plain, dict)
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
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise StarcastError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from error
