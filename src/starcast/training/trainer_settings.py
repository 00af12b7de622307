"""The `trainer.*` settings: the devices, and whatever else is passed to Lightning's Trainer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from starcast.devices import choose_device
from starcast.errors import require, require_at_least

STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")
_ELSEWHERE = {
    "logger": "use the logger= group",
    "callbacks": "use the callbacks= group",
    "default_root_dir": "set out= or hydra.run.dir",
    "enable_progress_bar": "set trainer.progress",
    "enable_checkpointing": "a run always writes its checkpoints",
    "plugins": "use starcast.RatingModule under a Trainer of your own",
    "limit_val_batches": "the validation rows are one batch; set data.val_fraction",
}
# What a solver needs gradients and minibatches for, with the value that asks for nothing.
NEEDS_GRADIENTS = {
    "precision": "32-true",
    "gradient_clip_val": 0,
    "accumulate_grad_batches": 1,
    "limit_train_batches": 1.0,
    "overfit_batches": 0,
    "val_check_interval": 1.0,
    "max_steps": -1,
}


@dataclass
class TrainerSettings:
    accelerator: str
    devices: Any
    num_nodes: int
    threads: int | None
    progress: bool
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_at_least(1, "trainer", num_nodes=self.num_nodes, threads=self.threads)
        devices = self.devices
        listed = isinstance(devices, list) and all(type(n) is int and n >= 0 for n in devices)
        require(
            (listed and 0 < len(devices) == len(set(devices)))
            or devices in ("auto", -1)
            or (type(devices) is int and devices > 0),
            f"trainer.devices must be at least 1, auto, or a list of GPUs such as [0,2]: {devices}",
        )
        for key in self.options.keys() & _ELSEWHERE.keys():
            require(False, f"trainer.{key} cannot be set: {_ELSEWHERE[key]}")
        require(
            self.options.get("strategy", "auto") in STRATEGIES,
            f"trainer.strategy must be one of {', '.join(STRATEGIES)}",
        )

    def device(self) -> torch.device:
        listed = isinstance(self.devices, list)
        needed = max(self.devices) + 1 if listed else 1 if self.devices == "auto" else self.devices
        first = self.devices[0] if listed else None
        device = choose_device(self.accelerator, "trainer.accelerator", needed, first)
        require(
            device.type == "cuda" or not listed,
            f"trainer.devices={self.devices} lists GPUs, but this run is on the CPU",
        )
        return device

    @property
    def indices(self) -> list[int]:
        """For each process on a machine, the number of its GPU."""
        if isinstance(self.devices, list):
            return self.devices
        if self.devices in ("auto", -1):
            gpu = (
                self.accelerator != "cpu"
                and torch.cuda.is_available()
                and self.device().type == "cuda"
            )
            return list(range(torch.cuda.device_count() if gpu else 1))
        return list(range(self.devices))

    @property
    def processes(self) -> int:
        return len(self.indices) * self.num_nodes


def require_honoured(name: str, solver: Any, options: Mapping[str, Any], processes: int) -> None:
    """Refuse what a solver would otherwise ignore."""
    require(
        solver.several_processes or processes == 1,
        f"solver={name} runs on one device; for several use gibbs, sgd or autograd",
    )
    require(
        options.get("precision") not in ("16-true", "bf16-true"),
        "trainer.precision: cutpoints and times need 32 bits; use bf16-mixed or 16-mixed",
    )
    for key, idle in NEEDS_GRADIENTS.items() if solver.fused() else ():
        value = options.get(key)
        require(
            value is None
            or str(value) in (str(idle), f"{idle}.0", str(idle).removesuffix("-true")),
            f"solver={name} updates the parameters itself, in whole passes and in 32 bits, so it "
            f"cannot honour trainer.{key}={value}; use solver=autograd",
        )
