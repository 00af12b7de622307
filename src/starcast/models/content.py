"""The content model: a user's or an item's parameters, as far as its features tell them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from starcast.data.schema import Block, Feature, Features, schema_bytes, schema_from, take
from starcast.models.ridge import Ridge, product

MOST_ROWS = 20_000  # the most rated ones teach it
LEAST_ROWS = 20
EMPHASIS = 1.25  # a row counts as its ratings to this power: they are many, and its values sure


class Content(nn.Module):
    """parameters = intercept + sum over features of block @ slopes. It stays on the CPU.

    `worth[f]` is the share of the variance that feature f explains in held-out rows: of the bias,
    and of the taste. `terms[row, f]` is its part of the bias of each row that the model has.
    """

    stored_schema: Tensor
    intercept: Tensor
    slopes: Tensor
    worth: Tensor
    terms: Tensor

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in Content.__annotations__:
            self.register_buffer(name, state[name])
        self.schema = schema_from(self.stored_schema.numpy())

    @classmethod
    def fit(
        cls, features: Features, counts: np.ndarray, groups: Sequence[tuple[Tensor, Tensor]]
    ) -> "Content | None":
        """Each group is some parameters of every row, and a few numbers to judge them by."""
        rows = np.argsort(-counts, kind="stable")[: min(MOST_ROWS, np.count_nonzero(counts))]
        if len(rows) < LEAST_ROWS or not features.schema:
            return None
        weight = torch.from_numpy(counts[rows] ** EMPHASIS).float()
        ridge, solutions, worth = (
            Ridge([take(own, rows) for own in features.blocks], weight),
            [],
            [],
        )
        for parameters, judged in groups:
            centred = [
                own[rows] - weight @ own[rows] / weight.sum() for own in (parameters, judged)
            ]
            theta, explained = ridge.variances(centred[1])
            intercept, slopes = ridge.solve(theta, centred[0])
            solutions.append((intercept + (parameters[rows] - centred[0])[0], slopes))
            worth.append(explained)
        slopes = [torch.cat(own, 1) for own in zip(*(own for _, own in solutions), strict=True)]
        # A feature that is of no use keeps its name, and nothing else.
        schema = [
            f if own.any() else Feature(f.name, f.kind)
            for f, own in zip(features.schema, slopes, strict=True)
        ]
        terms = [
            product(block, own[:, :1]) for block, own in zip(features.blocks, slopes, strict=True)
        ]
        state = {
            "stored_schema": torch.from_numpy(schema_bytes(schema)),
            "intercept": torch.cat([own for own, _ in solutions]),
            "slopes": torch.cat(
                [own[: len(f.values)] for f, own in zip(schema, slopes, strict=True)]
            ),
            "worth": torch.stack(worth, 1).clamp(min=0),
            "terms": torch.cat([own - weight @ own[rows] / weight.sum() for own in terms], 1),
        }
        return cls(state)

    def forward(self, blocks: Sequence[Block | None], rows: int) -> Tensor:
        """A feature without values needs no block."""
        total = self.intercept.repeat(rows, 1)
        for block, own in zip(
            blocks, self.slopes.split([len(f.values) for f in self.schema]), strict=True
        ):
            if len(own) and block is not None:
                total += product(block, own)
        return total
