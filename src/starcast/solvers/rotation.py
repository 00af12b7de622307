"""SGD across processes. Each keeps its users, and blocks of items go round (Gemulla et al., 2011).

At any time the processes work on different users and different items, so no update is lost.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from starcast.kernels.interface import SgdRows
from starcast.models.model import Batch
from starcast.world import Route, World

TURNS = 16  # in an epoch, at least; an item that stays long with some users forgets the others


class Rotation:
    """`counts` are the ratings of each user row and each item row. One process has one block."""

    def __init__(self, world: World, counts: tuple[Tensor, Tensor]) -> None:
        self.world, self.counts, self.rounds = world, counts, 1
        if world.size > 1:
            self.rounds = -(-TURNS // world.size)
            self._owners = [self._dealt(own) for own in counts]
            self._rows = [
                [(owners == rank).nonzero()[:, 0] for rank in range(world.size)]
                for owners in self._owners
            ]

    def _dealt(self, counts: Tensor) -> Tensor:
        """To and fro in the order of their counts, so that all get about as many ratings."""
        turn = counts.argsort(descending=True, stable=True).argsort() % (2 * self.world.size)
        return turn.minimum(2 * self.world.size - 1 - turn).short()

    def blocks(self, rows: Batch) -> Iterator[tuple[Batch, tuple[Tensor, Tensor]]]:
        """The ratings of this process's users for each round and block of items, with counts."""
        if self.world.size == 1:
            yield rows, self.counts
            return
        route = Route(self.world, self._owners[0], rows.user)
        rows, (users, items) = rows._replace(time=None).apply(route), map(len, self.counts)
        del route
        cell = (
            torch.arange(self.rounds, dtype=torch.int16, device=rows.user.device) * self.world.size
        )
        cell = cell.repeat(rows.size // self.rounds + 1)[: rows.size]
        cell += self._owners[1].index_select(0, rows.item)
        for number in range(self.rounds * self.world.size):
            own = rows.take((cell == number).nonzero()[:, 0])
            yield own, (own.user.bincount(minlength=users), own.item.bincount(minlength=items))

    def turns(self, users: SgdRows, items: SgdRows, epoch: int) -> Iterator[int]:
        """Which of the `blocks` to work on at each turn. After the last, all have every row."""
        rank, size = self.world.rank, self.world.size
        for turn in range(self.rounds * size):
            if turn:
                self._hand_on(items, (rank + epoch + turn - 1) % size)
            yield turn // size * size + (rank + epoch + turn) % size
        if size > 1:
            last = [self._rows[1][(other + epoch - 1) % size] for other in range(size)]
            sides = (users, self._rows[0]), (items, last)
            self.world.exchange([(table, rows) for side, rows in sides for table in side[:2]])

    def _hand_on(self, items: SgdRows, block: int) -> None:
        """Send this block to the process before, and take the next from the one after."""
        rank, size = self.world.rank, self.world.size
        done, coming = self._rows[1][block], self._rows[1][(block + 1) % size]
        sent, received = [0] * size, [0] * size
        sent[rank - 1], received[(rank + 1) % size] = len(done), len(coming)
        rows = torch.column_stack([items.factors[done], items.bias[done]])
        rows = self.world.swap(rows, sent, received)
        items.factors[coming], items.bias[coming] = rows[:, :-1], rows[:, -1]
