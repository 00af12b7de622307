"""The SGD pass in plain PyTorch: minibatches with sparse row updates, on any device.

With runs longer than one it also reproduces the stale reads of the Triton kernel.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.kernels.interface import OFFSET, Schedule, SgdRows, Slopes

MAX_BATCH = 1 << 17
MIN_BATCHES = 128


def shuffled(count: int, seed: int, device: torch.device) -> Tensor:
    return torch.randperm(count, generator=torch.Generator(device).manual_seed(seed), device=device)


def schedule(
    user: Tensor, item: Tensor, target: Tensor, counts: tuple[Tensor, Tensor], seed: int
) -> Schedule:
    starts = torch.arange(len(user) + 1, device=user.device)
    batch = min(MAX_BATCH, len(user) // MIN_BATCHES + 1)
    return Schedule(user.clone(), item.clone(), target.clone(), starts, batch)


def in_runs(
    user: Tensor, item: Tensor, target: Tensor, seed: int, batch: int, run: int
) -> Schedule:
    """Each user's ratings, shuffled and cut into runs."""
    order = shuffled(len(user), seed, user.device)
    user, by_user = user[order].sort(stable=True)
    order = order[by_user]
    within = torch.arange(len(user), device=user.device) - torch.searchsorted(user, user)
    starts = pad((within % run == 0).nonzero()[:, 0], (0, 1), value=len(user))
    return Schedule(user, item[order], target[order], starts, batch, run)


def sgd_pass(
    schedule: Schedule,
    users: SgdRows,
    items: SgdRows,
    slopes: Slopes | None,
    rates: tuple[float, float],
    seed: int,
) -> None:
    order = shuffled(len(schedule.starts) - 1, seed, schedule.user.device)
    batches = order.split(schedule.batch)
    for number, runs in enumerate(batches):
        rate = rates[0] + (rates[1] - rates[0]) * number / len(batches)
        process_runs(schedule, runs, users, items, slopes, rate)


def process_runs(
    schedule: Schedule,
    runs: Tensor,
    users: SgdRows,
    items: SgdRows,
    slopes: Slopes | None,
    rate: float,
) -> None:
    """Advance these runs side by side. Updates to a row that occurs several times add up."""
    at = schedule.starts[runs]
    user = schedule.user[at]
    own = _gather(users, user)
    if schedule.run == 1:
        moved = _step(own, items, schedule.item[at], schedule.target[at], slopes, rate)
        _add(users, user, moved)
        return
    before, stop = _gather(users, user), schedule.starts[runs + 1]
    for _ in range(schedule.run):
        now = torch.minimum(at, stop - 1)
        item, target = schedule.item[now], schedule.target[now]
        moved = _step(own, items, item, target, slopes, rate * (at < stop))
        own, at = own._replace(factors=own.factors + moved[0], bias=own.bias + moved[1]), at + 1
    _add(users, user, (own.factors - before.factors, own.bias - before.bias))


def _gather(side: SgdRows, index: Tensor) -> SgdRows:
    return SgdRows(
        side.factors.index_select(0, index), side.bias[index], side.terms[index], side.l1
    )


def _add(side: SgdRows, index: Tensor, moved: tuple[Tensor, Tensor]) -> None:
    side.factors.index_add_(0, index, moved[0])
    side.bias.index_add_(0, index, moved[1])


def _step(
    own: SgdRows,
    items: SgdRows,
    item: Tensor,
    target: Tensor,
    slopes: Slopes | None,
    rate: float | Tensor,
) -> tuple[Tensor, Tensor]:
    """Update the items for one rating each, and return how the users should move."""
    other = _gather(items, item)
    score = (own.factors * other.factors).sum(1) + own.bias + other.bias
    score += own.terms[:, OFFSET] + other.terms[:, OFFSET]
    slope = score - target if slopes is None else _look_up(slopes, score, target)
    _add(items, item, _move(other, own, slope, rate))
    return _move(own, other, slope, rate)


def _look_up(slopes: Slopes, score: Tensor, level: Tensor) -> Tensor:
    last = slopes.table.shape[1] - 1
    position = ((score / slopes.reach + 1) * (last / 2)).nan_to_num_().clamp_(0, last)
    cell, row = position.long().clamp_(max=last - 1), level.long()
    return slopes.table[row, cell].lerp_(slopes.table[row, cell + 1], position - cell)


def _move(
    own: SgdRows, other: SgdRows, slope: Tensor, rate: float | Tensor
) -> tuple[Tensor, Tensor]:
    step, decay, bias_step, bias_decay, _ = own.terms.T
    step = -rate * step
    moved = (other.factors * (step * slope)[:, None]).addcmul_(own.factors, (step * decay)[:, None])
    if own.l1:
        limit = -own.l1 * step[:, None]
        moved -= (own.factors + moved).clamp(-limit, limit)
    return moved, -rate * bias_step * (slope + bias_decay * own.bias)
