"""One fit: a solver driven by Lightning's Trainer."""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, LambdaCallback, ProgressBar, Timer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from starcast.data.dataset import Dataset
from starcast.errors import StarcastError, require
from starcast.limits import release_memory
from starcast.messages import silenced
from starcast.models.model import RatingModel
from starcast.parts import accepts
from starcast.solvers.base import Start
from starcast.threads import workers
from starcast.training.board import BoardLog
from starcast.training.building import build_solver
from starcast.training.checkpoints import AtomicIO, Checkpoints
from starcast.training.data_module import DatasetModule
from starcast.training.environments import environment
from starcast.training.module import SolverModule
from starcast.training.observers import Progress, build_callbacks
from starcast.training.settings import Settings
from starcast.training.stopwatch import Stopwatch
from starcast.training.targets import build, target_of
from starcast.world import World

WARM_UP_RATINGS = 4096


class ShardedRows(DDPStrategy):
    """DDP's processes without its gradient averaging, for a solver that exchanges rows itself."""

    def configure_ddp(self) -> None:
        """Leave the module unwrapped."""


@dataclass(frozen=True)
class Fitted:
    model: RatingModel
    epochs: int  # behind the model, which may be fewer than were run
    kernels: str


@dataclass(frozen=True)
class Place:
    """Where a process fits its models, and the clock that they share."""

    device: torch.device
    world: World
    stopwatch: Stopwatch

    @classmethod
    def on(cls, device: torch.device, world: World) -> "Place":
        return cls(device, world, Stopwatch(device))


@dataclass(frozen=True)
class Plan:
    """How one fit of a run goes. By default it keeps its best epoch, and leaves no trace."""

    loggers: Sequence[Logger] = ()
    checkpoints: Path | None = None  # the folder that it writes to, and resumes from
    start: Path | None = None  # a checkpoint to resume from, if that folder has none
    callbacks: Path | None = None  # where the config's callbacks may write; None leaves them out
    epochs: int | None = None  # stops the schedule early
    keep_best: bool = True  # else validation rows only draw curves
    final_is_best: bool = False
    earlier: Start | None = None
    watch: Callable[[dict[str, float], int, int], None] | None = (
        None  # after so many of so many epochs
    )


def fit(settings: Settings, dataset: Dataset, place: Place, plan: Plan = Plan()) -> Fitted:
    """Train on `dataset.train`."""
    device, timing = place.device, place.stopwatch.timing
    # Under Slurm, Lightning resumes from any hpc_ckpt_* file in its root folder. This one is empty.
    with (
        _quiet(),
        workers(device) if settings.solver.kind.fused() else nullcontext(),
        torch.random.fork_rng([device] * (device.type == "cuda")),
        TemporaryDirectory() as root,
    ):
        with timing("kernel"):
            warm_up(settings, dataset, device)
        with timing("log"):
            for logger in plan.loggers:
                getattr(logger, "experiment", None)  # which opens its files
        with timing("fit"):
            validated = plan.keep_best and bool(len(dataset.val))
            callbacks = (
                build_callbacks(settings, plan.callbacks, validated) if plan.callbacks else []
            )
            curves = bool(plan.loggers or callbacks or settings.solver.arguments.get("scheduler"))
            module = SolverModule(
                settings,
                place.stopwatch,
                plan.keep_best,
                plan.epochs,
                curves,
                bool(callbacks),
                plan.earlier,
            )
            keeper = Checkpoints(plan.checkpoints, module, plan.final_is_best)
            callbacks += [keeper] * plan.keep_best + _callbacks(module, plan)
            trainer = _trainer(module, place, plan, callbacks, root, bool(len(dataset.val)))
            last = plan.checkpoints and plan.checkpoints / "last.ckpt"
            _run(trainer, module, dataset, last if last and last.exists() else plan.start)
    kept, solver, kernels = trainer.current_epoch, module.solver, module.solver.kernels
    if solver.overfits and keeper.best_state:
        module.load_state_dict(keeper.best_state)
        kept = keeper.best_epoch + 1
    keeper.best_state = {}
    module.release()
    del solver
    release_memory(dataset.train_size)
    model = module.model.float() if module.model.head.noise.dtype == torch.float64 else module.model
    return Fitted(model.eval(), kept, kernels)


