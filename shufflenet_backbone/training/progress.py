"""A progress bar for evaluation."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from tqdm import tqdm


@HOOKS.register_module()
class ProgressHook(Hook):
    def before_test_epoch(self, runner: Any) -> None:
        hidden = None if runner.rank == 0 else True
        self.bar = tqdm(desc="Testing", total=len(runner.test_dataloader), unit="batch", leave=False, disable=hidden)

    def after_test_iter(self, runner: Any, **batch: Any) -> None:
        self.bar.update()

    def after_test_epoch(self, runner: Any, metrics: Any = None) -> None:
        self.bar.close()
