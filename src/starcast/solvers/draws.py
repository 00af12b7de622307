"""Random numbers for one pass."""

import math

import torch
from torch import Tensor

from starcast.solvers.base import Problem


class Draws:
    """The numbers for one purpose, such as a pass. Every process draws the same."""

    def __init__(self, problem: Problem, *purpose: int) -> None:
        self.problem, self.purpose = problem, purpose
        self.device, self.generator = problem.device, problem.generator(1, *purpose)

    def apart(self, *purpose: int) -> "Draws":
        """Numbers of their own for a shard, whichever thread or process takes it."""
        return Draws(self.problem, *self.purpose, *purpose)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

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
