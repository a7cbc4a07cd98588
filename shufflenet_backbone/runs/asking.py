"""The config that a user's file and options ask for, before any data has been looked at."""

import os
from pathlib import Path

from mmengine import Config

from ..configs.checking import override
from ..configs.editing import mark_overridden
from ..configs.schedule import set_epochs
from ..errors import InputError
from ..tasks.reading import read_config
from ..tasks.registry import task_of
from ..tasks.task import Task
from .demo import demo_config
from .options import TrainingOptions

QAT_RATE_SHARE = 0.1  # of the recipe's learning rate


def asked_config(options: TrainingOptions) -> Config:
    """Read the config file that the options name, as those options change it."""
    assert options.config is not None
    overrides = options.overrides
    config = read_config(options.config, overrides)
    task = task_of(config)
    run_name = Path(config.filename).stem
    if options.demo:
        run_name += "_demo"
        for key, value in demo_config(task).items():
            config[key] = value
        override(config, task.vocabulary(config.model), overrides, variables=overrides)  # which win over the demo's

    config.work_dir = options.work_dir or config.get("work_dir") or os.fspath(Path("work_dirs", run_name))
    config.resume = options.resume or config.get("resume", False)
    config.launcher = options.launcher
    if options.pretrained:
        loads_head = task.pretrains_head and task.is_own_model(config.model)
        part = config.model if loads_head else config.model.backbone
        part.init_cfg = dict(type="Pretrained", checkpoint=options.pretrained)
        config.load_from = overrides.get("load_from")  # the config's own would overwrite those weights
    _ask_for_rate_scaling(config, options)
    if options.teacher:
        _ask_for_teacher(config, task, options.teacher)
    if options.qat:
        _ask_for_quantisation_aware_training(config, options)
    if options.epochs is not None:
        set_epochs(config, options.epochs)
        mark_overridden(config, "train_cfg.max_epochs")
    return config


def _ask_for_rate_scaling(config: Config, options: TrainingOptions) -> None:
    if options.auto_scale_lr:
        if "base_batch_size" not in config.get("auto_scale_lr", {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        config.auto_scale_lr.enable = True
    elif options.lr is not None and config.get("auto_scale_lr"):
        config.auto_scale_lr.enable = False  # the rate that was asked for is the one used


def _ask_for_teacher(config: Config, task: Task, teacher: str) -> None:
    if "model.distillation" not in task.vocabulary(config.model).sections:
        raise InputError(f"--teacher is not for {config.model.get('type')}, which cannot learn from one")
    file = Path(teacher).expanduser()
    if file.is_file():  # and not a model's name. A resumed run may start in another folder
        teacher = str(file.absolute())
    config.merge_from_dict({"model.distillation.teacher": teacher})


def _ask_for_quantisation_aware_training(config: Config, options: TrainingOptions) -> None:
    if config.model.get("distillation"):
        raise InputError("--qat cannot learn from a teacher; distil first, and then fine-tune without one")
    config.custom_hooks = [*config.get("custom_hooks", []), dict(type="QuantisationAwareHook")]
    if options.lr is None:
        config.optim_wrapper.optimizer.lr *= QAT_RATE_SHARE
    config.amp = False
    config.fine_tuning = None
    config.find_unused_parameters = True  # auxiliary heads take no part
