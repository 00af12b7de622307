"""The SGD pass in Numba.

Ratings lie in a grid of user blocks by item blocks. The cells of one diagonal share no row, so
threads take them without locks, and the grid depends on the data alone.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from starcast.kernels.interface import (
    BIAS_DECAY,
    BIAS_STEP,
    DECAY,
    LANES,
    OFFSET,
    STEP,
    TERMS,
    Schedule,
    SgdRows,
    Slopes,
)
from starcast.kernels.simd import clamp, inlined, kernel, load, splat, store, total
from starcast.threads import parallel_map, parallel_steps, spans

MAX_GRID = 16
STREAMS = 4
U = np.uint64


def schedule(
    user: Tensor, item: Tensor, target: Tensor, counts: tuple[Tensor, Tensor], seed: int
) -> Schedule:
    """A counting sort by (user block, item block, user)."""
    # A finer grid feeds more threads, but loads each user more often.
    grid = MAX_GRID if len(user) > 1 << 24 else MAX_GRID // 2
    per_user, per_item = (count.numpy() for count in counts)
    edges = np.searchsorted(per_user.cumsum(), np.arange(grid + 1) * len(user) / grid)
    edges[-1] = len(per_user)
    lines = np.add.reduceat(per_item, np.arange(0, len(per_item), LANES))
    item_block = np.repeat(_balance(lines, np.argsort(-lines, kind="stable"), grid), LANES)

    rows = (user.numpy(), item.numpy(), target.numpy())
    parts = spans(len(user), math.ceil(len(user) / 2))
    cursors = np.zeros((len(parts), len(per_user), grid), np.int32)
    jobs = list(zip(cursors, ([column[part] for column in rows] for part in parts), strict=True))
    parallel_map(lambda job: _count(job[0], item_block, *job[1][:2]), jobs)
    starts = _to_positions(cursors, edges)
    ordered = [np.empty_like(column) for column in rows]
    parallel_map(lambda job: _place(job[0], item_block, *job[1], *ordered), jobs)
    user, item, target = map(torch.from_numpy, ordered)
    return Schedule(user, item, target, torch.from_numpy(starts))


@kernel
def _balance(sizes: np.ndarray, largest_first: np.ndarray, grid: int) -> np.ndarray:
    """Deal out cache lines of items, so that no two threads write biases in the same line."""
    block, filled = np.empty(len(sizes), np.uint8), np.zeros(grid, np.int64)
    for line in largest_first:
        block[line] = filled.argmin()
        filled[block[line]] += sizes[line]
    return block


@kernel
def _count(counts: np.ndarray, item_block: np.ndarray, user: np.ndarray, item: np.ndarray) -> None:
    for n in range(len(user)):
        counts[np.uint32(user[n]), item_block[np.uint32(item[n])]] += 1


@kernel
def _to_positions(cursors: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Turn counts into write positions, and return where each cell of the grid starts."""
    grid = len(edges) - 1
    starts, position = np.zeros(grid * grid + 1, np.int64), 0
    for cell in range(grid * grid):
        row, column = divmod(cell, grid)
        for user in range(edges[row], edges[row + 1]):
            for part in range(len(cursors)):
                count = cursors[part, user, column]
                cursors[part, user, column] = position
                position += count
        starts[cell + 1] = position
    return starts


@kernel
def _place(
    cursors: np.ndarray,
    item_block: np.ndarray,
    user: np.ndarray,
    item: np.ndarray,
    target: np.ndarray,
    new_user: np.ndarray,
    new_item: np.ndarray,
    new_target: np.ndarray,
) -> None:
    for n in range(len(user)):
        u, block = np.uint32(user[n]), item_block[np.uint32(item[n])]
        to = np.uint64(cursors[u, block])
        cursors[u, block] += 1
        new_user[to], new_item[to], new_target[to] = user[n], item[n], target[n]


def _columns(schedule: Schedule, seed: int) -> np.ndarray:
    """For each diagonal, the item block of each user block."""
    grid, rng = math.isqrt(len(schedule.starts)), np.random.default_rng(seed)
    return (rng.permutation(grid)[:, None] + rng.permutation(grid)) % grid


def diagonals(schedule: Schedule, seed: int) -> list[list[slice]]:
    """The grid's cells, a diagonal at a time, in an order that differs with the seed."""
    columns, starts = _columns(schedule, seed), schedule.starts.tolist()
    cells = columns + np.arange(len(columns)) * len(columns)
    return [[slice(starts[c], starts[c + 1]) for c in diagonal] for diagonal in cells.tolist()]


def _needs(columns: np.ndarray) -> list[list[int]]:
    """A cell waits for the two of the diagonal before that share its users or its items."""
    grid = len(columns)
    same_items = np.take_along_axis(columns[:-1].argsort(1), columns[1:], 1)
    before = np.dstack([np.indices(same_items.shape)[1], same_items])
    return [[]] * grid + (before + grid * np.arange(grid - 1)[:, None, None]).reshape(
        -1, 2
    ).tolist()


