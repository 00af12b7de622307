"""The processes that train one model, and what they send each other.

With several processes, all must make the same calls in the same order. With one, nothing is sent
or copied, and PyTorch is not even imported.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Values = TypeVar("Values", bound=Any)  # an array or a tensor


def _send[Sent: Any](collective: str, values: Sent, rows: int | None, *more: Any) -> Sent:
    """Call a collective on `values`, which gives so many `rows`; None works in place on a copy."""
    import torch

    array = isinstance(values, np.ndarray)
    given = torch.from_numpy(np.require(values, requirements=["C", "W"])) if array else values
    sent = given.cuda() if torch.distributed.get_backend() == "nccl" else given
    if rows is None:
        getattr(torch.distributed, collective)(out := sent.clone(), *more)
    else:
        out = sent.new_empty(rows, *sent.shape[1:])
        places = [*out.split(len(sent))] if collective == "all_gather" else out
        getattr(torch.distributed, collective)(places, sent.contiguous(), *more)
    return out.cpu().numpy() if array else out.to(given.device)  # type: ignore[return-value]


@dataclass(frozen=True)
class World:
    """This process's place among them. A *share* is a run of consecutive entries of a list."""

    rank: int = 0
    size: int = 1

    def share(self, count: int, rank: int | None = None) -> slice:
        """The part of `range(count)` that a process takes; by default this one."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def each[Value](self, value: Value) -> list[Value]:
        """Every process's value, which should be small."""
        found = [value] * self.size
        if self.size > 1:
            from torch.distributed import all_gather_object

            all_gather_object(found, value)
        return found

    def first[Value](self, value: Value) -> Value:
        """The first process's value."""
        return self.each(None if self.rank else value)[0]  # type: ignore[return-value]

    def span(self, count: int) -> tuple[slice, int]:
        """Where this process's `count` entries lie in the whole list, and that list's length."""
        ends = [0, *accumulate(self.each(count))]
        return slice(ends[self.rank], ends[self.rank + 1]), ends[-1]

    def total(self, values: Values, operation: str = "SUM") -> Values:
        """Entry by entry: the SUM, the MIN or the MAX over the processes."""
        if self.size == 1:
            return values
        from torch.distributed import ReduceOp

        return _send("all_reduce", values, None, getattr(ReduceOp, operation))

    def swap(self, values: Values, sent: Sequence[int], received: Sequence[int]) -> Values:
        """Send consecutive runs of these lengths to the processes in turn, and join what comes."""
        if self.size == 1:
            return values
        return _send("all_to_all_single", values, sum(received), [*received], [*sent])

    def reshared(self, values: Values, lengths: Sequence[int] | None = None) -> Values:
        """The same list, cut into shares of these lengths; by default into equal ones."""
        before = np.cumsum([0, *self.each(len(values))])
        equal = before[-1] * np.arange(self.size + 1) // self.size
        after = equal if lengths is None else np.cumsum([0, *lengths])
        sent, received = (
            np.diff(other.clip(*own[self.rank : self.rank + 2])).tolist()
            for own, other in ((before, after), (after, before))
        )
        return self.swap(values, sent, received)

    def at_first(self, values: Values) -> Values:
        """The whole list in the first process, and nothing in the others."""
        return self.reshared(values, [self.span(len(values))[1], *[0] * (self.size - 1)])

    def joined(self, values: Values) -> Values:
        """The whole list, in every process."""
        if self.size == 1:
            return values
        import torch

        counts, own = self.each(len(values)), torch.as_tensor(values)
        whole = own.new_empty(sum(counts), *own.shape[1:])
        ends = [0, *accumulate(counts)]
        shares = [slice(ends[rank], ends[rank + 1]) for rank in range(self.size)]
        whole[shares[self.rank]] = own
        self.exchange([(whole, shares)])
        return whole.numpy() if isinstance(values, np.ndarray) else whole  # type: ignore[return-value]

    def exchange(self, tables: Sequence[tuple[Tensor, Sequence[slice | Tensor]]]) -> None:
        """Copy everywhere the rows that each process owns of each table, in one collective."""
        if self.size == 1:
            return
        import torch

        def length(table: Tensor, rows: slice | Tensor) -> int:
            count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
            return count * table.shape[1:].numel()

        lengths = [[length(t, owned[rank]) for t, owned in tables] for rank in range(self.size)]
        room = max(1, *map(sum, lengths))
        own = [table[owned[self.rank]].reshape(-1) for table, owned in tables]
        packed = torch.cat([*own, own[0].new_empty(room - sum(lengths[self.rank]))])
        del own
        arrived = _send("all_gather", packed, room * self.size).view(self.size, room)
        for rank, sizes in enumerate(lengths):
            parts = arrived[rank, : sum(sizes)].split(sizes)
            for (table, owned), part in zip(tables, parts, strict=True):
                if len(part):
                    table[owned[rank]] = part.view(-1, *table.shape[1:])


class Route:
    """Takes entry n of a list to the process `owners[index[n]]`. Entries keep their order."""

    def __init__(self, world: World, owners: Values, index: Values) -> None:
        self.world = world
        if world.size > 1:
            import torch

            owner = torch.as_tensor(owners).short().index_select(0, torch.as_tensor(index))
            rows = [(owner == rank).nonzero()[:, 0].int() for rank in range(world.size)]
            self._order, self._sent = torch.cat(rows), [len(own) for own in rows]
            self._received = [sent[world.rank] for sent in world.each(self._sent)]

    def __call__(self, values: Values) -> Values:
        if self.world.size == 1:
            return values
        if isinstance(values, np.ndarray):
            import torch

            return self(torch.from_numpy(values)).numpy()  # type: ignore[return-value]
        return self.world.swap(values.index_select(0, self._order), self._sent, self._received)

    def back(self, values: np.ndarray) -> np.ndarray:
        """One value for each entry that arrived here, to where that entry came from."""
        if self.world.size == 1:
            return values
        out = np.empty(len(self._order), values.dtype)
        out[self._order.numpy()] = self.world.swap(values, self._received, self._sent)
        return out


def owners_by_count(counts: np.ndarray, world: World) -> np.ndarray:
    """Runs of consecutive rows, one for each process, with about equal sums of these counts."""
    return ((counts.cumsum() - counts) * world.size // (counts.sum() + 1)).astype(np.int16)
