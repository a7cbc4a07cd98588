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

SeededIndex = tuple[int, int]  # a sample's index, and the seed for augmenting it


def default_workers() -> int:
    """Return how many processes should load data: few where training needs the cores, and many beside a GPU."""
    cores = usable_cores()
    if get_device() == "cpu":
        return cores // CORES_PER_CPU_WORKER
    return min(cores - 1, MOST_WORKERS)


class SeededSamples(Dataset[object]):
    """Wraps a data set so that it takes a ``SeededIndex``, whose seed fixes the sample's augmentation.

    Its attributes are those of the data set itself, since hooks read and replace them through the loader.

    Args:
        dataset: The data set to wrap.
    """

    def __init__(self, dataset: BaseDataset) -> None:
        vars(self)["_wrapped"] = dataset  # plain assignment would be passed on to the data set

    def __len__(self) -> int:
        return len(self._wrapped)

    def __getitem__(self, seeded_index: SeededIndex) -> object:
        index, seed = seeded_index
        np.random.seed(seed)
        random.seed(seed)
        return self._wrapped[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # pickle and the loader look for special methods, and mean those of the wrapper
            raise AttributeError(name)
        return getattr(self._wrapped, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._wrapped, name, value)


class SeededBatches:
    """Wraps a batch sampler so that it gives a seed with each index, and can start at any batch.

    It also avoids a last batch of one sample, on which BatchNorm fails.

    Args:
        batches: Any batch sampler that has ``sampler``, ``batch_size`` and ``drop_last``.
        seed: The run's seed.
    """

    def __init__(self, batches: Any, seed: int) -> None:
        self.batches = batches
        self.sampler = batches.sampler
        self.seed = seed
        self.endless = isinstance(self.sampler, InfiniteSampler)
        self.start_at(epoch=0, batch=0)

    def start_at(self, epoch: int, batch: int) -> None:
        """Set where the next pass starts.

        Args:
            epoch: The epoch whose order and seeds the pass has.
            batch: The number of that epoch's batches to skip.
        """
        self.epoch = epoch
        self.first_batch = batch
        if self.endless:
            # Any loader that had workers has drawn on the sampler's one generator and closed it, so make a new one.
            self.sampler.indices = self.sampler._indices_of_rank()
        elif hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        sample_count = len(self.sampler)
        batch_size = self.batches.batch_size
        has_one_left_over = sample_count > batch_size and sample_count % batch_size == 1
        if has_one_left_over and not self.batches.drop_last:
            return len(self.batches) - 1
        return len(self.batches)

    def __iter__(self) -> Iterator[list[SeededIndex]]:
        end = None if self.endless else len(self)
        for batch_number, indices in islice(enumerate(self.batches), self.first_batch, end):
            if len(indices) == 1 and self.batches.batch_size > 1:
                indices = indices * 2  # the data set has only this sample, so use two views of it
            place_in_run = [self.seed, get_rank(), self.epoch, batch_number]
            seeds = np.random.SeedSequence(place_in_run).generate_state(len(indices))
            yield list(zip(indices, seeds.tolist(), strict=True))


def seeded_loader(loader: DataLoader[object], seed: int) -> DataLoader[object]:
    """Return a copy of a loader whose ``batch_sampler`` is a ``SeededBatches``.

    Args:
        loader: The loader that MMEngine built, whose data and settings are kept.
        seed: The run's seed.
    """
    return DataLoader(
        SeededSamples(loader.dataset),
        batch_sampler=SeededBatches(loader.batch_sampler, seed),
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        persistent_workers=loader.persistent_workers,
        pin_memory=loader.pin_memory,
        worker_init_fn=start_worker,
    )
