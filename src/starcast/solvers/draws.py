"""Random numbers for one pass."""

import math

import torch
from torch import Tensor

from starcast.solvers.base import Problem

FEW = 1024


class Draws:
    """The numbers for one purpose, such as a pass. Every process draws the same."""

    def __init__(self, problem: Problem, *purpose: int) -> None:
        self.problem, self.purpose = problem, purpose
        self.device, self.generator = problem.device, problem.generator(1, *purpose)

    def apart(self, *purpose: int) -> "Draws":
        """Numbers of their own for a shard, whichever thread or process takes it."""
        return Draws(self.problem, *self.purpose, *purpose)

    def normal(self, *shape: int) -> Tensor:
        return self._numbers(shape, normal=True)

    def uniform(self, *shape: int) -> Tensor:
        return self._numbers(shape, normal=False)

    def _numbers(self, shape: tuple[int, ...], normal: bool) -> Tensor:
        if self.device.type != "cpu" or math.prod(shape) <= FEW:
            draw = torch.randn if normal else torch.rand
            return draw(shape, generator=self.generator, device=self.device)
        from starcast.kernels.cpu_random import numbers

        seed = int(torch.randint(1 << 62, (), generator=self.generator))
        return torch.from_numpy(numbers(seed, math.prod(shape), normal)).view(shape)

    def gamma(self, shape: Tensor) -> Tensor:
        """Gamma(shape, 1). `torch.distributions` wraps this function but takes no generator."""
        return torch._standard_gamma(shape, generator=self.generator)

    def choice(self, log_weights: Tensor) -> Tensor:
        """One index, shape [1], by the Gumbel maximum."""
        return (log_weights - (-self.uniform(len(log_weights)).log()).log()).argmax(0, keepdim=True)
