"""The transformer's loss: which items come next, and how they are rated."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from starcast.models.sequence import Sequence

DISCOUNT = 0.8  # of each further step ahead
NEVER = -1e4  # a logit


class Step(NamedTuple):
    """Tables are [windows, length + horizon]. `item` and `negative` index `items`."""

    items: Tensor
    item: Tensor
    level: Tensor
    time: Tensor
    real: Tensor  # false beyond the user's last rating
    slope: Tensor  # with the next, of the rating's log likelihood at the factorization's score
    curvature: Tensor
    first: Tensor  # [windows]: the ratings before each
    negative: Tensor  # [negatives]
    expected: Tensor  # the logarithm of how often each is drawn
    taken: Tensor  # [windows, negatives]: its place in the window, if the user has rated it


def loss(scorer: Sequence, step: Step, horizon: int) -> Tensor:
    """The sum over each rating, and each of the `horizon` ratings after it, of two terms.

    One is a sampled softmax, from which the items that the user has rated so far are left out.
    The other is the head's loss, to second order in the correction.
    """
    length, device = step.item.shape[1] - horizon, step.item.device
    table, prior = scorer.item_vectors(step.items), scorer.item_prior.index_select(0, step.items)
    own = embedding(step.item, table)
    state = scorer.transformer(
        own[:, :length], step.level[:, :length], step.time[:, :length], step.first
    )
    places, steps = torch.arange(length, device=device), torch.arange(horizon, device=device)

    def ahead(values: Tensor) -> Tensor:
        return values[:, 1:].unfold(1, horizon, 1)

    def dots(rows: Tensor) -> Tensor:
        band = (places[:, None] + 1 + steps).expand(len(rows), -1, -1)
        return (rows @ own.transpose(1, 2)).gather(2, band).to(prior)

    def of(values: Tensor, index: Tensor) -> Tensor:  # its gradient is summed in a fixed order
        return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])

    positive = (dots(state) + ahead(of(prior, step.item))).masked_fill(~ahead(step.real), NEVER)
    negative = linear(state, of(table, step.negative), of(prior, step.negative) - step.expected)
    negative = negative.to(prior).masked_fill(
        step.taken[:, None] <= places[:, None] + horizon, NEVER
    )
    total = torch.cat([negative.logsumexp(2, True), positive], 2).logsumexp(2, True)

    shift = scorer.correction(state)
    correction = dots(shift[..., :-1]) + shift[..., -1:]
    rating = (ahead(step.curvature) * correction / 2 - ahead(step.slope)) * correction
    discount = DISCOUNT**steps
    return (ahead(step.real) * (discount / discount.sum()) * (total - positive + rating)).sum()
