"""The SGD pass in Triton.

A program takes a few runs, each of one user's ratings. The user stays in registers for the whole
run, and every change is an atomic add, so no update is lost but reads may be stale. The grid is
fixed, which bounds how many ratings are in flight; the solver damps its steps for that number.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from starcast.kernels import interface
from starcast.kernels.interface import Schedule, SgdRows, Slopes
from starcast.kernels.reference_sgd import in_runs, shuffled

RUN = 16
RUNS_PER_PROGRAM = 2
MAX_BATCH = 8192
MIN_ROUNDS = 64
WARPS = 1

STEP, DECAY = tl.constexpr(interface.STEP), tl.constexpr(interface.DECAY)
BIAS_STEP, BIAS_DECAY = tl.constexpr(interface.BIAS_STEP), tl.constexpr(interface.BIAS_DECAY)
OFFSET, TERMS = tl.constexpr(interface.OFFSET), tl.constexpr(interface.TERMS)


def schedule(
    user: Tensor, item: Tensor, target: Tensor, counts: tuple[Tensor, Tensor], seed: int
) -> Schedule:
    programs = min(MAX_BATCH, len(user) // (RUN * MIN_ROUNDS)) // RUNS_PER_PROGRAM
    return in_runs(user, item, target, seed, max(programs, 1) * RUNS_PER_PROGRAM, RUN)


def sgd_pass(
    schedule: Schedule,
    users: SgdRows,
    items: SgdRows,
    slopes: Slopes | None,
    rates: tuple[float, float],
    seed: int,
) -> None:
    order = shuffled(len(schedule.starts) - 1, seed, schedule.user.device)
    width = users.factors.shape[1]
    table, reach = slopes or (torch.empty(0, 0, device=order.device), 1.0)
    run_users[(schedule.batch // RUNS_PER_PROGRAM,)](
        *schedule[:4],
        order,
        len(order),
        *users,
        *items,
        table,
        reach,
        rates[0],
        (rates[1] - rates[0]) / len(order),
        points=table.shape[1],
        sparse=bool(users.l1 or items.l1),
        width=width,
        lanes=triton.next_power_of_2(width),
        runs=RUNS_PER_PROGRAM,
        length=schedule.run,
        num_warps=WARPS,
    )


@triton.jit
def _look_up(
    table: tl.tensor, reach: tl.tensor, score: tl.tensor, level: tl.tensor, points: tl.constexpr
) -> tl.tensor:
    position = (score / reach + 1) * ((points - 1) / 2)
    position = tl.minimum(tl.where(position > 0, position, 0), points - 1)
    cell = tl.minimum(position.to(tl.int32), points - 2)
    at = table + level.to(tl.int32) * points + cell
    low = tl.load(at)
    return low + (position - cell) * (tl.load(at + 1) - low)


@triton.jit
def _move(
    own: tl.tensor,
    other: tl.tensor,
    bias: tl.tensor,
    terms: tl.tensor,
    l1: tl.tensor,
    slope: tl.tensor,
    rate: tl.tensor,
    sparse: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    step = rate * tl.load(terms + STEP)
    moved = -(step * slope) * other - (step * tl.load(terms + DECAY)) * own
    if sparse:
        moved -= tl.minimum(tl.maximum(own + moved, -step * l1), step * l1)
    return moved, -rate * tl.load(terms + BIAS_STEP) * (slope + tl.load(terms + BIAS_DECAY) * bias)


@triton.jit(do_not_specialize=["count"])
def run_users(
    user: tl.tensor,
    item: tl.tensor,
    target: tl.tensor,
    starts: tl.tensor,
    order: tl.tensor,
    count: tl.tensor,
    user_factors: tl.tensor,
    user_bias: tl.tensor,
    user_terms: tl.tensor,
    user_l1: tl.tensor,
    item_factors: tl.tensor,
    item_bias: tl.tensor,
    item_terms: tl.tensor,
    item_l1: tl.tensor,
    table: tl.tensor,
    reach: tl.tensor,
    first_rate: tl.tensor,
    rate_change: tl.tensor,
    points: tl.constexpr,
    sparse: tl.constexpr,
    width: tl.constexpr,
    lanes: tl.constexpr,
    runs: tl.constexpr,
    length: tl.constexpr,
) -> None:
    k = tl.arange(0, lanes)[None, :]
    first = tl.program_id(0) * runs
    while first < count:
        slot = first + tl.arange(0, runs)[:, None]
        real = slot < count
        run = tl.load(order + slot, real, 0)
        start, stop = tl.load(starts + run), tl.load(starts + run + 1)
        u = tl.load(user + start).to(tl.int64)
        # ".cg" reads from L2, where the atomics land; L1 could keep a stale row indefinitely.
        p_before = tl.load(user_factors + u * width + k, k < width, 0, cache_modifier=".cg")
        b_before = tl.load(user_bias + u, cache_modifier=".cg")
        p, b, own_terms = p_before, b_before, user_terms + u * TERMS

        for t in range(length):
            active = real & (start + t < stop)
            rate = tl.where(active, first_rate + rate_change * first, 0)
            i = tl.load(item + start + t, active, 0).to(tl.int64)
            wanted = tl.load(target + start + t, active, 0)
            row, terms = item_factors + i * width + k, item_terms + i * TERMS
            q = tl.load(row, active & (k < width), 0, cache_modifier=".cg")
            c = tl.load(item_bias + i, active, 0, cache_modifier=".cg")
            score = tl.sum(p * q, 1, keep_dims=True) + b + c
            score += tl.load(own_terms + OFFSET) + tl.load(terms + OFFSET)
            slope = _look_up(table, reach, score, wanted, points) if points else score - wanted

            q_move, c_move = _move(q, p, c, terms, item_l1, slope, rate, sparse)
            tl.atomic_add(row, q_move, active & (k < width), sem="relaxed")
            tl.atomic_add(item_bias + i, c_move, active, sem="relaxed")
            p_move, b_move = _move(p, q, b, own_terms, user_l1, slope, rate, sparse)
            p, b = p + p_move, b + b_move

        tl.atomic_add(user_factors + u * width + k, p - p_before, real & (k < width), sem="relaxed")
        tl.atomic_add(user_bias + u, b - b_before, real, sem="relaxed")
        first += tl.num_programs(0) * runs
