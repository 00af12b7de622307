"""RecTools' SASRec or HSTU: NAME TRAIN.csv SECONDS FOLDER. Runs in an environment of its own.

After every few epochs it writes everyone's top 10 to FOLDER/SECONDS_OF_FITTING.csv.
"""

import sys
import time

import pandas as pd
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import HSTUModel, SASRecModel

name, path, limit, folder = sys.argv[1:]
seed_everything(0)
# Ties in time are broken at random, as in the split.
frame = pd.read_csv(path, names=["user_id", "item_id", "weight", "datetime"], header=0).sample(
    frac=1
)
frame = frame.assign(weight=1.0, datetime=pd.to_datetime(frame.datetime, unit="s"))
dataset = Dataset.construct(frame.sort_values("datetime", kind="stable"))
model = {"SASRec": SASRecModel, "HSTU": HSTUModel}[name](
    n_factors=64,
    n_heads=2,
    session_max_len=100,
    batch_size=32,
    lr=0.003,
    lightning_module_kwargs={"logits_t": 0.05 if name == "HSTU" else 1},  # HSTU scores by cosine
    get_trainer_func=lambda: Trainer(
        logger=False, enable_checkpointing=False, enable_progress_bar=False
    ),
)
# HSTU wants the time of the list, for which the user's last rating stands in.
latest = frame.groupby("user_id", as_index=False).datetime.max().assign(weight=1.0)
context = latest if model.require_recommend_context else None
seconds = 0.0
while seconds < float(limit):
    start = time.perf_counter()
    model.fit_partial(dataset, 3, 3)
    seconds += time.perf_counter() - start
    lists = model.recommend(latest.user_id, dataset, 10, filter_viewed=True, context=context)
    lists[["user_id", "item_id", "rank"]].to_csv(f"{folder}/{seconds:.1f}.csv", index=False)
