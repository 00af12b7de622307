"""The module and the data module for a Trainer of the user's own."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor

from starcast import parts
from starcast.data.catalogue import Catalogue
from starcast.data.history import History
from starcast.data.loading import build_dataset, named_sources
from starcast.data.reading import Source
from starcast.errors import require
from starcast.evaluation.full import evaluate
from starcast.evaluation.metrics import Forecast
from starcast.inference.checkpoint import load_checkpoint, migrate, read_checkpoint
from starcast.inference.description import Factory
from starcast.inference.trained import Trained, fit_exposure
from starcast.models.model import Batch
from starcast.predictor import Predictor
from starcast.training.building import check_compatible
from starcast.training.config import compose, spelled
from starcast.training.data_module import DatasetModule
from starcast.training.direct import configure, require_direct, stored_settings, with_own_parts
from starcast.training.module import SolverModule
from starcast.training.settings import check
from starcast.training.sizing import sized
from starcast.training.stopwatch import Stopwatch
from starcast.training.trainer_settings import NEEDS_GRADIENTS, require_honoured


class RatingDataModule(DatasetModule):
    """Reads and splits ratings as `starcast train` does. Tables are DataFrames or paths.

    `name` is a choice of `data=`, such as "ml-100k". `settings` are the keys under `data.`.
    """

    def __init__(
        self,
        ratings: Source | None = None,
        items: Source | None = None,
        users: Source | None = None,
        test: Source | None = None,
        *,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        require(
            (ratings is None) != (name is None), "give either ratings, or the name of a data set"
        )
        words = [f"data.{key}={spelled(value)}" for key, value in settings.items()]
        data = check(compose([f"data={name or 'file'}", "logger=none", *words])).data
        tables = {"ratings": ratings, "items": items, "users": users, "test": test}
        given = {role: table for role, table in tables.items() if table is not None}
        self.dataset = build_dataset({**(named_sources(data) if name else {}), **given}, data)


class RatingModule(SolverModule):
    """Takes the arguments of `starcast.fit`, less the data. `model` exists once it is fitted.

    `Trainer(max_epochs=...)` sets the solver's length; without it the solver keeps its own.
    """

    def __init__(
        self,
        scorer: Factory | None = None,
        *,
        rank: int | None = None,
        solver: str | None = None,
        head: Factory | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        named = {"model.rank": rank, "solver": solver, "head": head, "seed": seed}
        chosen = {key: value for key, value in named.items() if value is not None} | dict(
            settings or {}
        )
        require_direct(chosen)
        for key in chosen:
            theirs = key.startswith(
                ("trainer", "callbacks", "logger", "data", "refit", "ckpt_path")
            )
            require(not theirs, f"{key} belongs to your Trainer or to the RatingDataModule")
        chosen, own = with_own_parts(chosen, scorer)
        super().__init__(check(config := configure(chosen), own), Stopwatch(torch.device("cpu")))
        self._config, self._own = config, own
        self._context: tuple[Catalogue, History | None] | None = None
        self._earlier: dict[str, Tensor] = {}

    @LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Trainer | None) -> None:
        if trainer and trainer.max_epochs is None:  # before Lightning makes that 1,000
            trainer.fit_loop.max_epochs = -1
        LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        trainer = self.trainer
        given = isinstance(getattr(trainer, "datamodule", None), DatasetModule)
        require(given, "pass datamodule=starcast.RatingDataModule(...) to the Trainer")
        if stage != TrainerFn.FITTING:
            return
        config = sized(self._config, self.dataset)
        config.trainer.max_epochs = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        if trainer.fast_dev_run:
            config.trainer.max_epochs = None
        self.settings, device = check(config, self._own), trainer.strategy.root_device
        asked = {key: getattr(trainer, key) for key in NEEDS_GRADIENTS}
        asked = {"precision": trainer.precision} if trainer.fast_dev_run else asked
        solver = self.settings.solver
        require_honoured(solver.name, solver.kind, asked, trainer.world_size)
        check_compatible(self.settings, self.dataset, device)
        if self._context:
            self._require_same_ids()
            self._earlier = self.model.state_dict()
        super().setup(stage)
        self._context = self.dataset.catalogue, History.of(self.dataset)

    def on_fit_start(self) -> None:
        """A module that has a model goes on from its parameters, as any other does."""
        earlier, self._earlier = self._earlier, {}
        if earlier and not self.trainer.ckpt_path:
            own = self.model.state_dict()
            alike = {k: v.shape for k, v in own.items()} == {k: v.shape for k, v in earlier.items()}
            require(
                alike and self.solver.overfits,
                f"solver={self.settings.solver.name} cannot start from this module's parameters: "
                "continue with trainer.fit(..., ckpt_path=...), or make a new module",
            )
            self.model.load_state_dict(earlier)

    def on_train_start(self) -> None:
        self._fitting = self.stopwatch.timing("fit")
        self._fitting.__enter__()

    def on_train_end(self) -> None:
        super().on_train_end()
        self._fitting.__exit__(None, None, None)

    def forward(self, user: Tensor, item: Tensor, time: Tensor | None = None) -> Tensor:
        """The predicted ratings of pairs of indices."""
        return self.model.head.predict(self.model(Batch(user, item, user, time)), user)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if self.trainer.state.fn == TrainerFn.FITTING:
            super().validation_step(batch, batch_idx)
        else:
            self._evaluate("val")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._evaluate("test")

    def predict_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._require_same_ids()
        return Forecast.of(self.model, batch).prediction

    def _evaluate(self, part: str) -> None:
        catalogue, history = self._require_same_ids()
        rows = getattr(self.dataset, part)
        seen = history.holds(rows).sum() if history else 0
        require(
            not seen, f"the model was fitted on {seen:,} of these {part} rows; use its own split"
        )
        found = evaluate(self.model, catalogue, rows, part, self.settings.more_metrics).metrics
        self.log_dict({name: float(value) for name, value in found.items()}, batch_size=1)

    def _require_same_ids(self) -> tuple[Catalogue, History | None]:
        require(self._context, "fit this module first, or load it from a checkpoint")
        assert self._context is not None
        same = self._context[0].ids == self.dataset.catalogue.ids
        require(same, "the data module has other ids than the model; use module.predictor() for it")
        return self._context

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn == TrainerFn.FITTING:
            super().on_load_checkpoint(checkpoint)
            return
        self._take(Path(str(self.trainer.ckpt_path)), migrate(checkpoint))
        if checkpoint["fingerprint"] == self.dataset.fingerprint:
            self._context = self.dataset.catalogue, History.of(self.dataset)

    def _take(self, path: Path, checkpoint: dict[str, Any]) -> None:
        self.model, catalogue, history = load_checkpoint(path, checkpoint, self._own)
        self._context = catalogue, history

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: Any = None,
        scorer: Factory | None = None,
        **more: Any,
    ) -> Self:
        """Any Starcast checkpoint. It runs no code from the file, so your own parts are passed."""
        checkpoint = read_checkpoint(path := Path(checkpoint_path))
        given = {"model": scorer, "head": more.get("head"), "solver": more.get("solver")}
        saved = stored_settings(checkpoint["settings"], given)
        more["settings"] = saved | dict(more.get("settings") or {})
        module = cls(scorer, **more)
        module._take(path, checkpoint)
        return module.to(map_location or "cpu")

    def predictor(self) -> Predictor:
        """What `starcast.fit` returns: DataFrames in and out, lists, and `save`."""
        require(self._context, "fit this module first, or load it from a checkpoint")
        assert self._context is not None
        own = self.settings.exposure.name not in parts.built_in("exposure")  # else the model says
        exposure = fit_exposure(self.settings.exposure_fitter, *self._context) if own else None
        model = copy.deepcopy(self.model)
        return Predictor(Trained.finish(model, *self._context, model.device, exposure))
