"""What the Lightning module asks of a solver."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from starcast import kernels
from starcast.data.dataset import Dataset
from starcast.data.ratings import Ratings
from starcast.models.heads import Head
from starcast.models.model import Batch, RatingModel
from starcast.world import World

WARM_EPOCHS, WARM_RATE = 0.15, 0.3  # shares of the usual ones, for descent that starts warm


class Start(NamedTuple):
    """A model to go on from, which has the same rows and was fitted on most of the ratings.

    `known` is, for each user row and each item row, the share of its ratings that are no news.
    """

    model: RatingModel
    known: tuple[Tensor, Tensor]
    news: float  # the share of all the ratings that are
    added: Batch  # the ratings that it was not fitted on
    effort: float = 1.0

    @classmethod
    def of(
        cls,
        model: RatingModel,
        before: Sequence[np.ndarray],
        now: Sequence[np.ndarray],
        kept: Sequence[np.ndarray],
        added: Ratings,
    ) -> "Start":
        """From each side's counts of ratings: then, now, and those that are in both."""
        most = [np.maximum(*own).clip(min=1) for own in zip(before, now, strict=True)]
        users, items = (torch.from_numpy(a / b).float() for a, b in zip(kept, most, strict=True))
        news = 1 - kept[1].sum() / max(before[1].sum(), now[1].sum())
        return cls(model, (users, items), float(news), Batch.of(added, model.device))

    def length(self, usual: int, least: float) -> int:
        """Of the fit: a share of the `usual` one, which grows with the news from the `least`."""
        return math.ceil(usual * min(self.effort * max(least, 1.8 * self.news), 1))


@dataclass(frozen=True)
class Problem:
    """A model to fit, with its training ratings already on the model's device.

    Among several processes, `train` is this one's share, and all must call a method together.
    A solver may fit the noise level to the `unseen` rows. `last_epoch` cuts its schedule short.
    """

    model: RatingModel
    dataset: Dataset
    train: Batch
    seed: int
    unseen: Batch | None = None
    last_epoch: int | None = None
    earlier: Start | None = None
    judge: Callable[[], np.ndarray] | None = None  # each user's NDCG on the unseen rows

    @property
    def device(self) -> torch.device:
        return self.train.user.device

    @property
    def world(self) -> World:
        return self.dataset.world

    @property
    def size(self) -> int:
        """The number of training ratings, in all processes."""
        return self.dataset.train_size

    def take(self, rows: Tensor) -> Batch:
        """The training ratings at these ascending positions among all."""
        return self.train.take(self.dataset.own_rows(rows)).apply(self.world.joined)

    def kernels(self, name: str) -> str:
        """What `solver.kernels=name` means here. Processes that disagree take plain PyTorch."""
        names = set(self.world.each(kernels.resolve(name, self.device)))
        return names.pop() if len(names) == 1 else "torch"

    def counts(self) -> tuple[Tensor, Tensor]:
        """Training ratings for each user row, and for each item row."""
        users, items = (
            torch.tensor(n, device=self.device) for n in self.dataset.catalogue.row_counts
        )
        return users, items

    def seed_for(self, *purpose: int) -> int:
        """A seed that depends only on its arguments, so a checkpoint needs no random state."""
        return int(np.random.SeedSequence(self.seed, spawn_key=purpose).generate_state(1)[0])

    def generator(self, *purpose: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(self.seed_for(*purpose))

    def sample(self, size: int) -> Batch:
        """The same random training ratings every time; all of them if there are few."""
        if self.size <= size:
            return self.train.apply(self.world.joined)
        return self.take(self.sample_rows(size))

    def sample_rows(self, size: int, *purpose: int) -> Tensor:
        """Distinct rows in order, drawn on the CPU so that a run can resume on another device."""
        generator = torch.Generator().manual_seed(self.seed_for(*purpose))
        offsets = torch.randint(self.size // size, (size,), generator=generator)
        return (torch.arange(size) * self.size // size + offsets).to(self.device)


class Solver(ABC):
    """What a training step does. It is built as `Solver(problem, **settings)`.

    After `end_epoch`, `problem.model` is complete: it can be validated or saved as it is.
    """

    epochs: int
    steps_per_epoch = 1
    burn_in_epochs = 0
    overfits = True  # so the best epoch is kept, not the last
    several_processes = False
    starts_warm = False  # whether it goes on from `problem.earlier`, in fewer epochs
    judges_lists = False  # whether it calls `problem.judge`
    weighs = False  # whether it honours `train.weight`
    draws_contexts = False  # else their effects are fitted before it starts
    link: str | None = None  # of an ordinal head, unless head.link is set
    memory = (24, 24)  # roughly the least bytes for each rating, and for each number in the factors
    kernels = "torch"
    remedy = "lower solver.lr"  # for divergence
    economy = "Make the model smaller"  # for a GPU that is out of memory

    @classmethod
    def fused(cls) -> bool:
        """Whether it writes the parameters itself, without gradients or an optimizer."""
        return cls.optimizer is Solver.optimizer

    @classmethod
    def require(
        cls, settings: dict[str, Any], scorer: Any, head: Head, device: torch.device
    ) -> None:
        """Refuse a class of scorer, a head or a device that it cannot work with."""

    @staticmethod
    def other_for(scorer: Any) -> str:
        """Advice for a class of scorer that a solver has to refuse."""
        return f"use solver={getattr(scorer, 'solver', 'autograd')}"

    @classmethod
    def lasting(cls, settings: dict[str, Any], epochs: int) -> dict[str, int]:
        """The settings that make it run so many epochs."""
        return {"epochs": epochs}

    @classmethod
    def inputs(cls, settings: dict[str, Any], scorer: set[str]) -> set[str]:
        """The columns that reach the model, given those that the `scorer` asks for."""
        return scorer

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def step(self, epoch: int, index: int) -> Tensor | None:
        """Return a loss for `optimizer()` to minimize, or update the parameters directly."""

    def run(self) -> None:
        """Every step of a fused solver, where it is a part of another one."""
        for epoch in range(self.epochs):
            for index in range(self.steps_per_epoch):
                self.step(epoch, index)
            self.end_epoch(epoch)

    def ratings_per_epoch(self) -> int:
        return self.problem.size

    def optimizer(self) -> torch.optim.Optimizer | None:
        return None

    def rate(self, epoch: int) -> float | None:
        """The learning rate at the start of an epoch, if it has one."""
        return None

    def observe(self, metrics: dict[str, float]) -> None:
        """Told the metrics of each epoch."""

    def end_epoch(self, epoch: int) -> None:
        """Bring the model up to date with the solver's state."""

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs besides the model and the optimizer."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up a `state_dict`, which may come from another device."""
