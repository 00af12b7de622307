"""What the circumstances of a rating add to its score."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn

from starcast.models.heads import Score

MAX_CROSSED = 1 << 25  # users and items times values


def pair_key(user: Tensor, item: Tensor) -> Tensor:
    return (user.long() << 32) + item


class ContextEffects(nn.Module):
    """The sum over a rating's contexts c of own[c] + user_effect[u, c] + item_effect[i, c].

    `slot` gives a context's column in those two tables; column 0 is empty. Where pairs are rated
    again and again, each fitted pair has an effect too, and any other has its variance instead.
    A pair without a context has the `usual` one, which is "not known" unless a caller sets it.
    """

    own: Tensor
    slot: Tensor
    usual: Tensor
    user_effect: Tensor
    item_effect: Tensor
    pairs: Tensor
    pair_effect: Tensor
    pair_variance: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ContextEffects.__annotations__:
            self.register_buffer(name, state[name])

    @classmethod
    def blank(cls, starts: list[int], users: int, items: int) -> "ContextEffects":
        """Contexts get columns in the two tables for as long as there is room."""
        slot, used = torch.zeros(starts[-1], dtype=torch.int64), 1
        for start, stop in pairwise(starts):
            if (used + stop - start) * (users + items) <= MAX_CROSSED:
                slot[start:stop] = torch.arange(used, used := used + stop - start)
        shapes = {"own": [starts[-1]], "user_effect": [users, used], "item_effect": [items, used]}
        state = {
            name: torch.zeros(shape)
            for name, shape in (shapes | {"pair_effect": [0], "pair_variance": []}).items()
        }
        return cls(
            state
            | {"slot": slot, "usual": slot.new_zeros(len(starts) - 1), "pairs": slot.new_zeros(0)}
        )

    def without_pairs(self) -> "ContextEffects":
        """For an export, since they list who rated what."""
        return ContextEffects(
            self.state_dict()
            | {"pairs": self.pairs[:0].clone(), "pair_effect": self.pair_effect[:0].clone()}
        )

    def terms(self, user: Tensor, item: Tensor, context: Tensor | None) -> Tensor:
        """[pairs, contexts]"""
        context = self.usual[None] if context is None else context.long()
        slot = self.slot[context]
        crossed = (
            self.user_effect[user.long()[:, None], slot]
            + self.item_effect[item.long()[:, None], slot]
        )
        return self.own[context] + crossed

    def forward(self, score: Score, user: Tensor, item: Tensor, context: Tensor | None) -> Score:
        mean, unknown = score.mean + self.terms(user, item, context).sum(1), self.pair_variance
        if len(self.pairs):
            key = pair_key(user, item)
            at = torch.searchsorted(self.pairs, key).clamp(max=len(self.pairs) - 1)
            known = self.pairs[at] == key
            mean, unknown = mean + self.pair_effect[at] * known, unknown * ~known
        return Score(mean, None if score.variance is None else score.variance + unknown)
