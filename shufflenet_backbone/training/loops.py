"""Training loops that can stop and go on at any step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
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

_NO_SIGNAL = 0


class _Resumable:
    """What the two loops share. They differ in whether they count epochs or steps."""

    unit: str  # "epoch" or "iter", as in the names of checkpoints
    _received_signal = _NO_SIGNAL

    # MMEngine's loops set these.
    runner: "Trainer"
    dataloader: Any
    _epoch: int
    _iter: int
    _max_iters: int
    stop_training: bool
    val_begin: int
    val_interval: int

    def run(self) -> torch.nn.Module:
        """Train from the present step to the end, and return the model."""
        runner = self.runner
        with self._signals_deferred(), workers_kept_alive():
            runner.call_hook("before_train")
            if runner.plan.scores_its_start and runner.val_loop is not None:
                runner.record_validation(runner.val_loop.run())
            if self._iter == 0:
                unfold_on(self.dataloader, runner.bare_model)
            if runner.owes_validation:
                self._validate_and_save()
            while self._iter < self._max_iters and not self.stop_training:
                self._run_pass()
            runner.call_hook("after_train")
        return runner.model

    def _run_pass(self) -> None:
        """Train on what is left of one pass over the data."""
        raise NotImplementedError

    def _step(self, batch_index: int, batch: dict[str, Any]) -> None:
        """Train on one batch."""
        runner = self.runner
        # Seeding each step makes dropout the same, wherever the run was resumed.
        torch.manual_seed(hash((runner.seed, get_rank(), self._iter)))
        runner.call_hook("before_train_iter", batch_idx=batch_index, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        if not outputs["loss"].isfinite():
            files = sorted({str(sample.get("img_path")) for sample in batch["data_samples"]})
            raise InputError(
                f"The loss became {outputs['loss'].item()} at step {self._iter + 1}; saved checkpoints are "
                "untouched. Lower the learning rate, or check this batch:\n" + "\n".join(files)
            )
        runner.call_hook("after_train_iter", batch_idx=batch_index, data_batch=batch, outputs=outputs)
        self._iter += 1
        runner.history.add_loss(self._iter, outputs["loss"].item(), self._max_iters)

    def _batches(self) -> Iterator[dict[str, Any]]:
        """Yield the loader's batches. If the data disappears, save the run before failing."""
        try:
            yield from self.dataloader
        except FileError as error:
            if get_world_size() > 1:  # the other processes are in the middle of a step, and cannot save
                raise
            cause = str(error).strip().splitlines()[-1]  # a worker's error comes after its traceback
            path = self._save_this_step()
            raise InputError(f"{cause}. Saved {path}; add --resume to go on.") from None

    def _save_this_step(self) -> Path:
        return self.runner.save(f"iter_{self._iter}.pth")

    def _saving_is_due(self) -> bool:
        settings = self.runner.saving
        interval_in_steps = settings.get("interval", 1)
        if settings.get("by_epoch", self.unit == "epoch"):
            interval_in_steps *= len(self.dataloader.batch_sampler)
        return bool(interval_in_steps > 0 and self._iter % interval_in_steps == 0)

    def _validate_and_save(self) -> None:
        """Validate and save, if they are due. Both are due at the end of the run."""
        runner = self.runner
        units_done = self._epoch if self.unit == "epoch" else self._iter
        name = f"{self.unit}_{units_done}.pth"
        is_last = self._iter == self._max_iters
        should_save = is_last or self._saving_is_due()
        if runner.val_loop is not None and (is_last or self._validation_is_due(units_done)):
            with runner.saved_meanwhile(name, keep=should_save):
                runner.record_validation(runner.val_loop.run())
            runner.model.train()
        if should_save or self.stop_training:
            runner.save(name)

    def _validation_is_due(self, units_done: int) -> bool:
        return units_done >= self.val_begin and units_done % self.val_interval == 0

    def _stop_if_signalled(self) -> None:
        """Save and raise ``Interrupted``, if any process has been told to stop."""
        received = torch.tensor(self._received_signal)
        all_reduce(received, "max")  # every process must stop at the same step
        signal_number = int(received)
        if signal_number == _NO_SIGNAL or self._iter >= self._max_iters:
            return
        # Gradients that are gathered for a coming update are not saved, so wait for that update.
        if self.runner.optim_wrapper.should_update():
            path = self._save_this_step()
            raise Interrupted(f"Stopped, and saved {path}. Add --resume to go on.", signal_number)

    @contextmanager
    def _signals_deferred(self) -> Iterator[None]:
        """Within this context, SIGINT and SIGTERM are only noted, for ``_stop_if_signalled`` to act on."""

        def note_signal(number: int, frame: object) -> None:
            if number == signal.SIGINT and self._received_signal == signal.SIGINT:
                raise KeyboardInterrupt  # a second Ctrl-C does not wait
            self._received_signal = number

        earlier_handlers = {}
        if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                earlier_handlers[number] = signal.signal(number, note_signal)
        try:
            yield
        finally:
            for number, handler in earlier_handlers.items():
                signal.signal(number, handler)


class ResumableEpochLoop(_Resumable, EpochBasedTrainLoop):
    """Trains for ``max_epochs``, and can resume in the middle of one.

    Args:
        runner: The trainer that owns the loop.
        **options: The arguments of MMEngine's ``EpochBasedTrainLoop``.
    """

    unit = "epoch"

    def __init__(self, runner: "Trainer", **options: object) -> None:
        super().__init__(runner, **options)
        self.dataloader = seeded_loader(self.dataloader, runner.seed)
        self._max_iters = self._max_epochs * len(self.dataloader)

    def _run_pass(self) -> None:
        batches_done = self._iter - self._epoch * len(self.dataloader)
        self.dataloader.batch_sampler.start_at(self._epoch, batches_done)
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for batch_index, batch in enumerate(self._batches(), start=batches_done):
            self._step(batch_index, batch)
            ends_the_epoch = batch_index + 1 >= len(self.dataloader)  # which is saved under its own name, below
            if self._saving_is_due() and not ends_the_epoch:
                self._save_this_step()
            self._stop_if_signalled()
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1
        self._decide_current_val_interval()
        self._validate_and_save()


class ResumableIterLoop(_Resumable, IterBasedTrainLoop):
    """Trains for ``max_iters`` steps, on an endless sampler or on pass after pass of a finite one.

    Args:
        runner: The trainer that owns the loop.
        **options: The arguments of MMEngine's ``IterBasedTrainLoop``.
    """

    unit = "iter"

    def __init__(self, runner: "Trainer", **options: object) -> None:
        super().__init__(runner, **options)
        self.dataloader = seeded_loader(self.dataloader, runner.seed)
        del self.dataloader_iterator  # MMEngine has started one on the loader that was just replaced

    def _run_pass(self) -> None:
        batch_sampler = self.dataloader.batch_sampler
        if batch_sampler.endless:
            batch_sampler.start_at(0, self._iter)
        else:
            epoch, batches_done = divmod(self._iter, len(batch_sampler))
            batch_sampler.start_at(epoch, batches_done)
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        for batch in self._batches():
            self._step(self._iter, batch)
            self._decide_current_val_interval()
            self._validate_and_save()
            self._stop_if_signalled()
            if self._iter == self._max_iters or self.stop_training:
                break
        self.runner.call_hook("after_train_epoch")
