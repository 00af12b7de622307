"""A chain that goes on from an earlier model: where it starts, and how the two are averaged."""

from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from starcast.kernels.interface import LOG_GAP_RANGE
from starcast.models.factorization import Factorization
from starcast.models.heads import Head
from starcast.models.linalg import cross, jittered_cholesky
from starcast.models.time_terms import WindowBias
from starcast.solvers.base import Start
from starcast.solvers.draws import Draws
from starcast.solvers.gibbs.average import Average
from starcast.threads import spans

LEAST_SHARE = 0.1  # of the usual passes
BURN_IN = 3
STEP = 0.7  # of Newton's
OTHER = {"user": "item", "item": "user"}


def _window_effects(earlier: Factorization, own: WindowBias) -> Tensor:
    """The earlier effects of these windows; NaN where it had none."""
    for old in earlier.window_biases:
        assert isinstance(old, WindowBias)
        if old.seconds == own.seconds and len(old.keys):
            at = torch.searchsorted(old.keys, own.keys).clamp(max=len(old.keys) - 1)
            return old.effect[at].where(old.keys[at] == own.keys, torch.nan)
    return torch.full_like(own.effect, torch.nan)


class Warm:
    """`old` has the earlier model's values, under the keys of `Average.means`."""

    def __init__(self, start: Start, average: Average, length: float, draws: Draws) -> None:
        """The shorter the chain's `length`, as a share of the usual one, the less it counts."""
        self.average, self.share = average, (1 - length) ** 1.5 / (1 + start.news)
        earlier, head = cast(Factorization, start.model.scorer), start.model.head
        self.old: dict[str, Tensor] = {}
        self.known: dict[str, Tensor] = {}
        device = earlier.user_bias.device
        for name, known in zip(OTHER, start.known, strict=True):
            rated = average.rated[name]
            self.known[name] = known.to(device)[rated]
            tables = {part: getattr(earlier, f"{name}_{part}") for part in ("factors", "bias")}
            if name == "item":
                tables["bias"] = tables["bias"] + earlier.content_bias()
            unit = head.noise.square() if name == "user" else 1
            tables["noise"] = earlier.get_buffer(f"uncertainty.{name}_noise") * unit
            if name in earlier.drifts:
                tables["drift"] = earlier.drifts[name].get_buffer("slope")
            if name == "user" and getattr(head, "user_cutpoints", None) is not None:
                self.old["cutpoints"] = head.get_buffer("user_cutpoints")[rated]
            self.old |= {f"{name}.{part}": table[rated] for part, table in tables.items()}
        for number, own in enumerate(average.scorer.window_biases):
            self.old[f"user.window{number}"] = _window_effects(earlier, cast(WindowBias, own))
        self._start(earlier, head, draws)
        self._learn(start)
        added = start.added
        for number, own in enumerate(
            average.scorer.window_biases if added.time is not None else ()
        ):
            # A window has few ratings, so one more outdates it.
            at, timed = cast(WindowBias, own).find(added.user, cast(Tensor, added.time))
            self.old[f"user.window{number}"][at[timed]] = torch.nan

    def _learn(self, start: Start) -> None:
        """One Newton step on the new ratings, which has none of a short chain's noise.

        The earlier factors are principal directions, so a row's curvature is nearly diagonal.
        """
        average, model, rows = self.average, start.model, start.added
        earlier, moves = cast(Factorization, model.scorer), {}
        slope, curvature = model.head.derivatives(model.scores(rows), rows.rating, rows.user)
        both = (start.known[0].to(slope)[rows.user] > 0) & (start.known[1].to(slope)[rows.item] > 0)
        slope = slope * both * (1 if rows.weight is None else rows.weight / rows.weight.mean())
        for name, other in OTHER.items():
            table = getattr(earlier, f"{other}_factors")
            pull = table.new_zeros(len(getattr(earlier, f"{name}_bias")), table.shape[1] + 1)
            for part in spans(rows.size, 1 << 16):
                own = rows.take(part)
                terms = pad(table[getattr(own, other)], (0, 1), value=1) * slope[part, None]
                pull.index_add_(0, getattr(own, name), terms)
            theirs = average.sides[other].layout.counts.float()
            squares = pad(self.old[f"{other}.factors"].square(), (0, 1), value=1)
            typical = curvature.mean() * (theirs / theirs.sum()) @ squares
            spread = torch.column_stack([self.old[f"{name}.{n}"] for n in ("factors", "bias")]).var(
                0
            )
            counts = average.sides[name].layout.counts[:, None]
            moves[name] = (
                STEP * pull[average.rated[name]] * spread / (1 + spread * counts * typical)
            )
        for name, move in moves.items():
            self.old[f"{name}.factors"] += move[:, :-1].nan_to_num(0)
            self.old[f"{name}.bias"] += move[:, -1].nan_to_num(0)

    def _start(self, earlier: Factorization, head: Head, draws: Draws) -> None:
        chain = self.average.chain
        chain.precision.fill_(1)
        for name, side in self.average.sides.items():
            side.factors[:, : side.rank] = self.old[f"{name}.factors"][:, : side.rank]
            for term, effect in side.effects.items():
                if f"{name}.{term}" in self.old:
                    effect.values.copy_(self.old[f"{name}.{term}"].nan_to_num(0))
            precision = 1 / self.old[f"{name}.noise"]
            chain.precision *= precision.mean()
            side.precision.copy_(precision / precision.mean())
            # Means are less spread than draws, and would shrink the priors for good. So those
            # take their weights from the means, but keep their first precisions while they settle.
            priors = [side.prior, *(effect.prior for effect in side.effects.values())]
            first = [prior.precision for prior in priors]
            for update in side.prior_updates():
                update(draws)
            for prior, own in zip(priors, first, strict=True):
                prior.precision = own
        for number, window in enumerate(self.average.scorer.window_biases):
            for old in earlier.window_biases:
                if old.seconds == window.seconds:
                    unit = head.noise.square() * old.get_buffer("variance").clamp(min=1e-4)
                    chain.users.effects[f"window{number}"].prior.precision = 1 / unit[None]
        if chain.cutpoints and chain.cutpoints.personal and "cutpoints" in self.old:
            gaps = self.old["cutpoints"].diff().log()
            noise = (chain.cutpoints.log_gaps - chain.cutpoints.start) / 2  # means lack the spread
            chain.cutpoints.log_gaps.copy_((gaps + noise).clamp(*LOG_GAP_RANGE))

    def blend(self) -> None:
        """Add the earlier model to the finished average. A row with news takes less of it."""
        average, old = self.average, self.old
        windows = average.scorer.window_biases
        old["user.noise"] = old["user.noise"] / average.means["noise"]  # which a model folds in
        user = self.known["user"].new_zeros(len(average.scorer.user_bias))
        user[average.rated["user"]] = self.known["user"]
        for key in old.keys() & average.means.keys():
            new = average.means[key]
            known = self.known["item" if key.startswith("item") else "user"]
            if key.startswith("user.window"):
                known = user[windows[int(key.removeprefix("user.window"))].get_buffer("keys") >> 32]
            weight = (self.share * known).view(-1, *[1] * (new.dim() - 1))
            average.means[key] = new.lerp(old[key].where(~old[key].isnan(), new), weight)
        if average.scorer.rank:
            average.merge_factors(self._caught_up("user"), self._caught_up("item"), self.share)
        average.publish()

    def _caught_up(self, name: str) -> Tensor:
        """The earlier factors, moved for rows with news to what gives the new average's scores."""
        average, other = self.average, OTHER[name]
        own, theirs = (
            getattr(average.scorer, f"{side}_factors")[average.rated[side]]
            for side in (name, other)
        )
        before = self.old[f"{other}.factors"]
        weighted = before * (average.sides[other].layout.counts * self.known[other])[:, None]
        factor = jittered_cholesky(cross(weighted, before))
        mapped = own @ torch.cholesky_solve(cross(weighted, theirs), factor).T.float()
        return mapped.lerp(self.old[f"{name}.factors"], self.known[name][:, None])
