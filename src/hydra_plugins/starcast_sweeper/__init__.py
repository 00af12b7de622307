"""Starcast's sweeper. Every Hydra program imports this namespace, so it imports little itself."""

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class StarcastSweeper(Sweeper):
    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from starcast.sweeps.sweep import sweep
        from starcast.training.entry import finished

        assert self.config is not None
        finished.append(sweep(self.context, self.config, arguments))
