"""Changing the length of a run in its config."""

from mmengine import Config, ConfigDict

from ..errors import InputError

SCHEDULER_SPANS = frozenset({"begin", "end", "T_max", "step_size"})  # the keys that count epochs or steps
_EPOCHS_IN_HOOKS = {"switch_epoch", "num_last_epochs", "begin_epoch"}  # of RTMDet, of YOLOX, and of EMA


def set_epochs(config: Config, epochs: int) -> None:
    """Stretch or squeeze everything that is counted in epochs, so that the schedule keeps its shape."""
    loop = config.train_cfg
    if "max_epochs" not in loop:
        raise InputError("--epochs needs a config that trains by epoch; set train_cfg.max_iters instead")
    ratio = epochs / loop.max_epochs
    loop.max_epochs = epochs
    loop.val_interval = _scaled(loop.get("val_interval", 1), ratio)
    if "val_begin" in loop:
        loop.val_begin = _scaled(loop.val_begin, ratio)
    if loop.get("dynamic_intervals"):
        loop.dynamic_intervals = [
            (_scaled(begin, ratio), _scaled(interval, ratio)) for begin, interval in loop.dynamic_intervals
        ]

    for hook in config.get("custom_hooks") or ():
        for key in hook.keys() & _EPOCHS_IN_HOOKS:
            exact = hook[key] * ratio
            latest = epochs - 1 if exact < epochs else epochs  # what began during the run must still begin
            hook[key] = min(round(exact), latest)

    schedulers = config.get("param_scheduler") or []
    for scheduler in schedulers if isinstance(schedulers, list) else [schedulers]:
        _rescale(scheduler, ratio)


def _rescale(scheduler: ConfigDict, ratio: float) -> None:
    by_epoch = scheduler.get("by_epoch", True)
    if by_epoch:
        scheduler["convert_to_iter_based"] = True  # which lets a phase last a fraction of an epoch
    for key in SCHEDULER_SPANS & scheduler.keys():
        if by_epoch:
            scheduler[key] = scheduler[key] * ratio
        elif scheduler[key]:  # a begin of 0 must not be rounded up to 1
            scheduler[key] = _scaled(scheduler[key], ratio)
    if "milestones" in scheduler:
        scheduler["milestones"] = [count * ratio for count in scheduler["milestones"]]


def _scaled(count: float, ratio: float) -> int:
    return max(round(count * ratio), 1)
