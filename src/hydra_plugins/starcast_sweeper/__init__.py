"""Starcast's sweeper. Every Hydra program imports this namespace, so it imports little itself."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class StarcastSweeper(Sweeper):
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from starcast.sweeps.sweep import sweep

        assert self.config is not None
        return sweep(self.context, self.config, arguments)
