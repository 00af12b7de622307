"""Sorting the ratings for a chain, without 64-bit copies of them all on the CPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from starcast.data.arrays import packed
from starcast.models.model import Batch
from starcast.threads import parallel_map, pieces


def stable_order(index: Tensor) -> Tensor:
    """`argsort(stable=True)` of 32-bit indices, in 32 bits."""
    if index.is_cuda:
        return index.argsort(stable=True).int()
    keys = packed(index.numpy(), np.arange(len(index), dtype=np.int32))
    keys.sort()
    return torch.from_numpy(keys.astype(np.int32))


def sort_by_time(rows: Tensor, train: Batch) -> None:
    """Reorder these `rows` of whole users in place, so that each user's are in order of time."""
    if train.time is not None:
        timed = rows[train.time[rows].argsort(stable=True)]
        rows.copy_(timed[train.user[timed].argsort(stable=True)])


def piecewise(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function(rows)`, for one that works row by row, with small temporaries."""
    out = function(rows[:1]).new_empty(len(rows))
    parts = zip(pieces(out), pieces(rows), strict=True)
    parallel_map(lambda part: part[0].copy_(function(part[1])), parts)
    return out
