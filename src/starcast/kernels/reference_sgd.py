"""The SGD pass in plain PyTorch: minibatches with sparse row updates, on any device.

With runs longer than one it also reproduces the stale reads of the Triton kernel.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.kernels.interface import (
    BIAS_DECAY,
    BIAS_STEP,
    DECAY,
    OFFSET,
    STEP,
    Schedule,
    SgdRows,
    Slopes,
)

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
    joint = JointTable(users, items, slopes, schedule.batch * (schedule.run > 1))
    rate = [rates[0] + (rates[1] - rates[0]) * n / len(batches) for n in range(len(batches))]
    if schedule.run == 1:
        columns = (column[order].split(schedule.batch) for column in joint.columns(schedule))
        for pairs, target, own in zip(*columns, rate, strict=True):
            joint.step(pairs, target, own)
    else:
        pairs, target = joint.columns(schedule)
        for runs, own in zip(batches, rate, strict=True):
            _in_lockstep(
                joint, pairs, target, schedule.starts[runs], schedule.starts[runs + 1], own
            )
    joint.write_back()


class JointTable:
    """Users and items in one table, so that a minibatch takes twelve operations on a GPU.

    A user's row is [p, b, 1, offset, 1] and an item's [q, 1, b, 1, offset]. Their dot product is
    the score, and each is the gradient of the other. Its terms follow. `spare` rows come last.
    """

    def __init__(
        self, users: SgdRows, items: SgdRows, slopes: Slopes | None, spare: int = 0
    ) -> None:
        self.sides, self.slopes, rank = (users, items), slopes, users.factors.shape[1]
        self.width, counts = rank + 4, [len(users.bias), len(items.bias), spare]
        self.table = users.factors.new_ones(sum(counts), self.width + 4)
        self.parts, self.values = self.table.split(counts), self.table[:, : self.width]
        # From a row's four terms to a step and a decay for each column. Constants get neither.
        spread = self.table.new_zeros(2, 4, 2, self.width)
        for n, (side, part) in enumerate(zip(self.sides, self.parts, strict=False)):
            part[:, :rank], part[:, rank + n] = side.factors, side.bias
            part[:, rank + 2 + n], part[:, self.width :] = side.terms[:, OFFSET], side.terms[:, :4]
            spread[n, STEP, 0, :rank] = spread[n, DECAY, 1, :rank] = 1
            spread[n, BIAS_STEP, 0, rank + n] = spread[n, BIAS_DECAY, 1, rank + n] = 1
        self.spread, self.l1 = spread.flatten(2), None
        if users.l1 or items.l1:
            self.l1 = torch.stack(
                [spread[n, STEP, :1] * own.l1 for n, own in enumerate(self.sides)]
            )
        if slopes:  # each cell of the table as a line in the position
            rise = pad(slopes.table.diff(), (0, 1))
            cells = torch.arange(rise.shape[1], device=rise.device)
            self.lines = torch.stack([slopes.table - rise * cells, rise], 2).flatten(0, 1)

    def columns(self, schedule: Schedule) -> tuple[Tensor, Tensor]:
        """Each rating's two rows; and its target, or where its level starts among the slopes."""
        pairs = torch.stack([schedule.user, schedule.item + len(self.parts[0])], 1)
        target = schedule.target
        return pairs, (target * self.slopes.table.shape[1]).int() if self.slopes else target

    def step(self, pairs: Tensor, target: Tensor, rate: float) -> None:
        """One minibatch. Updates to a row that occurs several times add up."""
        index = pairs.T.flatten()
        rows = self.table.index_select(0, index).view(2, len(pairs), -1)
        own, terms = rows.split(self.width, 2)
        step, decay = terms.bmm(self.spread).split(self.width, 2)
        other = own.flip(0)
        score = torch.mul(*own).sum(1, keepdim=True)
        slope = self._look_up(score, target) if self.slopes else score - target[:, None]
        gradient = other.mul_(slope).addcmul_(own, decay).mul_(step)
        if self.l1 is not None:
            limit = step * self.l1
            gradient += (own / rate - gradient).clamp_(-limit, limit)
        self.values.index_add_(0, index, gradient.flatten(0, 1), alpha=-rate)

    def _look_up(self, score: Tensor, start: Tensor) -> Tensor:
        assert self.slopes is not None
        middle = (self.slopes.table.shape[1] - 1) / 2
        position = (
            score.mul_(middle / self.slopes.reach).add_(middle).nan_to_num_().clamp_(0, 2 * middle)
        )
        base, rise = self.lines.index_select(0, position[:, 0].int().add_(start)).split(1, 1)
        return base.addcmul(rise, position)

    def write_back(self) -> None:
        for n, (side, part) in enumerate(zip(self.sides, self.parts, strict=False)):
            side.factors.copy_(part[:, : self.width - 4])
            side.bias.copy_(part[:, self.width - 4 + n])


def _in_lockstep(
    joint: JointTable, pairs: Tensor, target: Tensor, at: Tensor, stop: Tensor, rate: float
) -> None:
    """Advance runs side by side. Each moves a copy of its user, and adds the change at its end."""
    user, copies = pairs[at, 0], joint.parts[2][: len(at)]
    copies.copy_(before := joint.table[user])
    spare = torch.arange(len(at), device=at.device).int() + len(joint.table) - len(joint.parts[2])
    while (going := at < stop).any():
        own = torch.stack([spare[going], pairs[at[going], 1]], 1)
        joint.step(own, target[at[going]], rate)
        at = at + 1
    joint.table.index_add_(0, user, copies - before)
