"""Weighing the transformer against the factorization, on the validation rows."""

import torch
from torch import Tensor

from starcast.models.heads import Score
from starcast.models.sequence import Sequence
from starcast.solvers.base import Problem

ROWS = 1 << 17
EVIDENCE = 2.0  # a weight loses the share of itself that is this over its squared z-score
DOUBT = 2.0  # standard errors that are taken off a gain in NDCG
# For the lists, the powers of the exposure model and of the next-item softmax.
BLENDS = ((1.0, 0.0), (1.0, 0.3), (0.6, 0.6), (0.3, 1.0))


@torch.no_grad()
def weigh(problem: Problem, scorer: Sequence, states: Tensor) -> None:
    """Set `scorer.weights`. Leaving the transformer out is among the choices for both outputs."""

    def publish(at: slice, values: Tensor | tuple[float, float]) -> None:
        scorer.weights[at] = torch.as_tensor(values).to(scorer.weights)
        scorer.publish(states)

    model, unseen, world = problem.model, problem.unseen, problem.world
    assert unseen is not None and problem.judge is not None
    if model.head.scale.rated:
        rows, scores = unseen.take(slice(None, None, unseen.size // ROWS + 1)), []
        for weights in ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0)):
            publish(slice(2), weights)
            scores.append(model.scores(rows))
        base, user = scores[0], rows.user.long()
        error = rows.rating - (plain := model.head.predict(base, user))
        moved = (Score(base.mean.lerp(own.mean, 0.1), base.variance) for own in scores[1:])
        design = torch.stack([(model.head.predict(own, user) - plain) * 10 for own in moved], 1)
        inverse = torch.linalg.inv_ex(design.T @ design + torch.eye(2, device=user.device)).inverse
        best = inverse @ (design.T @ error)
        # A user's errors go together, so the variance is summed by user.
        pulls = design.new_zeros(len(states), 2).index_add_(0, user, design * error[:, None])
        variance = (pulls @ inverse).square().sum(0)
        best *= (1 - EVIDENCE * variance / best.square().clamp(min=1e-12)).clamp(min=0)
        publish(slice(2), world.first(best.cpu()))

    found = []
    for blend in BLENDS:
        publish(slice(2, 4), blend)
        found.append(problem.judge())
    gains = [own - found[0] for own in found]
    sure = [own.mean() - DOUBT * own.std() / len(own) ** 0.5 if len(own) else 0 for own in gains]
    publish(slice(2, 4), BLENDS[world.first(sure.index(max(sure)))])
