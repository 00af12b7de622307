"""The inner loops of the fused solvers, in three versions with one signature.

`reference` is plain PyTorch and runs anywhere; `cpu` is Numba; `cuda` is Triton. Each has an
`_sgd` module that follows `SgdKernel`, a `_gibbs` module that follows `GibbsKernel`, and a
`_ratings` module that follows `RatingKernel`.
"""

import torch

from starcast.devices import say_once
from starcast.errors import require
from starcast.kernels.verdict import obstacle, verdict_on
from starcast.kernels.versions import load

__all__ = ["load", "require_possible", "resolve"]


def require_possible(name: str, device: torch.device) -> None:
    """A "meta" device stands for that of another machine."""
    native = {"cpu": ["numba"], "cuda": ["triton"], "meta": ["numba", "triton"]}[device.type]
    require(
        name in ("auto", "torch", *native),
        f"solver.kernels={name} cannot run on {device.type}; use auto, torch or {native[-1]}",
    )
    if name == "triton" and device.type == "cuda":
        require(not obstacle(device), f"solver.kernels=triton, but {obstacle(device)}; use auto")


def resolve(name: str, device: torch.device) -> str:
    """The kernels that `solver.kernels=name` means on this device."""
    require_possible(name, device)
    if name != "auto" or device.type == "cpu":
        return "numba" if name == "auto" else name
    if fault := obstacle(device) or verdict_on(device).fault:
        say_once(f"Using the plain PyTorch kernels, since {fault}. `starcast doctor` checks again")
    return "torch" if fault else "triton"
