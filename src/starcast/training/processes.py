"""Running one function in every process of a multi-device run.

Lightning's own launcher reruns the command line in each process, which would restart a whole
multirun. So processes are started here, and Lightning finds them already there.
"""

import os
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue

import torch
import torch.multiprocessing

from starcast.devices import enough_memory
from starcast.errors import StarcastError, require
from starcast.solvers.base import World
from starcast.threads import torch_threads
from starcast.training.trainer_settings import TrainerSettings

Work = Callable[[torch.device, World], None]
_LAUNCHERS = (
    ("RANK", "LOCAL_RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"),
)


def launched_as(trainer: TrainerSettings) -> tuple[World, int] | None:
    """This process's world and local rank, if torchrun or srun has started several."""
    wanted = trainer.processes
    for names in _LAUNCHERS:
        if all(name in os.environ for name in names):
            rank, local_rank, size = (int(os.environ[name]) for name in names)
            # Slurm also sets its variables for a lone process inside a larger allocation.
            if size > 1 and (wanted > 1 or "RANK" in names):
                require(
                    size == wanted,
                    f"{size} processes were launched, but trainer.devices x trainer.num_nodes "
                    f"is {wanted}",
                )
                return World(rank, size), local_rank
    require(trainer.num_nodes == 1, "trainer.num_nodes above 1 needs torchrun or srun")
    return None


def in_every_process(work: Work, trainer: TrainerSettings, turn: int = 0) -> None:
    """Single-device work goes to GPU number `turn`, counted round the visible ones."""
    device, indices = trainer.device(), trainer.indices
    if place := launched_as(trainer):
        index = indices[place[1] % len(indices)]
        _work(work, device, place[0], index, trainer.threads or torch.get_num_threads())
        return
    threads = trainer.threads or max(torch.get_num_threads() // len(indices), 1)
    if len(indices) == 1:
        index = turn % max(torch.cuda.device_count(), 1) if trainer.devices == 1 else indices[0]
        _work(work, device, World(), index, threads)
        return

    from lightning.fabric.plugins.environments.lightning import find_free_network_port

    errors = torch.multiprocessing.get_context("spawn").SimpleQueue()
    arguments = (work, device, indices, threads, find_free_network_port(), errors)
    try:
        torch.multiprocessing.spawn(_child, arguments, len(indices))
    except torch.multiprocessing.ProcessExitedException as error:
        raise (StarcastError(str(error)) if errors.empty() else errors.get()) from error


def _child(
    rank: int,
    work: Work,
    device: torch.device,
    indices: list[int],
    threads: int,
    port: int,
    errors: "SimpleQueue[Exception]",
) -> None:
    from lightning.pytorch.utilities import rank_zero_only

    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": len(indices), "MASTER_PORT": port}
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    try:
        _work(work, device, World(rank, len(indices)), indices[rank], threads)
    except (StarcastError, OSError) as error:
        errors.put(error)
        raise SystemExit(1) from error


def _work(work: Work, device: torch.device, world: World, index: int, threads: int) -> None:
    if device.type == "cuda":
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    with torch_threads(threads), enough_memory("Lower model.rank, or set trainer.accelerator=cpu."):
        work(device, world)
