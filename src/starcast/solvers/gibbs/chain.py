"""One pass of the Gibbs sampler.

    latent(u, i) ~ N(score(u, i), 1 / (precision * user precision * item precision))

The Gaussian head observes the latent value; the ordinal head observes the interval it lies in.
"""

from functools import partial

import torch
from torch import Tensor, nn

from starcast.solvers.context import ContextChain
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.cutpoints import Cutpoints
from starcast.solvers.gibbs.layout import Shard, Transposition
from starcast.solvers.gibbs.side import Side
from starcast.threads import parallel_map


class Chain(nn.Module):
    """Ratings are listed by user; `by_item` reorders that list by item.

    Across processes a pass takes three collectives: the users, the errors, and the items.

    `observed` is the latent values themselves, or the cutpoints that know their levels.
    """

    precision: Tensor

    def __init__(
        self,
        users: Side,
        items: Side,
        by_item: Transposition,
        observed: Tensor | Cutpoints,
        context: ContextChain | None = None,
        weight: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.context = context
        self._weights = {} if weight is None else {users: weight, items: by_item(weight)}
        self.users, self.items, self.by_item = users, items, by_item
        self.cutpoints = observed if isinstance(observed, Cutpoints) else None
        self.latent = observed if isinstance(observed, Tensor) else None
        self.register_buffer("precision", torch.ones(1, device=users.factors.device))
        self._errors = self.precision.new_empty(
            len(users.layout.other)
        )  # kept, as fresh memory is slow

    def iterate(self, with_priors: bool, draws: Draws) -> None:
        users, items, cutpoints = self.users, self.items, self.cutpoints
        if with_priors:
            updates = users.prior_updates() + items.prior_updates()
            updates += [cutpoints.update_priors] if cutpoints else []
            parallel_map(lambda n: updates[n](draws.apart(2, n)), range(len(updates)))

        size, errors = users.layout.size, self._errors
        offset = self.context.offset() if self.context else None
        users.layout.each(partial(self._update_users, errors, offset, draws))
        if self.context:
            weights = (self._weight(shard, users, items) for shard in users.layout.shards)
            self.context.draw(errors, torch.cat([errors[:0], *weights]), draws)
        users.exchange(*([cutpoints.log_gaps] if cutpoints and cutpoints.personal else []))

        errors = self.by_item.route(errors)
        items.layout.each(partial(self._update_items, errors, draws))
        items.exchange(items.sums)

        squares = items.sums[:, 2].sum() / self.precision
        shape = torch.full_like(self.precision, 1 + size / 2)
        precision = draws.gamma(shape) / (1 + squares / 2)
        items.sums *= precision / self.precision
        self.precision = precision
        items.update_tied(draws)

    def _weight(self, shard: Shard, own: Side, other: Side) -> Tensor:
        shared = own.precision[shard.rows] * self.precision
        weight = own.passes.weights(shard.runs, shared, shard.groups.other, other.precision)
        return weight.mul_(self._weights[own][shard.ratings]) if self._weights else weight

    def _update_users(
        self, errors: Tensor, offset: Tensor | None, draws: Draws, shard: Shard
    ) -> None:
        users, items, draws = self.users, self.items, draws.apart(0, shard.rows.start)
        score = users.kernel.dots(shard.groups, users.factors[shard.rows], items.factors)
        for effect in (*users.effects.values(), *items.effects.values()):
            effect.add_by_user(score, shard, users.passes)
        if offset is not None:
            score += offset[shard.ratings]
        weight = self._weight(shard, users, items)
        if self.cutpoints:
            error = self.cutpoints.draw_errors(shard, score, weight, draws, users.passes)
        else:
            assert self.latent is not None
            error = self.latent[shard.ratings] - score
        users.update(shard, items, weight, error, draws)
        errors[shard.ratings] = error

    def _update_items(self, errors: Tensor, draws: Draws, shard: Shard) -> None:
        error = errors.new_zeros(len(order := self.by_item.order[shard.ratings]))
        self.items.passes.add_term(error, order, errors, None)
        weight = self._weight(shard, self.items, self.users)
        self.items.update(shard, self.users, weight, error, draws.apart(1, shard.rows.start))
