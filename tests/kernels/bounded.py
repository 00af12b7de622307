"""Runs every Numba kernel over generated shapes. `test_bounds.py` turns the checks on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from starcast.data.loading import build_dataset
from starcast.data.table import from_frame
from starcast.kernels import cpu_gibbs
from starcast.kernels.interface import Groups
from starcast.training.building import build_solver
from starcast.training.config import compose
from starcast.training.settings import check

CASES = [
    ["model=neighbours", "model.k_users=7"],
    ["model=neighbours", "model.centred=false"],
    ["solver=sgd", "model.rank=5", "solver.l1_user=0.01"],
    ["solver=sgd", "model.rank=17", "head=gaussian"],
    ["model.rank=17"],
]
SHAPES = [(1, 2, 1), (2, 1, 1), (16, 17, 1), (100, 100, 0.3), (300, 33, 0.05), (3, 500, 0.4)]

for words in CASES:
    settings = check(compose([*words, "data.scale=[1,5,1]"]))
    for users, items, density in SHAPES:
        rng = np.random.default_rng(users)
        user, item = np.nonzero(rng.random((users, items)) < density)
        frame = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, len(user))})
        data = build_dataset({"ratings": from_frame(frame)}, settings.data)
        twice = replace(data, train=data.train + data.train[:50])
        for dataset in (data, data.miniature(4096), twice):
            solver = build_solver(
                settings, dataset, torch.device("cpu"), validating=False, last_epoch=1
            )
            solver.step(0, 0)

with pytest.raises(IndexError):  # the checks are on, for the vector loads too
    groups = Groups.of(torch.tensor([1]), torch.tensor([1], dtype=torch.int32), 8)
    cpu_gibbs.dots(groups, torch.zeros(1, 16), torch.zeros(1, 16))
