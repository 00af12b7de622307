"""Where Hydra starts a command, for the command line and for Python alike."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import hydra
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from hydra_plugins.starcast_sweeper import StarcastSweeper
from starcast.errors import require
from starcast.training.config import PACKAGE, ROOT, explained, prepared
from starcast.training.schema import plain_config, typed

if TYPE_CHECKING:
    from starcast.analysis.results import Analysis
    from starcast.training.run import Run

# Results travel here, because Hydra's entry point returns nothing. The list cannot live in the
# plugin's module, which Hydra's scan executes a second time.
finished: list[Any] = []


def _main(command: str, words: Sequence[str]) -> Any:
    """The config, or the finished sweep; None if Hydra only printed something, as for --help.

    The work is left to the caller, because Hydra adds noise of its own to a task's errors.
    """

    def keep(config: DictConfig) -> None:
        finished.append(config)

    argv = [f"starcast {command}", *prepared(words)]
    # Hydra reads sys.argv, and hides exceptions unless told not to.
    with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
        hydra.main(f"pkg://{PACKAGE}", command, version_base="1.3")(keep)()
    return finished.pop() if finished else None


def launch(words: Sequence[str]) -> "Run | None":
    """A run or a sweep."""
    Plugins.instance().register(StarcastSweeper)  # an editable install hides it from the scan
    with explained():
        if not isinstance(result := _main(ROOT, words), DictConfig):
            return result
        from starcast.training.run import run

        return run(result)


def analyse(command: str, words: Sequence[str]) -> "Analysis | None":
    """Explore, baselines or study: a function and a module of that name, and its `Settings`."""
    require(not {"-m", "--multirun"} & set(words), f"starcast {command} does not sweep")
    require(not any(word.startswith("from=") for word in words), "from= belongs to starcast train")
    with explained(command):
        if (config := _main(command, words)) is None:
            return None
        module = import_module(f"starcast.analysis.{command}")
        return getattr(module, command)(typed(module.Settings, plain_config(config), ""))
