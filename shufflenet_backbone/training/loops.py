"""Training loops that can stop and go on at any step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import all_reduce, get_rank, get_world_size
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop

from ..errors import FileError, InputError, Interrupted
from .loading import seeded_loader
from .unfolding import unfold_on
from .workers import workers_kept_alive

if TYPE_CHECKING:
    from .runner import Trainer


class _Resumable:
    """The one loop behind both of MMEngine's kinds. They differ in whether it counts epochs or steps."""

    runner: "Trainer"
    dataloader: Any
    _epoch: int
    _iter: int
    _max_iters: int
    stop_training: bool
    val_begin: int
    val_interval: int
    unit: str
    _signal = 0

    def run(self) -> torch.nn.Module:
        with self._signals_deferred(), workers_kept_alive():
            self.runner.call_hook("before_train")
            if self.runner.scores_its_start and self.runner.val_loop is not None:
                self.runner.record_validation(self.runner.val_loop.run())
            if self._iter == 0:
                unfold_on(self.dataloader, self.runner.bare_model)
            if self.runner.owes_validation:
                self._validate_and_save(self._epoch if self.unit == "epoch" else self._iter)
            while self._iter < self._max_iters and not self.stop_training:
                self._run_pass()
            self.runner.call_hook("after_train")
        return self.runner.model

    def _run_pass(self) -> None:
        raise NotImplementedError

    def _step(self, index: int, batch: dict[str, Any]) -> None:
        runner = self.runner
        torch.manual_seed(hash((runner.seed, get_rank(), self._iter)))  # for dropout, whenever the run began
        runner.call_hook("before_train_iter", batch_idx=index, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        if not outputs["loss"].isfinite():
            files = sorted({str(sample.get("img_path")) for sample in batch["data_samples"]})
            raise InputError(
                f"The loss became {outputs['loss'].item()} at step {self._iter + 1}; saved checkpoints are "
                "untouched. Lower the learning rate, or check this batch:\n" + "\n".join(files)
            )
        runner.call_hook("after_train_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        self._iter += 1
        runner.history.add_loss(self._iter, outputs["loss"].item(), self._max_iters)

    def _batches(self) -> Iterator[dict[str, Any]]:
        try:
            yield from self.dataloader
        except FileError as error:  # the data has gone
            if get_world_size() > 1:  # the others are in the middle of a step
                raise
            cause, path = str(error).strip().splitlines()[-1], self.runner.save(f"iter_{self._iter}.pth")
            raise InputError(f"{cause}. Saved {path}; add --resume to go on.") from None

    def _saving_is_due(self) -> bool:
        settings = self.runner.saving
        by_epoch = settings.get("by_epoch", self.unit == "epoch")
        steps = settings.get("interval", 1) * (len(self.dataloader.batch_sampler) if by_epoch else 1)
        return bool(steps > 0 and self._iter % steps == 0)

    def _validate_and_save(self, count: int) -> None:
        runner, name, last = self.runner, f"{self.unit}_{count}.pth", self._iter == self._max_iters
        due = last or self._saving_is_due()
        if runner.val_loop is not None and (last or (count >= self.val_begin and count % self.val_interval == 0)):
            with runner.saved_meanwhile(name, keep=due):
                runner.record_validation(runner.val_loop.run())
            runner.model.train()
        if due or self.stop_training:
            runner.save(name)

    def _stop_if_signalled(self) -> None:
        received = torch.tensor(self._signal)
        all_reduce(received, "max")  # every process must stop at the same step
        # Gradients gathered for a coming update are not saved, so wait for it.
        if received and self._iter < self._max_iters and self.runner.optim_wrapper.should_update():
            path = self.runner.save(f"iter_{self._iter}.pth")
            raise Interrupted(f"Stopped, and saved {path}. Add --resume to go on.", int(received))

    @contextmanager
    def _signals_deferred(self) -> Iterator[None]:
        def note(number: int, frame: object) -> None:
            if number == self._signal == signal.SIGINT:  # a second Ctrl-C does not wait
                raise KeyboardInterrupt
            self._signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


class ResumableEpochLoop(_Resumable, EpochBasedTrainLoop):
    """Trains for ``max_epochs``, and can resume in the middle of one."""

    unit = "epoch"

    def __init__(self, runner: "Trainer", **options: object) -> None:
        super().__init__(runner, **options)
        self.dataloader = seeded_loader(self.dataloader, runner.seed)
        self._max_iters = self._max_epochs * len(self.dataloader)

    def _run_pass(self) -> None:
        done = self._iter - self._epoch * len(self.dataloader)
        self.dataloader.batch_sampler.start_at(self._epoch, done)
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for index, batch in enumerate(self._batches(), start=done):
            self._step(index, batch)
            if self._saving_is_due() and index + 1 < len(self.dataloader):
                self.runner.save(f"iter_{self._iter}.pth")
            self._stop_if_signalled()
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1
        self._decide_current_val_interval()
        self._validate_and_save(self._epoch)


class ResumableIterLoop(_Resumable, IterBasedTrainLoop):
    """Trains for ``max_iters`` steps, on an endless sampler or on pass after pass of a finite one."""

    unit = "iter"

    def __init__(self, runner: "Trainer", **options: object) -> None:
        super().__init__(runner, **options)
        self.dataloader = seeded_loader(self.dataloader, runner.seed)
        del self.dataloader_iterator

    def _run_pass(self) -> None:
        batches = self.dataloader.batch_sampler
        epoch, done = (0, self._iter) if batches.endless else divmod(self._iter, len(batches))
        batches.start_at(epoch, done)
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for batch in self._batches():
            self._step(self._iter, batch)
            self._decide_current_val_interval()
            self._validate_and_save(self._iter)
            self._stop_if_signalled()
            if self._iter == self._max_iters or self.stop_training:
                break
        self.runner.call_hook("after_train_epoch")
