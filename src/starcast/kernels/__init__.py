"""The inner loops of the fused solvers, in three versions with one signature.

`reference` is plain PyTorch and runs anywhere; `cpu` is Numba; `cuda` is Triton. Each has an
`_sgd` module that follows `SgdKernel` and a `_gibbs` module that follows `GibbsKernel`.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from starcast.errors import require

_MODULES = {"torch": "reference", "numba": "cpu", "triton": "cuda"}


def resolve(name: str, device: torch.device) -> str:
    """The kernels that `solver.kernels=name` means on this device."""
    native = {"cpu": "numba", "cuda": "triton"}[device.type]
    if native == "triton" and not (
        find_spec("triton") and torch.cuda.get_device_capability(device) >= (8, 0)
    ):
        native = "torch"
    require(
        name in ("auto", "torch", native),
        f"solver.kernels={name} cannot run on {device.type} here; use auto or {native}",
    )
    if name != "auto":
        return name
    # The Triton kernels stay opt-in until scripts/check_cuda.py has passed on a real card.
    return "torch" if native == "triton" else native


def load(name: str, solver: str) -> Any:
    """The module with one solver's kernels. Numba and Triton are only imported when used."""
    return import_module(f"starcast.kernels.{_MODULES[name]}_{solver}")
