"""A data set for Lightning."""

from collections.abc import Iterator

import torch
from lightning.pytorch import LightningDataModule

from starcast.data.dataset import Dataset
from starcast.models.model import Batch


class Whole:
    """A loader of one batch. Every process gets all of it, so no metric has to be gathered."""

    def __init__(self, module: "DatasetModule", part: str) -> None:
        self.module, self.part = module, part

    def __len__(self) -> int:
        return min(len(getattr(self.module.dataset, self.part)), 1)

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(len(self)):
            yield Batch.of(getattr(self.module.dataset, self.part), torch.device("cpu"))


class DatasetModule(LightningDataModule):
    """The solver holds the training rows and orders them, so their loader only counts steps."""

    dataset: Dataset

    @classmethod
    def of(cls, dataset: Dataset) -> "DatasetModule":
        module = DatasetModule()
        module.dataset = dataset
        return module

    def train_dataloader(self) -> range:
        return range(self.trainer.lightning_module.solver.steps_per_epoch)  # type: ignore[union-attr, arg-type]

    def val_dataloader(self) -> Whole:
        return Whole(self, "val")

    def test_dataloader(self) -> Whole:
        return Whole(self, "test")

    def predict_dataloader(self) -> Whole:
        return Whole(self, "test")
