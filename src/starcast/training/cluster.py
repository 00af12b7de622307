"""Which processes torchrun or srun has started. Lightning's ClusterEnvironments say."""

import os
import sys
from typing import NamedTuple


class Launch(NamedTuple):
    """This is task `rank` of `size`, and number `local_rank` on its machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    address: str | None = None  # where the tasks meet


def launch() -> Launch:
    torchrun = {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys()
    size = int(os.environ["WORLD_SIZE"]) if torchrun else _slurm_tasks()
    if size == 1:
        return Launch()
    from starcast.training.environments import Slurm, TorchElasticEnvironment

    cluster = TorchElasticEnvironment() if torchrun else Slurm()
    address = f"tcp://{cluster.main_address}:{cluster.main_port}"
    return Launch(cluster.global_rank(), size, cluster.local_rank(), address)


def _slurm_tasks() -> int:
    """The tasks that srun has started on this command.

    Lightning goes by SLURM_NTASKS and the job's name. But a batch script has that variable too,
    and so has the shell of `srun --pty`, though both are one process.
    """
    variables = os.environ
    in_step = variables.keys() & {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_STEPID"}
    if not in_step or ("SLURM_PTY_PORT" in variables and sys.stdin and sys.stdin.isatty()):
        return 1
    return int(variables.get("SLURM_STEP_NUM_TASKS") or variables.get("SLURM_NTASKS", "1"))
