"""What a user asks of a training run. The command line's flags are only a spelling of these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

from ..argument_types import check_cfg_options
from ..configs.ranges import COUNT, PATHS, SEED, SIZE, SWITCH, Range, is_number
from ..configs.settings import SizeSetting
from ..errors import InputError, check_choice

LARGEST_RATE = 10
LAUNCHERS = ("none", "pytorch", "slurm", "mpi")

# The options that stand for one setting each, with that setting's dotted key.
SETTING_OF_OPTION = dict(
    lr="optim_wrapper.optimizer.lr",
    batch_size="train_dataloader.batch_size",
    image_size="image_size",
    seed="randomness.seed",
    amp="amp",
    load_from="load_from",
    skip_bad="skip_bad",
    ignore="ignore",
)
_RANGES = dict(
    epochs=COUNT,
    lr=Range(f"over 0 and at most {LARGEST_RATE}", lambda value: is_number(value, 0, LARGEST_RATE) and value > 0),
    batch_size=COUNT,
    image_size=SIZE,
    seed=SEED,
    ignore=PATHS,
    **dict.fromkeys(("demo", "skip_bad", "amp", "auto_scale_lr", "qat"), SWITCH),
)
_NOT_CHOICES = ("config", "data_root", "work_dir", "resume", "launcher", "cfg_options")  # a resumed run may change them


@dataclass(frozen=True)
class TrainingOptions:
    """The checked arguments of ``train``, which documents them. One that was not given is None."""

    config: str | None = None
    data_root: str | None = None
    work_dir: str | None = None
    resume: str | bool | None = None
    launcher: str = "none"
    cfg_options: Mapping[str, object] = field(default_factory=dict)
    demo: bool | None = None
    skip_bad: bool | None = None
    auto_scale_lr: bool | None = None
    qat: bool | None = None
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    image_size: SizeSetting | None = None
    amp: bool | None = None
    seed: int | None = None
    ignore: Sequence[str] | None = None
    pretrained: str | None = None
    load_from: str | None = None
    teacher: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in _RANGES.items():
            if getattr(self, name) is not None:
                allowed.check(name, getattr(self, name))
        check_cfg_options(self.cfg_options)
        check_choice("launcher", self.launcher, LAUNCHERS)
        if self.data_root is not None and self.demo:
            raise InputError("give data_root or demo, and not both")
        if self.pretrained and self.load_from:
            raise InputError("give pretrained or load_from, and not both")

    @property
    def overrides(self) -> dict[str, object]:
        """The settings that the options override, by their dotted keys."""
        given = {key: getattr(self, name) for name, key in SETTING_OF_OPTION.items()}
        return dict(self.cfg_options) | {key: value for key, value in given.items() if value is not None}

    @property
    def choices(self) -> dict[str, object]:
        """All that shapes the run, as a checkpoint keeps it: a setting by its dotted key, and an option by its flag."""
        given = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NOT_CHOICES}
        return dict(self.cfg_options) | {flag_of(name): value for name, value in given.items() if value is not None}


def flag_of(option: str) -> str:
    """Return the command line's spelling of an option's name."""
    return "--" + option.replace("_", "-")
