"""Random numbers for one sweep."""

import math

import torch
from torch import Tensor

from starcast.solvers.base import Problem
from starcast.threads import parallel_map

PAGE = 1 << 18


class Draws:
    """Every process draws whole arrays in the same order, however it splits the work on them."""

    def __init__(self, problem: Problem, sweep: int) -> None:
        self.problem, self.sweep, self.arrays = problem, sweep, 0
        self.device, self.generator = problem.device, problem.generator(1, sweep)

    def _fill(self, method: str, shape: tuple[int, ...]) -> Tensor:
        out = torch.empty(shape, device=self.device)
        if out.is_cuda or out.numel() <= PAGE:
            return getattr(out, method)(generator=self.generator)
        self.arrays += 1

        def fill(page: tuple[int, Tensor]) -> None:
            generator = self.problem.generator(1, self.sweep, self.arrays, page[0])
            getattr(page[1], method)(generator=generator)

        parallel_map(fill, enumerate(out.view(-1).split(PAGE)))
        return out

    def normal(self, *shape: int) -> Tensor:
        return self._fill("normal_", shape)

    def uniform(self, *shape: int) -> Tensor:
        return self._fill("uniform_", shape)

    def gamma(self, shape: Tensor) -> Tensor:
        """Gamma(shape, 1). `torch.distributions` wraps this function but takes no generator."""
        return torch._standard_gamma(shape, generator=self.generator)

    def choice(self, log_weights: Tensor) -> Tensor:
        """One index, shape [1], by the Gumbel maximum."""
        return (log_weights - (-self.uniform(len(log_weights)).log()).log()).argmax(0, keepdim=True)


def truncated_normal(lower: Tensor, upper: Tensor, uniform: Tensor) -> Tensor:
    """N(0, 1) between the bounds. An interval over five deviations out gives its nearer end."""
    root, edge = math.sqrt(2), 1 - torch.finfo(lower.dtype).eps
    mass = (lower / root).erf_().lerp_((upper / root).erf_(), uniform).clamp_(-edge, edge)
    return mass.erfinv_().mul_(root).clamp_(lower, upper)
