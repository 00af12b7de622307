"""New users from their ratings, with the items held fixed.

A user's factors and bias are the mode of a normal prior times the head's likelihood. The prior is
learned from the model's own users, so it suits whichever solver trained them. A user whom
the model knows starts from their fitted values, held there by the weight of their earlier ratings.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from starcast.data.history import Csr, History
from starcast.data.values import index_of
from starcast.inference.newcomers import NewRatings
from starcast.inference.trained import Trained, UserPrior
from starcast.models.exposure import Exposure
from starcast.models.factorization import Factorization
from starcast.models.heads import Head, Score
from starcast.models.linalg import solve_definite
from starcast.models.model import Batch, RatingModel, altered, with_rows
from starcast.models.sequence import Sequence
from starcast.models.time_terms import WindowBias

PRIOR_USERS = 20_000  # at most so many teach the prior
RIDGE = 1.0
WIDENING = 2.5  # fitted users lie closer to the prior's mean than their true values do
STAND_INS = 256
NEWTON_STEPS = 3


def _features(watched: Tensor, counts: Tensor) -> Tensor:
    """What a user has watched, how much, and a constant."""
    counts = counts.clamp(min=1).float()[:, None]
    return torch.cat([watched[:, :-1] / counts.sqrt(), counts.log(), torch.ones_like(counts)], 1)


def learn_prior(trained: Trained) -> UserPrior:
    scorer = trained.factorization("folding users in")
    counts = torch.from_numpy(trained.catalogue.row_counts[0]).to(trained.device)
    rows = counts.nonzero()[:, 0]
    rows = rows[:: -(-len(rows) // PRIOR_USERS)]
    counts = counts[rows]
    posterior = scorer.uncertainty.user_variance[rows] if scorer.uncertainty else counts
    known = [scorer.user_factors[rows], scorer.user_bias[rows], (posterior + 1e-6).log()]
    targets = torch.column_stack(known).double()

    features = _features(trained.exposure.user_factors[rows], counts).double()
    weight = counts.double()[:, None] / counts.sum()
    gram, rarity = features.T @ (features * weight), weight.square().sum()
    gram.diagonal()[:-2] += RIDGE * rarity * gram.diagonal()[:-2].sum() + 1e-12
    gram.diagonal()[-2] += rarity
    slopes = torch.linalg.solve(gram, features.T @ (targets * weight))
    rest = (targets - features @ slopes)[:, :-1]
    spread, axes = torch.linalg.eigh(WIDENING * rest.T @ (rest * weight))
    return UserPrior(slopes.float(), (axes * spread.clamp(min=0).sqrt()).float())


class _Past(NamedTuple):
    """What the model has already learned from each user: the ratings that are not given again."""

    items: Csr  # as far as the model holds them
    counts: np.ndarray
    share: np.ndarray  # of all that it learned from the user


class Folding:
    """Unless the ratings are `timed`, it works as an export does, which has no time terms."""

    def __init__(self, trained: Trained, timed: bool) -> None:
        self.scorer = trained.factorization("folding users in")
        if not timed and (self.scorer.drifts or self.scorer.window_biases):
            self.scorer = self.scorer.without_time_terms()
            trained = replace(trained, model=altered(trained.model, scorer=self.scorer))
        self.trained = trained
        self.slopes, self.root = trained.prior or learn_prior(trained)
        self.items = pad(self.scorer.item_factors, (0, 1), value=1) @ self.root

    def fold_in(self, new: NewRatings) -> Trained:
        """A model of these users alone. One whom the model knows keeps what it knows of them."""
        trained, catalogue, history = self.trained, self.trained.catalogue, self.trained.history
        ratings, rows = new.ratings[np.argsort(new.ratings.user, kind="stable")], len(new.ids) + 1
        old = np.full(rows, len(catalogue.users))
        given = Csr.of(ratings.user, ratings.item, rows)
        fitted = held_out = Csr.empty(rows)
        if new.named:
            old[:-1] = index_of(new.ids, catalogue.ids[0])
            if history:
                own = np.append(history.rows(new.ids, old[:-1]), old[-1])
                fitted, held_out = history.fitted[own], history.held_out[own]

        before, rated = catalogue.row_counts[0][old], fitted | given
        unlisted = before - fitted.counts
        kept = rated.counts + unlisted - given.counts
        watched = trained.exposure_factors(old, rated, unlisted)
        counts = torch.from_numpy(rated.counts + unlisted).to(trained.device)
        batch = Batch.of(ratings, trained.device)
        model = self._of_users(torch.from_numpy(old).to(trained.device), batch)
        if isinstance(model.scorer, Sequence):  # the factorization is fitted without it
            model.scorer.user_shift.zero_()
        if batch.size and model.head.scale.rated:
            past = _Past(fitted, kept, kept / before.clip(min=1))
            spans = {
                u: slice(*given.starts[u : u + 2]) for u in np.flatnonzero(given.counts).tolist()
            }
            self._fit(model, batch, _features(watched, counts) @ self.slopes, spans, past)
        if isinstance(model.scorer, Sequence):
            model.scorer.take_in(batch)
        users = pa.table({"id": new.ids, "ratings": counts[:-1].cpu().numpy()})
        return Trained(
            model,
            Exposure(watched, trained.exposure.item_factors, trained.exposure.evidence),
            replace(catalogue, users=users),
            History(rated, held_out | new.seen, new.ids[:0]),
            trained.device,
            UserPrior(self.slopes, self.root),
            {side: own for side, own in trained.content.items() if side == "item"},
        )

    def fit_newcomer(
        self, model: RatingModel, batch: Batch, watched: Tensor, count: Tensor
    ) -> None:
        """For a model of one user, who had no ratings. It can be traced."""
        past = _Past(Csr.empty(1), np.zeros(1, int), np.zeros(1))
        self._fit(model, batch, _features(watched, count) @ self.slopes, {0: slice(None)}, past)

    def _of_users(self, rows: Tensor, batch: Batch) -> RatingModel:
        """The model of these rows, with window biases of zero for this batch."""
        model = with_rows("user", self.trained.model, rows).without_pairs()
        scorer = cast(Factorization, model.scorer)
        scorer.window_biases = nn.ModuleList()
        for bias in self.scorer.window_biases:
            assert isinstance(bias, WindowBias)
            keys = bias.key(batch.user, batch.time) if batch.time is not None else bias.keys[:0]
            keys = pad(keys, (0, 1), value=len(rows) << 32).unique()  # a window bias needs a key
            scorer.window_biases.append(
                altered(bias, keys=keys, effect=bias.effect.new_zeros(len(keys)))
            )
        return model

    def _precision(self, model: RatingModel, user: int, past: _Past) -> Tensor:
        """The prior's, plus the information in the user's earlier ratings.

        Their values are not stored, so the predicted ones stand in; and the most rated items stand
        in where the model does not hold who rated what.
        """
        identity = torch.eye(len(self.root), device=self.root.device)
        if not past.counts[user]:
            return identity
        items = past.items[np.array([user])].members
        if not len(items):
            items = np.argsort(-self.trained.catalogue.row_counts[1])[:STAND_INS]
        item = torch.from_numpy(items).to(identity.device)
        batch = Batch(torch.full_like(item, user), item, item, None)
        score = model(batch)
        batch = batch._replace(rating=model.head.predict(score, batch.user))
        weight = _derivatives(model.head, score, batch)[1] * (past.counts[user] / len(items))
        return identity.addmm(self.items[item].T * weight, self.items[item])

    def _fit(
        self, model: RatingModel, batch: Batch, prior: Tensor, given: dict[int, slice], past: _Past
    ) -> None:
        """Write the parameters of the users who were `given` rows of the batch into the model."""
        scorer, head = cast(Factorization, model.scorer), model.head
        chosen = np.isin(np.arange(len(prior)), [*given])
        fresh = torch.from_numpy((1 - past.share) * chosen).to(prior)
        scorer.user_factors.lerp_(prior[:, :-2], fresh[:, None])
        scorer.user_bias.lerp_(prior[:, -2], fresh)
        if scorer.uncertainty:
            posterior = scorer.uncertainty.user_variance
            expected = posterior.lerp(prior[:, -1].exp().minimum(posterior[-1]), fresh)
            posterior.mul_(torch.from_numpy(~chosen).to(prior))
        score, z = model(batch), prior.new_zeros(len(prior), len(self.root))
        biases = (
            []
            if batch.time is None
            else [m for m in scorer.window_biases if isinstance(m, WindowBias)]
        )
        windows = [bias.find(batch.user, batch.time) for bias in biases]  # type: ignore[arg-type]

        for step in range(NEWTON_STEPS):
            if step == NEWTON_STEPS - 1:
                head.adapt(score, batch.rating, batch.user, torch.from_numpy(past.counts).to(prior))
            pull, weight = _derivatives(head, score, batch)
            for user, rows in given.items():
                known = self._precision(model, user, past)
                design = self.items.index_select(0, batch.item[rows])
                slope = pull[rows] @ design - known @ z[user]
                move = solve_definite(known.addmm(design.T * weight[rows], design), slope)
                z[user] += move
                score.mean[rows].add_(change := design @ move)
                pull[rows].sub_(weight[rows] * change)
            for bias, (window, timed) in zip(biases, windows, strict=True):
                variance = bias.variance * head.deviation(Score(z.new_ones(1))) ** 2
                slope, curve = (window.bincount(v * timed, len(bias.keys)) for v in (pull, weight))
                move = (variance * slope - bias.effect) / (variance * curve + 1)
                bias.effect += move
                score.mean.add_(change := move[window] * timed)
                pull -= weight * change

        found = z @ self.root.T
        scorer.user_factors.add_(found[:, :-1])
        scorer.user_bias.add_(found[:, -1])
        if scorer.uncertainty:
            posterior.copy_(expected)


def _derivatives(head: Head, score: Score, batch: Batch) -> tuple[Tensor, Tensor]:
    slope, curvature = head.derivatives(score, batch.rating, batch.user)
    # Where the likelihood is nearly straight, a full Newton step would overshoot.
    return slope, curvature.maximum(slope.abs() / 4)
