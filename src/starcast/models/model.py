"""A scorer joined to a head, and the tensors they work on."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from starcast.data.ratings import Ratings
from starcast.errors import StarcastError
from starcast.models.context import ContextEffects
from starcast.models.heads import Head, Score
from starcast.threads import parallel_map, spans

type Arguments = dict[str, Any]
FEW_SPANS = 8


class Batch(NamedTuple):
    """`Ratings` as tensors on one device."""

    user: Tensor
    item: Tensor
    rating: Tensor
    time: Tensor | None
    context: Tensor | None = None
    weight: Tensor | None = None

    @classmethod
    def of(cls, ratings: Ratings, device: torch.device) -> "Batch":
        def move(array: Any) -> Tensor:
            return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=device)

        return cls(*vars(ratings).values()).apply(move)

    def ratings(self) -> Ratings:
        return Ratings(*(None if own is None else own.cpu().numpy() for own in self))  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return len(self.user)

    def take(self, rows: Tensor | slice) -> "Batch":
        return self.apply(lambda column: column[rows])

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """With a function of each column in its place."""
        return Batch(*(None if own is None else function(own) for own in self))  # type: ignore[arg-type]

    def map(self, function: Callable[[slice], tuple[Tensor, ...]]) -> list[Tensor]:
        """Apply without gradients to spans that fit the CPU's cache or fill a GPU, and join."""
        parts = spans(self.size, 1 << 19 if self.user.is_cuda else 1 << 15) or [slice(0)]
        function = torch.no_grad()(function)
        if len(parts) <= FEW_SPANS:
            return [torch.cat(own) for own in zip(*parallel_map(function, parts), strict=True)]
        # Many small results, kept between large temporaries, would leave the heap full of holes.
        first, last = parallel_map(function, [parts[0], parts[-1]])
        outs = [
            a.new_empty(len(a) * (len(parts) - 1) + len(b), *a.shape[1:])
            for a, b in zip(first, last, strict=True)
        ]

        def fill(n: int) -> None:
            results = first if n == 0 else last if n + 1 == len(parts) else function(parts[n])
            for out, own, full in zip(outs, results, first, strict=True):
                out[n * len(full) :][: len(own)] = own

        parallel_map(fill, range(len(parts)))
        return outs


class RatingModel(nn.Module):
    """`scorer(user, item, time)` gives a `Score`, or only its mean, which `head` interprets.

    `arguments` holds, under "scorer" and "head", the plain settings that each was built with.
    The effects of the `context`, if there is one, are added to any scorer's score.
    """

    def __init__(self, scorer: nn.Module, head: Head, arguments: Arguments | None = None) -> None:
        super().__init__()
        self.scorer, self.head, self.arguments = scorer, head, arguments or {}
        self.context: ContextEffects | None = None

    @property
    def device(self) -> torch.device:
        return self.head.noise.device

    @property
    def uses_time(self) -> bool:
        return getattr(self.scorer, "uses_time", True)

    def without_pairs(self) -> "RatingModel":
        return altered(self, context=self.context.without_pairs()) if self.context else self

    def forward(self, batch: Batch) -> Score:
        score = self.scorer(batch.user.long(), batch.item.long(), batch.time)
        score = Score(score) if isinstance(score, Tensor) else Score(*score)
        if score.mean.dim() != 1:
            raise StarcastError(
                f"{type(self.scorer).__name__}.forward must return one score for each pair, of "
                f"shape [{batch.size}], not {list(score.mean.shape)}"
            )
        # Under mixed precision, the head still works in its own.
        score = Score(*(own.to(self.head.noise.dtype) for own in score if own is not None))
        return self.context(score, batch.user, batch.item, batch.context) if self.context else score

    def scores(self, batch: Batch) -> Score:
        """Without gradients or dropout, for a batch of any size."""
        modes = [module for module in self.modules() if module.training]
        try:
            for module in modes:
                module.training = False
            if getattr(self.scorer, "takes_whole_batches", False):
                with torch.no_grad():
                    return self(batch)
            return Score(
                *batch.map(lambda rows: tuple(s for s in self(batch.take(rows)) if s is not None))
            )
        finally:
            for module in modes:
                module.training = True


def altered[Module: nn.Module](module: Module, **parts: Tensor | nn.Module) -> Module:
    """A copy of a module with some parts replaced. It shares the tensors of the others."""
    twin = copy.copy(module)
    vars(twin).update({k: v.copy() for k, v in vars(module).items() if isinstance(v, dict)})
    for name, part in parts.items():
        if name in module._parameters and isinstance(part, Tensor):
            traced = (
                torch.compiler.is_exporting()
            )  # a new Parameter would be cut off from the graph
            twin._parameters[name] = part if traced else nn.Parameter(part, False)  # type: ignore[assignment]
        else:
            setattr(twin, name, part)
    return twin


def _tables_of(prefix: str, module: nn.Module, rows: Tensor) -> dict[str, Tensor]:
    """These rows of a module's own tensors that have names with this prefix."""
    own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return {name: table[rows] for name, table in own if name.startswith(prefix)}


def with_rows[Module: nn.Module](
    side: str, module: Module, rows: Tensor, whole: bool = False
) -> Module:
    """A built-in module with only these rows of "user" or "item", in this order, also in its parts.

    A side's tables are those whose name starts with it, and all those of a part named after it.
    """
    own = altered(module, **_tables_of("" if whole else f"{side}_", module, rows))
    for name, part in module.named_children():
        own.add_module(name, with_rows(side, part, rows, name == side))
    return own
