"""The Triton kernels against the reference, on a planted problem with heavily repeated rows.

Only a card can show a race or a stale read. It prints each version's seconds for a pass.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.errors import require
from starcast.kernels.interface import Draw, Gaps, Groups, Runs, SgdRows, Slopes, factor_table
from starcast.kernels.versions import load

RATINGS = 1 << 19
RANKS = (8, 48, 128)  # less than a block of coordinates, a width with a remainder, and a wide one
VERSIONS = ("triton", "torch")


class Planted:
    """Ratings of 0 to 4 from two factors, in the order of the items. One item has a tenth."""

    def __init__(self, size: int, rank: int, device: torch.device) -> None:
        torch.manual_seed(0)
        self.rank, self.device, self.rows = rank, device, (size // 128 + 2, size // 512 + 2)
        self.user = (self.random(size) ** 2 * self.rows[0]).int()
        self.item = (self.random(size) ** 3 * self.rows[1]).int().sort().values
        p, q = (self.random(rows, 2) * 2.4 - 1.2 for rows in self.rows)
        self.level = ((p[self.user] * q[self.item]).sum(1) + 2).round().clamp(0, 4)
        self.counts = (
            self.user.bincount(minlength=self.rows[0]),
            self.item.bincount(minlength=self.rows[1]),
        )
        self.tables = [self.table(rows) for rows in self.rows]

    def random(self, *shape: int) -> Tensor:
        return torch.rand(shape).to(self.device)

    def table(self, rows: int) -> Tensor:
        table = factor_table(rows, self.rank, self.device)
        table[:, : self.rank] = (self.random(rows, self.rank) - 0.5) * self.rank**-0.5
        return table

    def gibbs(self, kernel: Any) -> Callable[[], list[Tensor]]:
        """An update of the items, which depends on no timing."""
        torch.manual_seed(1)
        groups, (users, items) = Groups.of(self.counts[1], self.user, kernel.PIECE), self.tables
        weight, precision = self.random(len(self.user)) + 0.5, self.random(items.shape[1]) + 5
        draw = Draw(self.table(len(items)), precision, self.table(len(items)), 1.5)

        def update() -> list[Tensor]:
            residual, own = self.level - 2 - kernel.dots(groups, items, users), items.clone()
            kernel.update_rows(groups, own, users, weight, residual, draw)
            return [own, residual]

        return update

    def passes(self, kernel: Any) -> list[Tensor]:
        """What the other passes of a Gibbs step give, with the items as rows."""
        torch.manual_seed(2)
        size, rows, level = len(self.item), self.rows[1], self.level.to(torch.uint8)
        runs = Runs(pad(self.counts[1].cumsum(0), (1, 0)), self.item)
        weight = kernel.weights(
            runs, self.random(rows) + 0.5, self.user, self.random(self.rows[0]) + 0.5
        )
        edges, score = (self.random(rows, 6) + 0.3).cumsum(1) - 2.8, self.random(size)
        kernel.add_term(score, self.user, self.random(self.rows[0]) - 1, None)
        latent = kernel.draw_latent(runs, level, edges, score, weight, self.random(size))
        kernel.follow(runs, level, edges / 9, latent)
        values, draw = (
            self.random(rows),
            Draw(self.random(rows), weight[:1], self.random(rows), 1.5),
        )
        kernel.update_effect(runs, values, score, weight, latent.error, draw)
        # Few users, so that rounding is unlikely to decide one of their Metropolis steps.
        x, linear, reach = self.random(3, 40, 3)
        gaps = Gaps(x, linear, reach, self.random(3, 4), torch.eye(3, device=self.device))
        kernel.move_gaps(gaps, self.random(5, 40, 5) / 9, self.random(6, 4, 40))
        return [weight, *latent, values, kernel.moments(runs, weight, latent.error), gaps.x]

    def sgd(
        self, kernel: Any, rate: float, epochs: int, tabled: bool, l1: float = 0
    ) -> Callable[[], list[SgdRows]]:
        schedule = kernel.schedule(self.user, self.item, self.level.clone(), self.counts, 0)
        scores = torch.linspace(-6, 6, 25, device=self.device)
        slopes = (
            Slopes(scores - torch.arange(5, device=self.device)[:, None], 6) if tabled else None
        )

        def fit() -> list[SgdRows]:
            sides = []
            for table, count in zip(self.tables, self.counts, strict=True):
                step, one = (count + 50) ** -0.5, torch.ones_like(count)
                step = step / (1 + step * count / 64)  # for the updates that come at once
                terms = torch.stack([step, one * 0.01, step / 4, one * 0.01, one * 1.0], 1)
                sides.append(SgdRows(table.clone(), torch.zeros_like(step), terms, l1))
            for epoch in range(epochs):
                rates = rate * (1 - epoch / epochs), rate * (1 - (epoch + 1) / epochs)
                kernel.sgd_pass(
                    schedule, *sides, slopes, rates if epochs > 1 else (rate, rate), epoch
                )
            return sides

        return fit

    def error(self, users: SgdRows, items: SgdRows) -> float:
        score = (users.factors[self.user] * items.factors[self.item]).sum(1)
        score += users.bias[self.user] + items.bias[self.item] + 2
        return (score - self.level).square().mean().sqrt().item()


def _require_close(ours: Tensor, theirs: Tensor, share: float, what: str) -> None:
    gap = ((ours - theirs).norm() / theirs.norm()).item()
    require(gap <= share, f"{what} differs from the reference's by {gap:.1%}")


def check_gibbs(problem: Planted) -> None:
    ours, theirs = (problem.gibbs(load(name, "gibbs"))() for name in VERSIONS)
    for a, b in zip(ours, theirs, strict=True):
        _require_close(a, b, 2e-3, f"a Gibbs update at rank {problem.rank}")
    for a, b in zip(*(problem.passes(load(name, "ratings")) for name in VERSIONS), strict=True):
        _require_close(a, b, 2e-3, "a Gibbs pass over the ratings")


def check_sgd(problem: Planted, tabled: bool, l1: float) -> None:
    """At a tiny rate the order of the updates does not matter, so one that is lost shows."""
    ours, theirs = (problem.sgd(load(name, "sgd"), 1e-3, 1, tabled, l1)() for name in VERSIONS)
    for a, b, before in zip(ours, theirs, problem.tables, strict=True):
        what = f"an SGD pass at rank {problem.rank}"
        _require_close(a.factors - before, b.factors - before, 0.05, what)
        _require_close(a.bias, b.bias, 0.05, what)


def check_convergence(problem: Planted, epochs: int = 12) -> None:
    """Reads that stay stale would keep SGD from learning."""
    ours, theirs = (
        problem.error(*problem.sgd(load(name, "sgd"), 2, epochs, False)()) for name in VERSIONS
    )
    require(
        ours < 1.15 * theirs, f"SGD reached an error of {ours:.3f}, and the reference {theirs:.3f}"
    )


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def timings(problem: Planted, versions: tuple[str, ...]) -> dict[str, dict[str, float]]:
    passes: dict[str, Any] = {
        "sgd": partial(problem.sgd, rate=1, epochs=1, tabled=False),
        "gibbs": problem.gibbs,
    }
    return {
        solver: {name: _seconds(make(load(name, solver)), problem.device) for name in versions}
        for solver, make in passes.items()
    }


def main() -> None:
    try:
        torch.cuda.set_device(device := torch.device(sys.argv[1]))
        for number, rank in enumerate(RANKS):
            check_gibbs(problem := Planted(RATINGS, rank, device))
            check_sgd(problem, tabled=number != 1, l1=0.01 * (number == 0))
        check_convergence(problem := Planted(RATINGS, RANKS[1], device))
        print(json.dumps(timings(problem, VERSIONS)))
    except Exception as error:  # whatever it is, the caller shows it in one line
        sys.exit(" ".join(f"{error}".split()) or type(error).__name__)
