"""Running trials as Hydra jobs: in this process, or through the launcher that the user chose."""

import gc
import re
from collections.abc import Callable, Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from starcast.sweeps.results import Points
from starcast.sweeps.space import Space
from starcast.sweeps.trial import BASELINE, run_trial
from starcast.training.config import GROUPS, quoted
from starcast.training.job import result_of

_SECTIONS = tuple(f"{group}." for group in GROUPS)
LABEL = 120  # characters


def spelled_out(point: dict[str, Any], short: bool = False) -> list[str]:
    names = {key: key.lstrip("+").rpartition(".")[2] if short else key.lstrip("+") for key in point}
    return [
        f"{names[k]}={v:.3g}" if isinstance(v, float) else f"{names[k]}={v}"
        for k, v in point.items()
    ]


class Launcher:
    def __init__(
        self, context: HydraContext, config: DictConfig, space: Space, baseline: dict[str, str]
    ) -> None:
        self.context, self.config, self.space, self.baseline = context, config, space, baseline
        hydra = config.hydra
        self.local = hydra.launcher._target_.endswith("BasicLauncher")
        # Whether jobs may run on other machines, whose devices this one knows nothing of.
        self.remote = not (self.local or hydra.launcher._target_.endswith("JoblibLauncher"))
        # Whether anything looks at a job's overrides, which are only right if it is composed anew.
        subdir = OmegaConf.to_container(hydra.sweep)["subdir"]  # type: ignore[call-overload, index]
        self._observed = hydra.callbacks or hydra.output_subdir or "sweep.trial" not in subdir
        self._composed: dict[str, DictConfig] = {}

    def run(self, points: Points) -> Iterator[int]:
        """Run these trials, and yield the number of each when it is over."""
        if self.local:
            for number, point in points.items():
                self.job(run_trial, self._config_of(number, point), number, "hydra.sweep.subdir")
                gc.collect(1)  # Lightning's objects refer to each other, and to the model
                yield number
            return
        launcher = Plugins.instance().instantiate_launcher(self.context, run_trial, self.config)
        jobs = [self._overrides(number, point) for number, point in points.items()]
        for number, job in zip(points, launcher.launch(jobs, min(points)), strict=True):
            result_of(job)
            yield number

    def refit(self, task: Callable[[DictConfig], Any], overrides: list[str], number: int) -> Any:
        """Run the last job, in the sweep's own folder."""
        launcher = Plugins.instance().instantiate_launcher(self.context, task, self.config)
        return result_of(launcher.launch([[*overrides, "hydra.sweep.subdir=."]], number)[0])

    def job(
        self, task: Callable[[DictConfig], Any], config: DictConfig, number: int, subdir: str | None
    ) -> Any:
        """Run a job here. Hydra's basic launcher would number it by its place in the batch."""
        with open_dict(config), read_write(config.hydra):
            config.hydra.job.id = config.hydra.job.num = number
        return result_of(run_job(task, config, "hydra.sweep.dir", subdir, self.context))

    def _label(self, point: dict[str, Any]) -> str:
        """The trial's name in TensorBoard, which is that of a folder."""
        words = re.sub(r"[^\w=,.+-]", "_", ",".join(spelled_out(point, short=True)))[:LABEL]
        return BASELINE if self.baseline and point == self.baseline else words or "curves"

    def _overrides(self, number: int, point: dict[str, Any]) -> list[str]:
        place = [f"out={quoted(self.config.hydra.sweep.dir)}", f"sweep.trial={number}"]
        return [*self.space.overrides(point), *place, f"sweep.label={quoted(self._label(point))}"]

    def _config_of(self, number: int, point: dict[str, Any]) -> DictConfig:
        """Composing can take longer than a small fit, so it is done once for each set of groups."""
        values = {k: v for k, v in point.items() if k == "seed" or k.startswith(_SECTIONS)}
        groups = repr([point[key] for key in point if key not in values])
        if self._observed or groups not in self._composed:
            config = self.context.config_loader.load_sweep_config(
                self.config, self._overrides(number, point)
            )
            self._composed[groups] = config
        config = self._composed[groups]
        words = [f"{key}={value}" for key, value in values.items()]
        for override in OverridesParser.create().parse_overrides(words):
            OmegaConf.update(config, override.key_or_group, override.value(), merge=False)
        config.sweep.trial, config.sweep.label = number, self._label(point)
        return config
