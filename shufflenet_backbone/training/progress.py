"""A progress bar for evaluation."""

from collections.abc import Mapping

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from tqdm import tqdm


@HOOKS.register_module()
class ProgressHook(Hook):
    """Counts test batches in a bar, on the first process, and only in a terminal. It takes no arguments."""

    def before_test_epoch(self, runner: Runner) -> None:
        disable = None if runner.rank == 0 else True  # to tqdm, None means "unless this is a terminal"
        self.bar = tqdm(desc="Testing", total=len(runner.test_dataloader), unit="batch", leave=False, disable=disable)

    def after_test_iter(self, runner: Runner, **batch: object) -> None:
        self.bar.update()

    def after_test_epoch(self, runner: Runner, metrics: Mapping[str, float] | None = None) -> None:
        self.bar.close()
