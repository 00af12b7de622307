"""Random numbers for one pass."""

import math

import torch
from torch import Tensor

from starcast.solvers.base import Problem
from starcast.threads import parallel_map

PAGE = {"cpu": 1 << 18, "cuda": 1 << 24}  # numbers from one generator


class Draws:
    """Every process gets the same numbers, however it splits the work on them."""

    def __init__(self, problem: Problem, number: int) -> None:
        self.problem, self.number, self.arrays = problem, number, 0
        self.device, self.generator = problem.device, problem.generator(1, number)

    def _fill(self, method: str, shape: tuple[int, ...], part: slice | None = None) -> Tensor:
        """Of a `part` of a long vector, only the pages that it touches are drawn."""
        count, page = math.prod(shape), PAGE[self.device.type]
        if count <= page:
            out = getattr(torch.empty(shape, device=self.device), method)(generator=self.generator)
            return out[part] if part else out
        self.arrays += 1
        start, stop, _ = (part or slice(None)).indices(count)
        first = start // page * page
        out = torch.empty(min(stop + -stop % page, count) - first, device=self.device)

        def fill(own: tuple[int, Tensor]) -> None:
            generator = self.problem.generator(1, self.number, self.arrays, own[0])
            getattr(own[1], method)(generator=generator)

        parallel_map(fill, enumerate(out.split(page), first // page))
        return out[start - first : stop - first] if part else out.view(shape)

    def uniform_part(self, count: int, part: slice) -> Tensor:
        return self._fill("uniform_", (count,), part)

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
