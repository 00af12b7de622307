"""The objective that `sgd` and `autograd` share.

    sum over ratings of [ loss + l2_user/2 |p|^2 + l2_item/2 |q|^2 + l1_user |p|_1 + l1_item |q|_1 ]
      + l2_row/2 (|P|^2 + |Q|^2) + l2_bias/2 (|b_user|^2 + |b_item|^2 + |b_year|^2 + |b_genre|^2)

Penalties are stated for scores in standard units: a bias is divided by the head's `unit` and a
factor by its square root. So one value has about the same effect under every head and scale.
"""

from dataclasses import dataclass

from starcast.errors import require_at_least
from starcast.models.contracts import Costs


@dataclass
class Penalty:
    l2_user: float
    l2_item: float
    l1_user: float
    l1_item: float
    l2_row: float
    l2_bias: float

    def __post_init__(self) -> None:
        require_at_least(0, "solver", **{k: getattr(self, k) for k in Penalty.__annotations__})


def costs(penalty: Penalty, unit: float) -> tuple[Costs, Costs]:
    """For the users and for the items."""
    once = penalty.l2_row / unit, penalty.l2_bias / unit**2
    return (
        Costs(penalty.l2_user / unit, penalty.l1_user / unit**0.5, *once),
        Costs(penalty.l2_item / unit, penalty.l1_item / unit**0.5, *once),
    )