def _callbacks(module: SolverModule, plan: Plan) -> list[Callback]:
    callbacks: list[Callback] = [BoardLog(module, parameters=plan.checkpoints is not None)]
    if limit := module.settings.trainer.options.get("max_time"):
        # Stopping between epochs keeps resuming exact.
        callbacks.append(Timer(limit, interval="epoch", verbose=False))
    if watch := plan.watch:

        def tell(trainer: Trainer, _: LightningModule) -> None:
            with module.stopwatch.timing("log"):
                watch(module.latest, trainer.current_epoch + 1, module.solver.epochs)

        callbacks.append(LambdaCallback(on_train_epoch_end=tell))
    return callbacks


def require_usable(settings: Settings, dataset: Dataset) -> None:
    """The checks of the settings that need Lightning."""
    for key in settings.trainer.options:
        require(accepts(Trainer, key), f"there is no setting trainer.{key}")
    for group in ("logger", "callbacks"):
        for name, section in getattr(settings, group).items():
            target_of(section, f"{group}.{name}")
            watched = str(section.get("monitor"))
            require(
                not watched.startswith("val/") or (len(dataset.val) and not settings.folds),
                f"callbacks.{name} watches {watched}, which needs data.val_fraction and no folds",
            )


def _trainer(
    module: SolverModule, place: Place, plan: Plan, callbacks: list[Callback], root: str, val: bool
) -> Trainer:
    settings, device = module.settings.trainer, place.device
    own_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    options = build(settings.options, "trainer") if settings.options else {}
    strategy: Strategy = SingleDeviceStrategy(device)
    unused = options.pop("strategy", "").endswith("true")
    if place.world.size > 1:
        ddp = DDPStrategy(broadcast_buffers=False, find_unused_parameters=unused)
        strategy = ddp if module.automatic_optimization else ShardedRows()
    defaults: dict[str, Any] = {
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        "enable_model_summary": False,
        "inference_mode": False,
    }
    fixed: dict[str, Any] = {
        "accelerator": device.type,
        "strategy": strategy,
        "devices": [device.index] if device.type == "cuda" else 1,
        "num_nodes": place.world.size,
        "default_root_dir": root,
        "max_epochs": -1,  # until the solver is built, and says
        "max_time": None,
        "logger": list(plan.loggers) or False,
        "callbacks": callbacks + [Progress(module)] * (settings.progress and not own_bar),
        "plugins": [AtomicIO(), environment(place.world)],
        "limit_val_batches": int(val),
        "enable_checkpointing": any(isinstance(own, Checkpoint) for own in callbacks),
        "enable_progress_bar": own_bar,
    }
    try:
        return Trainer(**defaults | options | fixed)
    except (ValueError, TypeError) as error:
        raise StarcastError(f"trainer: {error}") from error


def _run(trainer: Trainer, module: SolverModule, dataset: Dataset, checkpoint: Path | None) -> None:
    """On Ctrl-C or SIGTERM, Lightning exits and ignores Ctrl-C from then on. Undo both."""
    handler = signal.getsignal(signal.SIGINT)
    data = DatasetModule.of(dataset)
    try:
        trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
    except SystemExit as error:
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from error
    del data.dataset  # the Trainer outlives the fit, until a collection


_warm: set[str] = set()


def warm_up(settings: Settings, dataset: Dataset, device: torch.device) -> None:
    """Compile or load the kernels by stepping a miniature of the problem, once a process."""
    switches = {
        k: v if isinstance(v, str) else bool(v) for k, v in settings.solver.arguments.items()
    }
    key = repr(
        (
            device,
            switches,
            settings.head,
            settings.solver.name,
            settings.model.arguments.get("rank"),
            dataset.scale,
        )
    )
    if key in _warm or not settings.solver.kind.fused():
        return
    with torch.random.fork_rng([device] * (device.type == "cuda")):
        solver = build_solver(settings, dataset.miniature(WARM_UP_RATINGS), device)
        for index in range(min(solver.steps_per_epoch, 4)):
            solver.step(0, index)
        solver.end_epoch(0)
    _warm.add(key)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide Lightning's advice, which is about choices that this module has already made."""
    logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # but not a profile
    with warnings.catch_warnings(), silenced("lightning.pytorch", "lightning.fabric"):
        warnings.filterwarnings("ignore", module="lightning")
        try:
            yield
        except MisconfigurationException as error:
            raise StarcastError(f"Lightning: {error}") from error
