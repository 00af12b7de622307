"""The parameters of a user of whom nothing is known."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.models.factorization import Factorization
from starcast.models.heads import Head
from starcast.models.linalg import cross
from starcast.models.model import Batch

STEPS = 2
NUDGE = 0.05  # of a score, to find the prediction's slope
RIDGE = 1.0


def fit_newcomer(scorer: Factorization, head: Head, rows: Batch, unrated: Tensor) -> None:
    """Give the `unrated` users the factors and the bias that best predict everyone's `rows`.

    The mean of the users would be too low, since people rate what suits their taste. The targets
    are the model's own predictions, which are less noisy than the ratings.
    """
    user, item = rows.user.long(), rows.item.long()
    items, place = item.unique(return_inverse=True)
    [targets] = rows.map(
        lambda at: (head.predict(scorer(user[at], item[at], rows.take(at).time), user[at]),)
    )
    counts, sums = place.bincount(), targets.new_zeros(len(items)).index_add_(0, place, targets)
    design = pad(scorer.item_factors[items], (0, 1), value=scorer.user_bias.requires_grad)
    ridge = RIDGE * torch.eye(design.shape[1], device=item.device)
    unit, nobody = (head.scale.high - head.scale.low) / 4, unrated[-1].expand(len(items))
    for _ in range(STEPS):  # of the Gauss-Newton method
        score = scorer(nobody, items)
        now = head.predict(score, nobody)
        nudged = head.predict(score._replace(mean=score.mean + NUDGE), nobody)
        slopes = design * ((nudged - now) / NUDGE / unit)[:, None]
        gram = cross(slopes * counts[:, None], slopes) + ridge
        move = torch.linalg.solve_ex(gram, cross(slopes, (sums - counts * now)[:, None] / unit))
        scorer.user_factors[unrated] += move.result[:-1, 0].float()
        scorer.user_bias[unrated] += move.result[-1, 0].float()
