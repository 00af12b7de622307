"""New users from their ratings, with the items held fixed.

A user's factors and bias are the mode of a normal prior times the head's likelihood. The prior is
learned from the model's own users, so it suits whichever solver trained them.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from starcast.data.history import History, Lists
from starcast.data.ratings import Ratings
from starcast.inference.catalogue import counted
from starcast.inference.trained import Trained
from starcast.models.factorization import Factorization
from starcast.models.heads import GaussianHead, Head, OrdinalHead, Score
from starcast.models.model import Batch, RatingModel, altered
from starcast.models.time_terms import Drift, Mood

PRIOR_USERS = 20_000  # at most so many teach the prior
RIDGE = 1.0
WIDENING = 2.5  # fitted users lie closer to the prior's mean than their true values do
NEWTON_STEPS = 3
NUDGE = 0.1  # of the score, for differences of the loss
LEVEL_RATINGS = 15.0  # imagined at each level, to steady a user's own cutpoints


def _features(watched: Tensor, counts: Tensor) -> Tensor:
    """What a user has watched, how much, and a constant."""
    counts = counts.clamp(min=1).float()[:, None]
    return torch.cat([watched[:, :-1] / counts.sqrt(), counts.log(), torch.ones_like(counts)], 1)


class Folding:
    """The prior: (factors, bias) = features @ slopes + root @ z, with z standard normal."""

    def __init__(self, trained: Trained) -> None:
        self.trained, self.scorer = trained, trained.factorization("folding users in")
        scorer, counts = self.scorer, torch.from_numpy(trained.catalogue.row_counts[0])
        rows = counts.nonzero()[:, 0].to(trained.device)
        rows = rows[:: -(-len(rows) // PRIOR_USERS)]
        counts = counts.to(trained.device)[rows]
        doubt = scorer.uncertainty.user_doubt[rows] if scorer.uncertainty else counts
        known = [scorer.user_factors[rows], scorer.user_bias[rows], (doubt + 1e-6).log()]
        targets = torch.column_stack(known).double()

        features = _features(trained.watching.user_factors[rows], counts).double()
        weight = counts.double()[:, None] / counts.sum()
        gram, rarity = features.T @ (features * weight), weight.square().sum()
        gram.diagonal()[:-2] += RIDGE * rarity * gram.diagonal()[:-2].sum() + 1e-12
        gram.diagonal()[-2] += rarity
        slopes = torch.linalg.solve(gram, features.T @ (targets * weight))
        rest = (targets - features @ slopes)[:, :-1]
        spread, axes = torch.linalg.eigh(WIDENING * rest.T @ (rest * weight))
        self.slopes, self.root = slopes.float(), (axes * spread.clamp(min=0).sqrt()).float()
        self.items = pad(scorer.item_factors, (0, 1), value=1) @ self.root

    def fold_in(self, ids: pa.Array, ratings: Ratings) -> Trained:
        """A model of these users alone. The rated items must be known."""
        trained, ratings = self.trained, ratings[np.argsort(ratings.user, kind="stable")]
        rated = Lists.of(ratings.user, ratings.item, len(ids) + 1)
        watching, batch = trained.watching.for_users(rated), Batch.of(ratings, trained.device)
        counts = torch.from_numpy(rated.counts).to(trained.device)
        model = self._of_unknown_users(len(counts), batch)
        if batch.size:
            prior = _features(watching.user_factors, counts) @ self.slopes
            self._fit(model, batch, prior, counts > 0, rated.starts.tolist())
        nothing = Lists(np.zeros_like(rated.starts), rated.members[:0])
        catalogue = replace(trained.catalogue, users=counted(ids, ratings.user))
        return Trained(model, watching, catalogue, History(rated, nothing, ids[:0]), trained.device)

    def _of_unknown_users(self, rows: int, batch: Batch) -> RatingModel:
        """The model with `rows` copies of the unknown user, and moods of zero for this batch."""

        def unknown(module: nn.Module) -> dict[str, Tensor]:
            own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
            tables = {name: table[-1:] for name, table in own if name.startswith("user_")}
            return {name: table.repeat_interleave(rows, 0) for name, table in tables.items()}

        old, head = self.scorer, self.trained.model.head
        drifts = nn.ModuleDict({side: d for side, d in old.drifts.items() if side == "item"})
        if "user" in old.drifts:
            drifts["user"] = Drift(rows).to(batch.user.device)
        moods = nn.ModuleList()
        for mood in old.moods:
            assert isinstance(mood, Mood)
            keys = mood.key(batch.user, batch.time) if batch.time is not None else mood.keys[:0]
            keys = pad(keys, (0, 1), value=rows << 32).unique()  # a mood needs at least one key
            moods.append(altered(mood, keys=keys, effect=mood.effect.new_zeros(len(keys))))
        scorer = altered(old, drifts=drifts, moods=moods, **unknown(old))
        if old.uncertainty:
            scorer.uncertainty = altered(old.uncertainty, **unknown(old.uncertainty))
        return RatingModel(scorer, altered(head, **unknown(head)))

    def _fit(
        self, model: RatingModel, batch: Batch, prior: Tensor, some: Tensor, starts: list[int]
    ) -> None:
        """Write the parameters of the users who have `some` ratings into the model."""
        scorer, head = model.scorer, model.head
        assert isinstance(scorer, Factorization)
        scorer.user_factors[some], scorer.user_bias[some] = prior[some, :-2], prior[some, -2]
        if scorer.uncertainty:
            scorer.uncertainty.user_doubt[some] = 0
        score, z = model(batch), prior.new_zeros(len(prior), len(self.root))
        moods = [] if batch.time is None else [m for m in scorer.moods if isinstance(m, Mood)]
        windows = [mood.find(batch.user, batch.time)[0] for mood in moods]  # type: ignore[arg-type]
        identity = torch.eye(len(self.root), device=z.device)

        for step in range(NEWTON_STEPS):
            if step == NEWTON_STEPS - 1 and isinstance(head, OrdinalHead):
                _adapt_cutpoints(head, score, batch)
            pull, weight = _derivatives(head, score, batch)
            for user, (first, last) in enumerate(pairwise(starts)):
                if first == last:
                    continue
                rows = slice(first, last)
                design = self.items.index_select(0, batch.item[rows])
                factor = torch.linalg.cholesky_ex(identity.addmm(design.T * weight[rows], design)).L
                move = torch.cholesky_solve((pull[rows] @ design - z[user])[:, None], factor)[:, 0]
                z[user] += move
                score.mean[rows] += (change := design @ move)
                pull[rows] -= weight[rows] * change
            for mood, window in zip(moods, windows, strict=True):
                variance = mood.variance * head.deviation(Score(z.new_ones(1))) ** 2
                slope, curve = (window.bincount(v, len(mood.keys)) for v in (pull, weight))
                move = (variance * slope - mood.effect) / (variance * curve + 1)
                mood.effect += move
                score.mean.add_(change := move[window])
                pull -= weight * change

        found = z @ self.root.T
        scorer.user_factors.add_(found[:, :-1])
        scorer.user_bias.add_(found[:, -1])
        if scorer.uncertainty:
            doubt = scorer.uncertainty.user_doubt
            doubt[some] = prior[some, -1].exp().minimum(doubt[-1])


def _derivatives(head: Head, score: Score, batch: Batch) -> tuple[Tensor, Tensor]:
    """The log likelihood's slope in each rating's score, and minus its curvature."""
    if isinstance(head, GaussianHead):
        weight = head.deviation(score) ** -2
        return (head.target(batch.rating) - score.mean) * weight, weight
    mean = torch.cat([score.mean - NUDGE, score.mean, score.mean + NUDGE])
    nudged = Score(mean, None if score.variance is None else score.variance.repeat(3))
    likelihood = head.log_likelihood(nudged, batch.rating.repeat(3), batch.user.repeat(3))
    below, at, above = likelihood.view(3, -1)
    slope = (above - below) / (2 * NUDGE)
    # Where the likelihood is nearly straight, a full Newton step would overshoot.
    return slope, ((2 * at - below - above) / NUDGE**2).maximum(slope.abs() / 4)


def _adapt_cutpoints(head: OrdinalHead, score: Score, batch: Batch) -> None:
    """Widen each user's gaps for the levels they use more than expected, and narrow the rest."""
    cutpoints, levels = head.user_cutpoints, head.scale.levels
    if cutpoints is None:
        return
    expected = -head.exceedance(score, batch.user).diff()
    observed = one_hot(head.level(batch.rating), levels)[:, 1:-1].float()
    start = cutpoints.new_full((len(cutpoints), levels - 2), LEVEL_RATINGS)
    used, due = (start.index_add(0, batch.user, counts) for counts in (observed, expected))
    moved = pad((cutpoints.diff() * used / due).cumsum(1), (1, 0))
    near = pad(used, (1, 0)) + pad(used, (0, 1))
    cutpoints.copy_(moved + ((cutpoints - moved) * near).sum(1, True) / near.sum(1, True))
