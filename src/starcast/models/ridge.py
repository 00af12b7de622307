"""Ridge regression on blocks of features, with a learned prior variance for each block.

    y = intercept + sum over blocks of X_c b_c + noise,   b_c ~ N(0, theta_c),   noise ~ 1 / weight

It is solved for one number a row by conjugate gradients, so blocks may be wide and sparse. The
narrow ones are the preconditioner, which makes the solution exact at once if there are no others.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from starcast.data.schema import Block, Sparse, take
from starcast.models.linalg import MAX_VALUES, POWER_ITERATIONS
from starcast.threads import parallel_map

Function = Callable[[Tensor], Tensor]
FOLDS = 4
DIRECTIONS = 24  # that a block is condensed to
# For each round of learning: the standard errors by which a block must help, or be dropped.
GATES = (-math.inf, -math.inf, 0.0, 0.5, 1.5)
TOLERANCE, MOST_STEPS = 0.03, 40
FIRST, INTERCEPT = 0.1, 10.0  # prior variances


def product(block: Block, table: Tensor) -> Tensor:
    if not isinstance(block, Sparse):
        return torch.from_numpy(block) @ table
    starts, columns, values = (torch.from_numpy(own) for own in block[:3])
    return embedding_bag(
        columns, table.contiguous(), starts[:-1], mode="sum", per_sample_weights=values
    )


def width(block: Block) -> int:
    return block.width if isinstance(block, Sparse) else block.shape[1]


class Solution(NamedTuple):
    intercept: Tensor
    slopes: list[Tensor]


class Ridge:
    def __init__(self, blocks: Sequence[Block], weight: Tensor) -> None:
        self.blocks, self.weight = blocks, (weight / weight.mean())[:, None]
        self.turned = [own.transposed() if isinstance(own, Sparse) else own.T for own in blocks]
        self.lengths = {
            n: product(own._replace(values=own.values**2), torch.ones(own.width, 1))
            for n, own in enumerate(blocks)
            if isinstance(own, Sparse)
        }
        self.narrow = [n for n in range(len(blocks)) if n not in self.lengths]
        ones = np.ones((len(weight), 1), np.float32)
        self.dense = torch.from_numpy(
            np.hstack([ones, *(own for own in blocks if not isinstance(own, Sparse))])
        )
        self.sizes = torch.tensor([1, *(width(blocks[n]) for n in self.narrow)])

    def _system(self, theta: Tensor, weight: Tensor) -> tuple[Function, Function]:
        """The product with K = sum of theta_c X_c X_c', and the solution of (K + noise) a = y.

        Rows without weight are left out.
        """
        prior = pad(theta[self.narrow], (1, 0), value=INTERCEPT).repeat_interleave(self.sizes)
        own = sum((theta[n] * length for n, length in self.lengths.items()), torch.zeros(1))
        precision, noise = weight / (1 + weight * own), (1 / weight).nan_to_num(posinf=0)
        used = [n for n in self.lengths if theta[n]]
        scaled, kept = self.dense * precision, weight > 0
        gram = (scaled.T @ self.dense).double()
        factor = torch.linalg.cholesky_ex(
            gram + (1 / prior.clamp(min=1e-20) + 1e-6 * gram.diagonal()).diag()
        ).L

        def guess(rest: Tensor) -> Tensor:
            slopes = torch.cholesky_solve((scaled.T @ rest).double(), factor).float()
            return rest * precision - scaled @ slopes

        def kernel(a: Tensor) -> Tensor:
            total = self.dense @ (prior[:, None] * (self.dense.T @ a))
            for n in used:
                total += theta[n] * product(self.blocks[n], product(self.turned[n], a))
            return total

        def solve(rest: Tensor) -> Tensor:
            a, way = torch.zeros_like(rest), guess(rest)
            enough = TOLERANCE**2 * (size := (rest * way).sum(0))
            for _ in range(MOST_STEPS):
                moved = (kernel(way) + noise * way) * kept
                step = (size / (way * moved).sum(0)).nan_to_num(0, 0, 0)
                a, rest = a + step * way, rest - step * moved
                before, size = size, (rest * (aim := guess(rest))).sum(0)
                if (size <= enough).all():
                    break
                way = aim + (size / before).nan_to_num(0, 0, 0) * way
            return a

        return kernel, solve

    def variances(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Those with the least error on held-out rows, and the share of it that each removes.

        The evidence would be a poor guide: it takes a row's weight for the true size of its noise.
        """
        fold = (self.weight[:, 0].argsort(stable=True).argsort() % FOLDS)[:, None]
        theta = torch.full((len(self.blocks),), FIRST)
        step, before = torch.full_like(theta, 1.2), torch.zeros_like(theta)

        def judged(number: int) -> Tensor:
            """For each block: the error's slope in theta, its gain, and that gain's variance."""
            held, found = self.weight * (fold == number), torch.zeros(len(theta), 4)
            kernel, solve = self._system(theta, self.weight - held)
            error = kernel(a := solve(targets)) - targets
            both = torch.cat([a, held * error - solve(kernel(held * error))], 1)
            for n in theta.nonzero()[:, 0].tolist():
                pull, back = product(self.turned[n], both).chunk(2, 1)
                part = theta[n] * product(self.blocks[n], pull)
                gain = (held * part * (part - 2 * error)).sum(1)
                sums = pull * back, gain, gain.square(), held * part * targets
                found[n] = torch.stack([own.sum() for own in sums])
            return found

        for gate in GATES:  # resilient propagation, on their logarithms
            slope, gain, variance, worth = sum(parallel_map(judged, range(FOLDS)), torch.zeros(1)).T
            step *= torch.where(slope.sign() * before < 0, 0.5, 1.0)
            theta = theta * (-(before := slope.sign()) * step).exp()
            theta *= gain > gate * variance.sqrt().clamp(min=1e-20)
        return theta, (worth * (theta > 0) / (self.weight * targets.square()).sum()).nan_to_num(0)

    def solve(self, theta: Tensor, targets: Tensor) -> Solution:
        a = self._system(theta, self.weight)[1](targets)
        slopes = [t * product(own, a) for t, own in zip(theta, self.turned, strict=True)]
        fitted = sum(product(*own) for own in zip(self.blocks, slopes, strict=True))
        return Solution((self.weight * (targets - fitted)).mean(0), slopes)


def condensed(blocks: Sequence[Block], rows: np.ndarray) -> list[Tensor]:
    """These rows of each block of side features, centred, along its leading directions."""
    size, found = min(DIRECTIONS, MAX_VALUES // max(len(rows) * len(blocks), 1), len(rows)), []
    for block in (take(own, rows) for own in blocks if size):
        turned = block.transposed() if isinstance(block, Sparse) else block.T
        basis = torch.eye(width(block)) if width(block) <= size else None
        if basis is None:
            basis = torch.randn(width(block), size, generator=torch.Generator().manual_seed(0))
            for _ in range(POWER_ITERATIONS):
                own = product(block, basis)
                basis = torch.linalg.qr(product(turned, own - own.mean(0))).Q
        found.append((own := product(block, basis)) - own.mean(0))
    return found
