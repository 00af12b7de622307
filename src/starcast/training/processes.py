"""Running one function in every process of a multi-device run.

Lightning's own launcher reruns the command line in each process, which would restart a whole
multirun, and comes too late for the processes to share out the reading. So they are started here,
and Lightning finds them already there.
"""

import atexit
import logging
import multiprocessing
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import torch

from starcast.errors import Lost, StarcastError, require
from starcast.threads import torch_threads
from starcast.training.cluster import launch
from starcast.training.trainer_settings import TrainerSettings
from starcast.world import World

log = logging.getLogger("starcast")
Work = Callable[[torch.device, World], None]


class Abandoned(Lost):
    """This process is sound, but another has gone."""


@dataclass(frozen=True)
class _Seat:
    world: World
    device: torch.device
    threads: int
    address: str | None


def in_every_process(work: Work, trainer: TrainerSettings, turn: int = 0) -> bool:
    """True unless another task of torchrun or srun is the first, and has the results.

    Each task starts as many processes as it takes to make up the trainer's devices. With the
    default of one device, each task is a process. A lone one takes GPU `turn`, counted round.
    """
    tasks, indices = launch(), trainer.indices
    size = tasks.size if trainer.processes == 1 else trainer.processes
    require(
        tasks.size > 1 or trainer.num_nodes == 1, "trainer.num_nodes above 1 needs torchrun or srun"
    )
    each = size // tasks.size
    require(
        size % tasks.size == 0 and len(indices) % each == 0,
        f"{tasks.size} tasks were launched, but trainer.devices x trainer.num_nodes is {size}",
    )
    # A scheduler may show each task only its own GPUs.
    device = (trainer if tasks.size == 1 else replace(trainer, devices=each)).device()
    seats = []
    for n in range(each):
        place = tasks.local_rank * each + n + turn * (size == 1)
        index = indices[place % len(indices)] if isinstance(trainer.devices, list) else place
        own = (
            torch.device("cuda", index % torch.cuda.device_count())
            if device.type == "cuda"
            else device
        )
        threads = trainer.threads or max(torch.get_num_threads() // each, 1)
        seats.append(_Seat(World(tasks.rank * each + n, size), own, threads, tasks.address))
    if each == 1:
        _work(work, seats[0])
    else:
        with TemporaryDirectory() as folder:
            address = tasks.address or Path(folder, "store").as_uri()
            _supervise(work, [replace(seat, address=address) for seat in seats])
    return not tasks.rank


def _supervise(work: Work, seats: list[_Seat]) -> None:
    """Start a process for each seat, pass their messages on, and end them all if one fails."""
    # A fork of a server that has done the imports starts in no time, which a sweep's trials need.
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["starcast.training.stages", "torch._dynamo", "numba"])
    running, errors = {}, list[BaseException]()
    try:
        for seat in seats:
            inbox, outbox = context.Pipe(duplex=False)
            process = context.Process(target=_child, args=(work, seat, dict(os.environ), outbox))
            process.start()
            outbox.close()
            running[inbox] = process, seat.world.rank
        # One that was abandoned only shows that another is about to be found out.
        while running and all(isinstance(error, Abandoned) for error in errors):
            if not (ready := wait(running, timeout=2 if errors else None)):
                break
            for inbox in ready:
                try:
                    message: Any = inbox.recv()  # type: ignore[union-attr, call-arg]
                except EOFError:
                    process, rank = running.pop(inbox)
                    process.join()
                    if process.exitcode:
                        errors.append(Lost(f"process {rank} ended with code {process.exitcode}"))
                else:
                    if isinstance(message, BaseException):
                        errors.append(message)
                    elif log.isEnabledFor(message.levelno):
                        log.handle(message)
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()
    if errors:
        raise min(errors, key=lambda error: isinstance(error, Abandoned))


def _child(work: Work, seat: _Seat, variables: dict[str, str], outbox: Connection) -> None:
    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    os.environ.clear()
    os.environ.update(variables)
    log.handlers, log.propagate = [QueueHandler(SimpleNamespace(put_nowait=outbox.send))], False  # type: ignore[arg-type]
    log.setLevel(logging.INFO)
    try:
        _work(work, seat)
    except (StarcastError, OSError, MemoryError, KeyboardInterrupt) as error:
        outbox.send(error)
    else:
        torch.distributed.destroy_process_group()


def _work(work: Work, seat: _Seat) -> None:
    if seat.device.type == "cuda":
        torch.cuda.set_device(seat.device)
    with torch_threads(seat.threads), _met(seat):
        work(seat.device, seat.world)


@contextmanager
def _met(seat: _Seat) -> Iterator[None]:
    """Join the other processes, if there are any. Only the first one reports."""
    world, level = seat.world, log.level
    if world.size == 1:
        yield
        return
    from lightning.pytorch.utilities import rank_zero_only

    rank_zero_only.rank = world.rank  # type: ignore[attr-defined]
    log.setLevel(logging.ERROR if world.rank else level)
    try:
        if not torch.distributed.is_initialized():
            nccl = seat.device.type == "cuda" and torch.distributed.is_nccl_available()
            backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
            torch.distributed.init_process_group(
                backend, seat.address, rank=world.rank, world_size=world.size
            )
            atexit.register(_leave)
        yield
    except RuntimeError as error:
        if isinstance(error, torch.distributed.DistError) or re.search("gloo|by peer", str(error)):
            cause = str(error).splitlines()[0][:200]
            raise Abandoned(f"another process of this run has ended: {cause}") from error
        raise
    finally:
        log.setLevel(level)


def _leave() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
