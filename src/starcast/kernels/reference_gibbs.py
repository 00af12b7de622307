"""The Gibbs row update in plain PyTorch, on any device.

Drawing coordinates in turn is a triangular solve with the row's Gram matrix. Doing it a block of
coordinates at a time keeps the cost linear in the rank.
"""

import torch
from torch import Tensor

from starcast.kernels.interface import Draw, Groups
from starcast.threads import spans

PIECE = 32
SCRATCH = (600, 22_000)  # a row is padded to whole pieces, and has a Gram matrix
BLOCK = 32


def _padded(groups: Groups) -> tuple[Tensor, Tensor]:
    """Each piece's ratings as [pieces, PIECE] positions, and which of them are real."""
    at = groups.piece_starts[:-1, None] + torch.arange(PIECE, device=groups.other.device)
    real = at < groups.piece_starts[1:, None]
    return at * real, real


def _unpadded(values: Tensor, at: Tensor, real: Tensor, count: int) -> Tensor:
    # A boolean index would wait for the device; padding goes to a spare slot instead.
    return values.new_empty(count + 1).index_put_((at.where(real, count),), values)[:count]


def dots(groups: Groups, own: Tensor, other: Tensor) -> Tensor:
    at, real = _padded(groups)
    index, total = groups.other[at], own.new_zeros(*at.shape, 1)
    for block in spans(own.shape[1], BLOCK):
        total.baddbmm_(other[:, block][index], own[groups.piece_row, block, None])
    return _unpadded(total[..., 0], at, real, len(groups.other))


def update_rows(
    groups: Groups, own: Tensor, other: Tensor, weight: Tensor, residual: Tensor, draw: Draw
) -> None:
    at, real = _padded(groups)
    index, row, r = groups.other[at], groups.piece_row, draw.relaxation
    weight, error = (weight[at] * real)[..., None], residual[at][..., None]

    def by_row(pieces: Tensor) -> Tensor:
        return pieces.new_zeros(len(own), *pieces.shape[1:]).index_add_(0, row, pieces)

    for block in spans(own.shape[1], BLOCK):
        q, precision = other[:, block][index], draw.precision[block]
        weighted = (q * weight).mT
        gram = by_row(weighted @ q)
        diagonal = gram.diagonal(dim1=1, dim2=2).add_(precision).div_(r)
        gradient = by_row(weighted @ error)[..., 0]
        gradient += precision * (draw.mean[:, block] - own[:, block])
        gradient += draw.noise[:, block] * (diagonal * (2 - r)).sqrt()
        moved = torch.linalg.solve_triangular(gram, gradient[..., None], upper=False)
        own[:, block] += moved[..., 0]
        error.baddbmm_(q, moved[row], alpha=-1)
    residual.copy_(_unpadded(error[..., 0], at, real, len(residual)))
