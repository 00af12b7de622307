"""A small neural scorer, written against the public contract alone: a pattern for your own."""

import torch
from torch import Tensor, nn


class Neural(nn.Module):
    """score = b_user + b_item + p . q + MLP(p, q, p * q), after NeuMF (He et al., 2017).

    In training, a share `forget` of the ids is replaced by the last row, which so learns to stand
    for unknown ones.
    """

    uses_time = False

    def __init__(
        self, users: int, items: int, width: int, dropout: float, forget: float, l2: float
    ) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(users, width + 1), nn.Embedding(items, width + 1)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.01)
        self.dropout, self.forget, self.l2 = nn.Dropout(dropout), forget, l2
        self.mlp = nn.Sequential(nn.Linear(3 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def _rows(self, table: nn.Embedding, index: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            forgotten = torch.rand(index.shape, device=index.device) < self.forget
            index = index.masked_fill(forgotten, table.num_embeddings - 1)
        rows = table(index)
        return rows[:, 0], self.dropout(rows[:, 1:])

    def forward(self, user: Tensor, item: Tensor, time: Tensor | None) -> Tensor:
        (user_bias, p), (item_bias, q) = self._rows(self.users, user), self._rows(self.items, item)
        both = p * q
        return user_bias + item_bias + both.sum(1) + self.mlp(torch.cat([p, q, both], 1))[:, 0]

    def penalty(self) -> Tensor:
        return self.l2 / 2 * (self.users.weight.square().sum() + self.items.weight.square().sum())

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.users.weight[:, 1:], self.items.weight[:, 1:]
