"""Changing a run's length."""

from mmengine import Config

from ..errors import InputError

_EPOCHS_IN_HOOKS = {"switch_epoch", "num_last_epochs", "begin_epoch"}  # of RTMDet, of YOLOX, and of EMA


def set_epochs(config: Config, epochs: int) -> None:
    """Stretch or squeeze everything that is counted in epochs, so that the schedule keeps its shape."""
    if not (isinstance(epochs, int) and epochs >= 1):
        raise InputError(f"epochs must be a whole number from 1 up; got {epochs!r}")
    if "max_epochs" not in config.train_cfg:
        raise InputError("--epochs needs a config that trains by epoch; set train_cfg.max_iters instead")
    ratio = epochs / config.train_cfg.max_epochs

    def whole(count: float) -> int:
        return max(round(count * ratio), 1)

    config.train_cfg.update(max_epochs=epochs, val_interval=whole(config.train_cfg.get("val_interval", 1)))
    if "val_begin" in config.train_cfg:
        config.train_cfg.val_begin = whole(config.train_cfg.val_begin)
    if changes := config.train_cfg.get("dynamic_intervals"):
        config.train_cfg.dynamic_intervals = [(whole(begin), whole(interval)) for begin, interval in changes]
    for hook in config.get("custom_hooks") or ():
        for key in hook.keys() & _EPOCHS_IN_HOOKS:
            # What began during the run must still begin.
            hook[key] = min(round(hook[key] * ratio), epochs - (hook[key] * ratio < epochs))
    schedulers = config.get("param_scheduler") or []
    for scheduler in schedulers if isinstance(schedulers, list) else [schedulers]:
        by_epoch = scheduler.get("by_epoch", True)
        if by_epoch and not scheduler.get("convert_to_iter_based"):
            scheduler["convert_to_iter_based"] = True  # lets a phase last a fraction of an epoch
        for key in {"begin", "end", "T_max", "step_size"} & scheduler.keys():
            if by_epoch:
                scheduler[key] = scheduler[key] * ratio
            elif scheduler[key]:  # a begin of 0 must not be rounded up to 1
                scheduler[key] = whole(scheduler[key])
        if "milestones" in scheduler:
            scheduler["milestones"] = [count * ratio for count in scheduler["milestones"]]


def count_in_steps(scheduler: dict[str, object], steps_per_epoch: int) -> dict[str, object] | None:
    """MMEngine's own conversion fails on fractions of an epoch. A phase too short to matter gives None."""
    if not scheduler.get("convert_to_iter_based"):
        return scheduler
    converted: dict = dict(scheduler, by_epoch=False, convert_to_iter_based=False)
    for key in {"begin", "end", "T_max", "step_size"} & converted.keys():
        converted[key] = round(converted[key] * steps_per_epoch)
    if "milestones" in converted:
        converted["milestones"] = [round(count * steps_per_epoch) for count in converted["milestones"]]
    return converted if converted.get("end", float("inf")) - converted.get("begin", 0) >= 2 else None
