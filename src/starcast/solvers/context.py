"""Sampling the effects of the contexts. Each kind has a learned variance, which may be 0.

The Gibbs chain draws them with everything else. For any other solver they are fitted first, beside
plain user and item biases, and are then a fixed part of every score.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from starcast.data import contexts
from starcast.models.context import pair_key
from starcast.models.heads import Score
from starcast.models.model import Batch
from starcast.solvers.base import Problem
from starcast.solvers.calibration import Calibration
from starcast.solvers.draws import Draws

REPEATED = 0.05  # the share of the ratings that must repeat a pair, for pairs to have effects
JUDGED = 1 << 17  # at most so many groups tell a variance
ODDS = 4.0  # the logarithm of the prior odds of a variance of 0, against each other one
PASSES, BURN_IN = 40, 10


class _Term(nn.Module):
    """An effect for each distinct key. `group` is each rating's place among them."""

    values: Tensor

    def __init__(self, problem: Problem, keys: Tensor) -> None:
        super().__init__()
        self.keys = problem.world.joined(keys.unique()).unique()
        self.group, self.world = torch.searchsorted(self.keys, keys).int(), problem.world
        self.register_buffer("values", torch.zeros(len(self.keys), device=keys.device))
        self.mean, self.variance = self.values.clone(), self.values.new_zeros(1)
        self.grid = nn.functional.pad(torch.logspace(-3.5, 1, 28, device=keys.device), (1, 0))[
            :, None
        ]

    def draw(self, error: Tensor, weight: Tensor, draws: Draws) -> Tensor:
        """The variance with the effects summed out, then they. Returns each rating's change."""
        sums = torch.zeros(2, len(self.keys), dtype=torch.float64, device=error.device)
        for total, term in zip(sums, (weight, weight * error), strict=True):
            total.index_add_(0, self.group, term.double())
        mass, pull = self.world.total(sums).float()
        pull = pull + mass * self.values
        some = slice(None, None, len(mass) // JUDGED + 1)
        spread = self.grid * mass[some]
        evidence = (self.grid * pull[some] ** 2 / (1 + spread) - spread.log1p()).sum(1) / 2
        self.variance = self.grid[draws.choice(evidence + ODDS * (self.grid[:, 0] == 0)), 0]
        left = self.variance / (1 + self.variance * mass)
        self.mean, before = left * pull, self.values
        self.values = self.mean + left.sqrt() * draws.normal(len(left))
        return (self.values - before).index_select(0, self.group)


class ContextChain(nn.Module):
    """`rows` is this process's ratings, in the order of the errors that it will be given."""

    def __init__(self, problem: Problem, rows: Batch) -> None:
        super().__init__()
        assert problem.model.context is not None and rows.context is not None
        self._problem, self.terms = problem, nn.ModuleDict()
        starts, slot = contexts.starts(problem.dataset.contexts), problem.model.context.slot
        for n, context in enumerate(rows.context.T):
            self.terms[f"own{n}"] = _Term(problem, context.long())
            for side in ("user", "item") if slot[starts[n]] else ():
                self.terms[f"{side}{n}"] = _Term(problem, pair_key(getattr(rows, side), context))
        pairs = _Term(problem, pair_key(rows.user, rows.item))
        if len(pairs.keys) < (1 - REPEATED) * problem.size:
            self.terms["pair"] = pairs
            effects = problem.model.context
            effects.pairs, effects.pair_effect = pairs.keys, pairs.values.clone()
        self._size = rows.size

    def _named(self) -> list[tuple[str, _Term]]:
        return list(self.terms.items())  # type: ignore[arg-type]

    def offset(self) -> Tensor:
        """What the current effects add to each rating's score."""
        terms = (term.values.index_select(0, term.group) for _, term in self._named())
        return sum(terms, torch.zeros(self._size, device=self._problem.device))

    def draw(self, error: Tensor, weight: Tensor, draws: Draws) -> None:
        """Keeps `error`, the latent value less the score, up to date."""
        for _, term in self._named():
            error -= term.draw(error, weight, draws)

    def sample(self) -> dict[str, Tensor]:
        """What is to be averaged."""
        found = {f"context.{name}": term.mean for name, term in self._named()}
        return found | {f"context.{name}.variance": term.variance for name, term in self._named()}

    def publish(self, means: Mapping[str, Tensor], unit: Tensor | float = 1) -> None:
        """Write the average into the model. `unit` is the variance of the head's noise."""
        effects = self._problem.model.context
        assert effects is not None
        for name, term in self._named():
            mean, (row, context) = (
                means[f"context.{name}"],
                (term.keys >> 32, term.keys & 0xFFFFFFFF),
            )
            if name == "pair":
                effects.pair_effect.copy_(mean)
                effects.pair_variance = (means["context.pair.variance"] / unit)[0]
            elif name.startswith("own"):
                effects.own[context] = mean * (context > 0)
            else:
                effects.get_buffer(f"{name[:4]}_effect")[row, effects.slot[context]] = mean * (
                    context > 0
                )


@torch.no_grad()
def fit_beforehand(problem: Problem) -> None:
    """The ratings become scores by one step of Fisher scoring from zero."""
    train, head, world = problem.train, problem.model.head, problem.world
    chain, biases = ContextChain(problem, train), [_Term(problem, own.long()) for own in train[:2]]
    unit = head.unit() ** 2
    error = head.derivatives(Score(torch.zeros_like(train.rating)), train.rating, None)[0] * unit
    given = torch.ones_like(error) if train.weight is None else train.weight.clone()
    given[problem.dataset.own_rows(Calibration(problem).aside)] = 0  # they will tell the noise
    means: dict[str, Tensor] = {}
    for number in range(PASSES):
        squares = world.total((given * error**2).sum(0, keepdim=True))
        weight, draws = given / (squares / problem.size + 1e-3 * unit), Draws(problem, 0, 9, number)
        for term in biases:
            error -= term.draw(error, weight, draws)
        chain.draw(error, weight, draws)
        for key, value in chain.sample().items() if number >= BURN_IN else ():
            means[key] = means.get(key, 0) + value / (PASSES - BURN_IN)
    chain.publish(means)
