"""Linear algebra on tall matrices, with the same result for any number of threads."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from starcast.threads import parallel_map, spans

ROWS = 2048
POWER_ITERATIONS = 3


def _row_spans(matrix: Tensor) -> list[slice]:
    return spans(len(matrix), len(matrix) if matrix.is_cuda else ROWS)


def cross(a: Tensor, b: Tensor) -> Tensor:
    """a' b in float64, for tall matrices."""
    parts = parallel_map(lambda rows: a[rows].T @ b[rows], _row_spans(a))
    return sum(parts[1:], parts[0].double())


def times(a: Tensor, b: Tensor) -> Tensor:
    """a b, for a tall float32 `a`."""
    out, b = a.new_empty(len(a), b.shape[1]), b.float()
    parallel_map(lambda rows: torch.mm(a[rows], b, out=out[rows]), _row_spans(a))
    return out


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

    `sums @ rotation` is the same directions before scaling by the side's counts and the values.
    """

    basis: Tensor
    strength: Tensor
    sums: Tensor
    rotation: Tensor


def leading_directions(
    rows: Incidence, columns: Incidence, size: int, seed: int
) -> Iterator[Directions]:
    """Subspace iteration on D^-1/4 R D^-1/4, with D the counts: rows and columns in turn."""
    start = torch.randn(len(columns.counts), size, generator=torch.Generator().manual_seed(seed))
    basis = start.to(rows.counts.device)
    for own, other in [(rows, columns), (columns, rows)] * POWER_ITERATIONS:
        sums = own.times(basis * other.counts[:, None] ** -0.25)
        scaled = sums * own.counts[:, None] ** -0.25
        strength, rotation = torch.linalg.eigh(cross(scaled, scaled))
        strength, rotation = strength.flip(0).clamp(min=0), rotation.flip(1)
        basis = times(scaled, rotation * (strength + 1e-6 * strength[0]).rsqrt())
        yield Directions(basis, strength, sums, rotation)
