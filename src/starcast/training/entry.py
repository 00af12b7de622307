"""Where Hydra starts a run or a sweep, for the command line and for Python alike."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING
from unittest.mock import patch

import hydra
from hydra.core.plugins import Plugins
from omegaconf import DictConfig

from hydra_plugins.starcast_sweeper import StarcastSweeper, finished
from starcast.training.config import PACKAGE, ROOT, explained, prepared

if TYPE_CHECKING:
    from starcast.training.run import Run


def _single(config: DictConfig) -> None:
    from starcast.training.run import run

    finished.append(run(config))


def launch(words: Sequence[str]) -> "Run | None":
    """Act on Hydra's command line. None if that only printed something, as --help does."""
    Plugins.instance().register(StarcastSweeper)  # an editable install hides it from the scan
    with explained():
        argv = ["starcast train", *prepared(words)]
        # Hydra reads sys.argv, and hides exceptions unless told not to.
        with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            hydra.main(f"pkg://{PACKAGE}", ROOT, version_base="1.3")(_single)()
    return finished.pop() if finished else None
