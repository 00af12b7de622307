"""Linear algebra on tall matrices, with the same result for any number of threads."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.threads import parallel_map, spans

ROWS, CUDA_ROWS = 2048, 1 << 18
ONEDNN_WORK = 1 << 22  # multiplications that pay for a call
POWER_ITERATIONS = 3
SQUARINGS = 15  # enough for a norm of some thousands, and a Newton step may fall short
MAX_VALUES = 1 << 26  # users and items times directions: 268 MB


def row_spans(matrix: Tensor) -> list[slice]:
    return spans(len(matrix), CUDA_ROWS if matrix.is_cuda else ROWS)


def summed(function: Callable[[slice], Tensor], matrix: Tensor) -> Tensor:
    """The sum, in float64, of a function of each span of a matrix's rows."""
    total, rows = torch.zeros(()), row_spans(matrix)
    for some in spans(len(rows), 32):  # a few at a time, to hold few results
        for part in parallel_map(function, rows[some]):
            total = part.double() + total
    return total


@torch.no_grad()
def matmul(a: Tensor, b: Tensor, offset: Tensor | None = None) -> Tensor:
    """a b + offset. On AMD's processors, oneDNN's is twice as fast as the usual MKL's.

    They round differently, so only the shapes may choose between them.
    """
    large = a.numel() * b.shape[1] >= ONEDNN_WORK and min(len(a), b.shape[1]) > 1
    if (
        large
        and not a.is_cuda
        and a.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
    ):
        return torch.ops.mkldnn._linear_pointwise(a, b.T, offset, "none", [], "")
    return a @ b if offset is None else torch.addmm(offset, a, b)


def cross(a: Tensor, b: Tensor) -> Tensor:
    """a' b in float64, for tall matrices."""
    if a.shape[1] > b.shape[1]:  # the left one is copied
        return cross(b, a).T
    return summed(lambda rows: matmul(a[rows].T, b[rows]), a)


def times(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """a b, for a tall float32 `a`, which may also be the `out`."""
    whole, b = a.new_empty(len(a), b.shape[1]) if out is None else out, b.float()
    parallel_map(lambda rows: whole[rows].copy_(matmul(a[rows], b)), row_spans(a))
    return whole


def jittered_cholesky(gram: Tensor) -> Tensor:
    """The factor of a Gram matrix that was summed in float32 and may be singular."""
    diagonal = gram.diagonal()
    return torch.linalg.cholesky_ex(gram + (1e-4 * (diagonal + diagonal.mean()) + 1e-12).diag()).L


class Incidence(NamedTuple):
    """One side of a 0/1 matrix: each row's ones, and its product with a table of the other side."""

    counts: Tensor
    times: Callable[[Tensor], Tensor]


class Directions(NamedTuple):
    """One side's estimate of the singular vectors, `basis`, and the squared values, `strength`.

    `root` is what the basis was divided by. The next step overwrites the basis.
    """

    basis: Tensor
    strength: Tensor
    root: Tensor


def leading_directions(
    rows: Incidence,
    columns: Incidence,
    size: int,
    seed: int,
    iterations: int = POWER_ITERATIONS,
    damping: float = 0.25,
) -> Iterator[Directions]:
    """Subspace iteration on D^-d R D^-d, with D the counts and d the damping: each side in turn."""
    start = torch.randn(len(columns.counts), size, generator=torch.Generator().manual_seed(seed))
    basis = start.to(rows.counts.device, torch.float32)
    for own, other in [(rows, columns), (columns, rows)] * iterations:
        basis *= other.counts[:, None] ** -damping
        scaled = own.times(basis).mul_(own.counts[:, None] ** -damping)
        strength, rotation = torch.linalg.eigh(cross(scaled, scaled))
        strength, rotation = strength.flip(0).clamp(min=0), rotation.flip(1)
        root = (strength + 1e-6 * strength[0]).sqrt()
        basis = times(scaled, rotation / root, out=scaled)
        yield Directions(basis, strength, root)


def solve_definite(matrix: Tensor, right: Tensor) -> Tensor:
    """For a matrix that is the identity plus a positive one.

    ONNX has no solver, so there it is the product of (1 + R^2^k), with R = 1 - matrix / its norm.
    """
    if not torch.compiler.is_exporting():
        return torch.cholesky_solve(right[:, None], torch.linalg.cholesky_ex(matrix).L)[:, 0]
    norm = matrix.square().sum().sqrt().double()
    rest = torch.eye(len(matrix), dtype=torch.float64) - matrix.double() / norm
    solution = right.double()[:, None] / norm
    for _ in range(SQUARINGS):
        solution, rest = solution + rest @ solution, rest @ rest
    return solution[:, 0].float()
