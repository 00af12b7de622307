"""`starcast train`: Hydra's command line around a run."""

import os
import shlex
import sys
from argparse import Namespace
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from starcast.training.config import PACKAGE, ROOT, compose, explained, literal_path, under_multirun


def execute(arguments: Namespace) -> None:
    overrides = [literal_path(word) for word in arguments.overrides]
    if {"-m", "--multirun"} & set(overrides):
        overrides = _with_sweep_folder(overrides)
    # Hydra wants its flags before the overrides, and hides exceptions unless told not to.
    sys.argv = ["starcast train", *sorted(overrides, key=lambda word: "=" in word)]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with explained():
        hydra.main(f"pkg://{PACKAGE}", ROOT, version_base="1.3")(_job)()


def _with_sweep_folder(overrides: list[str]) -> list[str]:
    """Settle the sweep's folder before Hydra writes into it."""
    from starcast.training.run import new_folder, require_unused

    config = compose([word for word in overrides if word.startswith(("out=", "resume="))])
    folder = Path(config.out).expanduser() if config.out else new_folder()
    require_unused(folder, config.resume, "multirun.yaml")
    others = [word for word in overrides if not word.startswith("out=")]
    return [*others, literal_path(f"out={folder}")]


def _job(config: DictConfig) -> float | None:
    from starcast.training.run import run

    trial = Path(HydraConfig.get().runtime.output_dir) if under_multirun() else None
    result = run(config, trial)
    if result.metrics:
        shown = {k: v for k, v in result.metrics.items() if "/" in k or k == "fit_seconds"}
        for name, value in shown.items():
            print(f"  {name:<20}{value:>10{',' if isinstance(value, int) else '.4f'}}")
        folder = shlex.quote(str(result.folder))
        print(f"Saved {folder}. Next:\n  starcast predict {folder} PAIRS.csv -o predictions.csv")
        if config.data.name == "demo":
            print("Those ratings were synthetic. For real ones:")
            print("  starcast train data=ml-100k\n  starcast train data=file data.path=RATINGS.csv")
    return result.metrics.get("val/rmse")
