"""What a user asks of a training run, and the config that it amounts to."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config

from ..configs.checking import override
from ..configs.reading import read_config
from ..errors import InputError
from ..tasks.registry import task_of
from ..training.schedule import set_epochs
from .demo import prepare_demo

SETTING_OF_FLAG = {
    "--lr": "optim_wrapper.optimizer.lr",
    "--batch-size": "train_dataloader.batch_size",
    "--image-size": "image_size",
    "--seed": "randomness.seed",
    "--amp": "amp",
    "--load-from": "load_from",
    "--skip-bad": "skip_bad",
    "--ignore": "ignore",
}


@dataclass
class Request:
    """The config, data, folder and choices that a training run was asked for."""

    config: str | None  # only a resumed run can do without
    choices: dict[str, Any] = field(default_factory=dict)  # by flag, or by a setting's dotted key
    data_root: str | None = None
    work_dir: str | None = None
    resume: str | bool | None = None
    launcher: str = "none"

    @property
    def settings(self) -> dict[str, Any]:
        """The choices that set one setting each."""
        dotted = {key: value for key, value in self.choices.items() if not key.startswith("--")}
        return dotted | {key: self.choices[flag] for flag, key in SETTING_OF_FLAG.items() if flag in self.choices}

    def configure(self) -> Config:
        """Read the config, and apply the choices and the work folder to it."""
        assert self.config is not None
        choices, config = self.choices, read_config(self.config, self.settings)
        name, task = Path(config.filename).stem, task_of(config)
        if choices.get("--demo"):
            name += "_demo"
            prepare_demo(config)
            override(config, task, self.settings, self.settings)
        config.work_dir = self.work_dir or config.get("work_dir") or os.fspath(Path("work_dirs", name))
        config.resume = self.resume or config.get("resume", False)
        if weights := choices.get("--pretrained"):
            task.pretrained_part(config.model).init_cfg = dict(type="Pretrained", checkpoint=weights)
            config.load_from = self.settings.get("load_from")  # the config's own would overwrite them
        if choices.get("--auto-scale-lr"):
            if "base_batch_size" not in config.get("auto_scale_lr", {}):
                raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
            config.auto_scale_lr.enable = True
        elif "--lr" in choices and config.get("auto_scale_lr"):
            config.auto_scale_lr.enable = False  # the rate that was asked for is the one used
        if teacher := choices.get("--teacher"):
            task.add_teacher(config, teacher)
        if choices.get("--qat"):
            self._fine_tune_for_int8(config)
        if "--epochs" in choices:
            set_epochs(config, choices["--epochs"])
            config.overridden = sorted({*config.get("overridden", ()), "train_cfg.max_epochs"})
        return config

    def _fine_tune_for_int8(self, config: Config) -> None:
        if config.model.get("distillation"):
            raise InputError("--qat cannot learn from a teacher; distil first, and then fine-tune without one")
        config.custom_hooks = [*config.get("custom_hooks", []), dict(type="QuantisationAwareHook")]
        config.optim_wrapper.optimizer.lr /= 1 if "--lr" in self.choices else 10
        config.update(amp=False, fine_tuning=None, find_unused_parameters=True)  # auxiliary heads take no part
