"""What the Trainer is told of the cluster, so that it never makes a guess of its own."""

import signal

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from starcast.world import World

__all__ = ["Slurm", "TorchElasticEnvironment", "environment"]


class Slurm(SLURMEnvironment):
    """Without the checks that the tasks are as many as the devices, which need not hold here."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = True, getattr(signal, "SIGUSR1", None)

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass


class _Joined(LightningEnvironment):
    """Processes that have already met. To the Trainer, each is a node with one device."""

    def __init__(self, world: World) -> None:
        super().__init__()
        Slurm.__init__(self)  # type: ignore[arg-type]
        self._world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._world.size

    def global_rank(self) -> int:
        return self._world.rank

    def node_rank(self) -> int:
        return self._world.rank

    def local_rank(self) -> int:
        return 0


class _JoinedInSlurm(_Joined, Slurm):
    """Lightning then requeues the job on SIGUSR1."""


def environment(world: World) -> ClusterEnvironment:
    return (_JoinedInSlurm if SLURMEnvironment.detect() else _Joined)(world)
