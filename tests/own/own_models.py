"""Parts as a user would write them, against the public names alone."""

import json
from pathlib import Path

import lightning
import torch
from hydra.experimental.callback import Callback
from torch import nn

import starcast


class Mlp(nn.Module):
    def __init__(self, users, items, width: int, activation=None):
        super().__init__()
        self.users, self.items = nn.Embedding(users, width), nn.Embedding(items, width)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.1)
        hidden = [nn.Linear(2 * width, width), activation or nn.ReLU(), nn.Dropout(0.1)]
        self.layers = nn.Sequential(*hidden, nn.Linear(width, 1))

    def forward(self, user, item, time):
        return self.layers(torch.cat([self.users(user), self.items(item)], 1))[:, 0]


class Dot(Mlp):
    def forward(self, user, item, time):
        return (self.users(user) * self.items(item)).sum(1)


class Column(Mlp):
    def forward(self, user, item, time):
        return super().forward(user, item, time)[:, None]


class Content(nn.Module):
    """Linear in the genres and the user attributes, which it does not save."""

    def __init__(self, users, items, data):
        super().__init__()
        self.data = data
        self.register_buffer("genres", data.item_genres.float(), persistent=False)
        self.register_buffer("attributes", data.user_attributes, persistent=False)
        self.linear = nn.Linear(self.genres.shape[1] + self.attributes.shape[1], 1)

    def forward(self, user, item, time):
        return self.linear(torch.cat([self.genres[item], self.attributes[user]], 1))[:, 0]


class Huber(starcast.GaussianHead):
    def __init__(self, scale, delta):
        super().__init__(scale)
        self.delta = delta

    def loss(self, score, rating):
        return nn.functional.huber_loss(score.mean, self.target(rating), "none", self.delta)


class ItemMeans(starcast.Solver):
    epochs = 1

    def __init__(self, problem, shrinkage):
        super().__init__(problem)
        self.shrinkage = shrinkage

    @torch.no_grad()
    def step(self, epoch, index):
        model, train = self.problem.model, self.problem.train
        sums = train.item.bincount(model.head.target(train.rating), len(model.scorer.item_bias))
        model.scorer.item_bias.copy_(sums / (self.problem.counts()[1] + self.shrinkage))


def within(prediction, rating, margin=1.0):
    return ((prediction - rating).abs() <= margin).float().mean()


within.higher_is_better = True


class Record(Callback):
    def on_job_end(self, config, job_return, **_):
        folder = job_return.hydra_cfg.hydra.runtime.output_dir
        with Path(config.hydra.runtime.cwd, "jobs.txt").open("a") as file:
            print(json.dumps([folder, job_return.status.name]), file=file)


class Counting(lightning.Callback):
    """Writes down what this process holds, and the collectives of its first step."""

    def on_train_batch_start(self, trainer, module, batch, index):
        self.before = torch.distributed.group.WORLD._get_sequence_number_for_group()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        made = torch.distributed.group.WORLD._get_sequence_number_for_group() - self.before
        found = {"ratings": module.solver.problem.train.size, "collectives": made}
        if not index:
            Path(f"{trainer.global_rank}.json").write_text(json.dumps(found))
