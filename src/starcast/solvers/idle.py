"""For clicks, where only the exposure model is fitted."""

from typing import Any

import torch

from starcast.errors import require
from starcast.models.heads import Head
from starcast.solvers.base import Solver


class Idle(Solver):
    epochs = 1
    overfits = False

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        require(not head.scale.rated, "solver=none is for data.columns.rating=false")

    @classmethod
    def lasting(cls, settings: dict[str, Any], epochs: int) -> dict[str, int]:
        require(epochs == 1, "solver=none has one epoch; leave trainer.max_epochs out")
        return {}

    def step(self, epoch: int, index: int) -> None:
        """There are no ratings to learn from."""