def sgd_pass(
    schedule: Schedule,
    users: SgdRows,
    items: SgdRows,
    slopes: Slopes | None,
    rates: tuple[float, float],
    seed: int,
) -> None:
    rows = [column.numpy() for column in schedule[:3]]
    shared = (
        *(tensor.view(-1).numpy() for side in (users, items) for tensor in side[:3]),
        (np.float32(users.l1), np.float32(items.l1)) if users.l1 or items.l1 else None,
        slopes and slopes.table.numpy(),
        np.float32(slopes.reach if slopes else 1),
        (0,) * (users.factors.shape[1] // LANES),  # a length in the type unrolls the loops
    )

    steps = diagonals(schedule, seed)

    def run(n: int) -> None:
        number, block = divmod(n, len(steps))
        rate = rates[0] + (rates[1] - rates[0]) * number / len(steps)
        _run_cell(*(column[steps[number][block]] for column in rows), np.float32(rate), *shared)

    parallel_steps(run, _needs(_columns(schedule, seed)))


@kernel
def _slope(table: np.ndarray | None, reach: float, score: float, level: float) -> float:
    if table is None:
        return score - level
    last = np.float32(table.shape[1] - 1)
    position = (score / reach + np.float32(1)) * (last * np.float32(0.5))
    position = position if position > 0 else np.float32(0)
    position = position if position < last else last - np.float32(1e-4)
    row, cell = np.uint32(level), np.uint32(position)
    low = table[row, cell]
    return low + (position - np.float32(cell)) * (table[row, cell + np.uint32(1)] - low)


@inlined
def _shrink(value: Any, limit: float) -> Any:
    return value - clamp(value, splat(-limit), splat(limit))


@kernel
def _run_cell(
    user: np.ndarray,
    item: np.ndarray,
    target: np.ndarray,
    rate: float,
    user_factors: np.ndarray,
    user_bias: np.ndarray,
    user_terms: np.ndarray,
    item_factors: np.ndarray,
    item_bias: np.ndarray,
    item_terms: np.ndarray,
    l1: tuple[float, float] | None,
    table: np.ndarray | None,
    reach: float,
    vectors: tuple[int, ...],
) -> None:
    width, one = len(vectors) * LANES, np.float32(1)

    def term(terms: np.ndarray, row: np.uint32, which: int) -> np.float32:
        return terms[U(row) * U(TERMS) + U(which)]

    def slope_at(n: Any) -> np.float32:
        u, i, product = np.uint32(user[n]), np.uint32(item[n]), splat(0)
        for k in range(0, width, LANES):
            p, q = load(user_factors, u * width + k), load(item_factors, i * width + k)
            product = product + p * q
        offset = term(user_terms, u, OFFSET) + term(item_terms, i, OFFSET)
        return _slope(
            table, reach, total(product) + (user_bias[u] + item_bias[i] + offset), target[n]
        )

    def update(n: Any, slope: np.float32) -> None:
        u, i = np.uint32(user[n]), np.uint32(item[n])
        step_u, step_i = rate * term(user_terms, u, STEP), rate * term(item_terms, i, STEP)
        keep_u = splat(one - step_u * term(user_terms, u, DECAY))
        keep_i = splat(one - step_i * term(item_terms, i, DECAY))
        pull_u, pull_i = splat(step_u * slope), splat(step_i * slope)
        b_u, b_i = user_bias[u], item_bias[i]
        b_u -= (
            rate * term(user_terms, u, BIAS_STEP) * (slope + term(user_terms, u, BIAS_DECAY) * b_u)
        )
        b_i -= (
            rate * term(item_terms, i, BIAS_STEP) * (slope + term(item_terms, i, BIAS_DECAY) * b_i)
        )
        user_bias[u], item_bias[i] = b_u, b_i
        for k in range(0, width, LANES):
            p, q = load(user_factors, u * width + k), load(item_factors, i * width + k)
            p, q = keep_u * p - pull_u * q, keep_i * q - pull_i * p
            if l1 is not None:
                p, q = _shrink(p, step_u * l1[0]), _shrink(q, step_i * l1[1])
            store(user_factors, u * width + k, p)
            store(item_factors, i * width + k, q)

    # A slope waits for the stores before it. So the cell is read as several streams, whose slopes
    # are all taken before any is used; one that another has made stale is taken again.
    length, slopes = U(len(user) // STREAMS), np.empty(STREAMS, np.float32)
    for at in range(length):
        for stream in range(STREAMS):
            slopes[stream] = slope_at(U(stream) * length + at)
        for stream in range(STREAMS):
            n, stale = U(stream) * length + at, False
            for earlier in range(stream):
                stale |= item[U(earlier) * length + at] == item[n]
            stale |= stream > 0 and user[n - length] == user[n]
            update(n, slope_at(n) if stale else slopes[stream])
    for left in range(U(STREAMS) * length, U(len(user))):
        update(left, slope_at(left))
