"""`starcast doctor`: what this machine will train on, and how fast its kernels are."""

import platform
from argparse import Namespace
from importlib.metadata import version

import torch

from starcast.devices import describe, fault_of, no_gpu
from starcast.kernels import proof
from starcast.kernels.verdict import facts, obstacle, verdict_on
from starcast.threads import torch_threads
from starcast.training.cluster import launch
from starcast.version import __version__


def doctor(_: Namespace) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "lightning", "numba"))
    print(f"starcast {__version__}, Python {platform.python_version()}, {libraries}")
    if (tasks := launch()).size > 1:
        print(f"This is task {tasks.rank} of {tasks.size}, which meet at {tasks.address}")
    cpu, usable = torch.device("cpu"), []
    print(f"\n{describe(cpu)}\n  solver.kernels=auto takes numba. On one thread:")
    with torch_threads(1):
        _show(proof.timings(proof.Planted(proof.RATINGS, proof.RANKS[1], cpu), ("numba",)))
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        print(f"\nGPU {index}")
        usable.append(_examine(torch.device("cuda", index)))
    chosen = "the GPU" if any(usable[:1]) else "the CPU" if usable else f"the CPU, since {no_gpu()}"
    print(f"\ntrainer.accelerator=auto takes {chosen}")


def _examine(device: torch.device) -> bool:
    if fault := fault_of(device.index):
        print(f"  Unusable: {fault}")
        return False
    print("\n".join(f"  {name}: {value}" for name, value in facts(device).items()))
    found = None if obstacle(device) else verdict_on(device, afresh=True)
    if found and not found.fault:
        print(
            "  solver.kernels=auto takes triton, which has passed its check against the reference"
        )
        _show(found.seconds)
    else:
        print(
            f"  solver.kernels=auto takes torch, since {found.fault if found else obstacle(device)}"
        )
        _show(proof.timings(proof.Planted(proof.RATINGS, proof.RANKS[1], device), ("torch",)))
    return True


def _show(seconds: dict[str, dict[str, float]]) -> None:
    for solver, versions in seconds.items():
        times = ", ".join(f"{name} {1000 * own:.1f} ms" for name, own in versions.items())
        problem = f"{proof.RATINGS:,} synthetic ratings at rank {proof.RANKS[1]}"
        print(f"  {solver} kernel on {problem}: {times}")
