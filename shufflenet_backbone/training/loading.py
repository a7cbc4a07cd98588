"""A training loader whose every sample depends only on the seed and its place in the run.

So a run can resume at any step, with any number of workers, without loading what came before.
"""

import random
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset, InfiniteSampler
from mmengine.device import get_device
from mmengine.dist import get_rank
from torch.utils.data import DataLoader, Dataset

from shufflenet_runtime.cores import usable_cores

from .workers import start_worker

MOST_WORKERS = 16
CORES_PER_CPU_WORKER = 8  # a sample takes about an eighth as long to prepare as to train on

Ticket = tuple[int, int]  # an index, and the seed for augmenting it


def default_workers() -> int:
    """How many processes should load data: few where training needs the cores, and many beside a GPU."""
    cores = usable_cores()
    return cores // CORES_PER_CPU_WORKER if get_device() == "cpu" else min(cores - 1, MOST_WORKERS)


class SeededSamples(Dataset[object]):
    """A dataset indexed by ``Ticket``, whose seed fixes the sample's augmentation.

    Its attributes are those of the dataset itself, since hooks read and replace them through the loader.
    """

    def __init__(self, dataset: BaseDataset) -> None:
        vars(self)["_seeded"] = dataset

    def __len__(self) -> int:
        return len(self._seeded)

    def __getitem__(self, ticket: Ticket) -> object:
        index, seed = ticket
        np.random.seed(seed)
        random.seed(seed)
        return self._seeded[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # as pickle and the loader ask for, of the wrapper
            raise AttributeError(name)
        return getattr(self._seeded, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._seeded, name, value)


class SeededBatches:
    """Wraps a batch sampler. It also avoids a last batch of one, on which BatchNorm fails."""

    def __init__(self, batches: Any, seed: int) -> None:
        self.batches, self.sampler, self.seed = batches, batches.sampler, seed
        self.endless = isinstance(self.sampler, InfiniteSampler)
        self.start_at(0, 0)

    def start_at(self, epoch: int, batch: int) -> None:
        """Make the next pass that of ``epoch``, less its first ``batch`` batches."""
        self.epoch, self.skipped = epoch, batch
        if self.endless:  # its one generator has been drawn on, and closed, by any loader that had workers
            self.sampler.indices = self.sampler._indices_of_rank()
        elif hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        samples, size = len(self.sampler), self.batches.batch_size
        ends_with_one = samples > size and samples % size == 1 and not self.batches.drop_last
        return len(self.batches) - 1 if ends_with_one else len(self.batches)

    def __iter__(self) -> Iterator[list[Ticket]]:
        for number, indices in islice(enumerate(self.batches), self.skipped, None if self.endless else len(self)):
            if len(indices) == 1 and self.batches.batch_size > 1:
                indices = indices * 2  # the whole of a tiny set: use two views of it
            seeds = np.random.SeedSequence([self.seed, get_rank(), self.epoch, number]).generate_state(len(indices))
            yield list(zip(indices, seeds.tolist(), strict=True))


def seeded_loader(stock: DataLoader[object], seed: int) -> DataLoader[object]:
    """A loader with the data and settings of ``stock``, whose ``batch_sampler`` is a ``SeededBatches``."""
    return DataLoader(
        SeededSamples(stock.dataset),
        batch_sampler=SeededBatches(stock.batch_sampler, seed),
        collate_fn=stock.collate_fn,
        num_workers=stock.num_workers,
        persistent_workers=stock.persistent_workers,
        pin_memory=stock.pin_memory,
        worker_init_fn=start_worker,
    )
