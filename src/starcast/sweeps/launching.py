"""Running trials: in this process, or through the Hydra launcher that the user chose."""

import gc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from starcast.sweeps.grid import Points
from starcast.sweeps.space import Space
from starcast.sweeps.trial import run_trial
from starcast.training.config import GROUPS, quoted

_SECTIONS = tuple(f"{group}." for group in GROUPS)


class Launcher:
    def __init__(
        self, context: HydraContext, config: DictConfig, space: Space, folder: Path
    ) -> None:
        config.out = str(folder)  # launchers find their own folders through it
        self.context, self.config, self.space = context, config, space
        self.local = config.hydra.launcher._target_.endswith("BasicLauncher")
        self._composed: dict[str, DictConfig] = {}

    def run(self, points: Points) -> Iterator[int]:
        """Run these trials, and yield the number of each when it is over."""
        if self.local:
            for number, point in points.items():
                run_trial(self._config_of(number, point))
                gc.collect(1)  # Lightning's objects refer to each other, and to the model
                yield number
            return
        launcher = Plugins.instance().instantiate_launcher(self.context, run_trial, self.config)
        jobs = [self._overrides(number, point) for number, point in points.items()]
        for number, job in zip(points, launcher.launch(jobs, min(points)), strict=True):
            job.return_value  # noqa: B018 (raises what the trial raised)
            yield number

    def _overrides(self, number: int, point: dict[str, Any]) -> list[str]:
        place = [f"out={quoted(self.config.out)}", f"sweep.trial={number}"]
        return [*self.space.overrides(point), *place]

    def _config_of(self, number: int, point: dict[str, Any]) -> DictConfig:
        """Composing can take longer than a small fit, so it is done once for each set of groups."""
        values = {k: v for k, v in point.items() if k == "seed" or k.startswith(_SECTIONS)}
        groups = repr([point[key] for key in point if key not in values])
        if groups not in self._composed:
            overrides = self._overrides(number, point)
            self._composed[groups] = self.context.config_loader.load_sweep_config(
                self.config, overrides
            )
        config = self._composed[groups]
        for override in OverridesParser.create().parse_overrides(
            [f"{k}={v}" for k, v in values.items()]
        ):
            OmegaConf.update(config, override.key_or_group, override.value(), merge=False)
        config.sweep.trial = number
        return config
