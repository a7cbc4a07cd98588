"""The typed record of a run's settings. Each task extends it with its own.

A field that is made with ``setting`` is a top-level key of a config. Its one line gives all that the code needs to know
to check it, suggest it, hand it to a data set, store it and compare it on resuming. Any other field is a decision that
``Task.fit`` takes, and that ``Task.apply`` writes into its place deeper in the config.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Flag, auto
from typing import Any, NamedTuple, TypeVar

from shufflenet_runtime.geometry import Size

from .ranges import ANYTHING, LEVELS, SIZE, SWITCH, Range

SizeSetting = int | Sequence[int]  # a side, or a width and a height
Record = TypeVar("Record", bound="Settings")


class Role(Flag):
    """What a setting does, besides being stored in the config."""

    NONE = 0
    READS_DATA = auto()  # it is an argument of the task's data set
    AUGMENTS = auto()  # only the task's own augmenting steps read it, so a stock pipeline cannot have it
    FITTED = auto()  # training may choose it, and a checkpoint then supplies it to any config that leaves it out
    FREE_ON_RESUMING = auto()  # it does not affect what is learnt, so a resumed run may change it


class Declaration(NamedTuple):
    """All that is known of one top-level setting. The fields are the arguments of ``setting``."""

    range: Range
    role: Role
    read_by: Sequence[str]
    argument: str | None


def setting(
    range: Range = ANYTHING, role: Role = Role.NONE, read_by: Sequence[str] = (), argument: str | None = None
) -> Any:
    """Declare a top-level setting. It is None in the record where the config leaves it out.

    Args:
        range: The values that it may have, besides None.
        role: What else it does.
        read_by: Types of which the config must have one, since the setting would otherwise do nothing.
        argument: The data set's name for it, if that is not its own.
    """
    return field(default=None, metadata=dict(declaration=Declaration(range, role, read_by, argument)))


@dataclass(frozen=True)
class Settings:
    """The settings and the decisions that every task has."""

    classes: list[str] | None = setting()
    image_size: SizeSetting | None = setting(SIZE)
    pixel_levels: Sequence[float] | None = setting(LEVELS, Role.FITTED)
    mirror: bool | None = setting(SWITCH, Role.AUGMENTS)
    ignore: str | Sequence[str] | None = setting(role=Role.READS_DATA)
    skip_bad: bool | None = setting(SWITCH, Role.READS_DATA | Role.FREE_ON_RESUMING)
    amp: bool | None = setting(SWITCH)
    cuda_graphs: bool | None = setting(SWITCH, Role.FREE_ON_RESUMING)
    fine_tuning: Mapping[str, float] | None = setting()

    overridden: tuple[str, ...] = ()  # the dotted keys that the user set, which no decision may change

    # Decided from the data.
    class_count: int | None = None
    label_reading: Mapping[str, object] = field(default_factory=dict)  # makes every split read labels as training did
    mirrors_by_default: bool | None = None  # for the steps that neither ``mirror`` nor the pipeline has decided
    swaps_channels: bool | None = None
    epochs: int | None = None
    batch_size: int | None = None

    # Decided from the weights that the model starts with.
    loads_whole_checkpoint: bool = False
    bottlenecks: Sequence[int] | None = None  # of a pruned backbone
    lowers_backbone_rate: bool = False
    rate_share: float = 1  # of the recipe's learning rate

    reasons: tuple[str, ...] = ()  # for the decisions that a user should know of, each in a sentence or two
    remarks: tuple[str, ...] = ()  # on the data, for ``inspect-data``

    @classmethod
    def declarations(cls, role: Role = Role.NONE) -> dict[str, Declaration]:
        """Return the top-level settings by name: all of them, or those that have this role."""
        declared = {each.name: each.metadata["declaration"] for each in fields(cls) if each.metadata}
        return {name: declaration for name, declaration in declared.items() if role in declaration.role}

    @classmethod
    def read(cls: type[Record], config: Mapping[str, Any]) -> Record:
        """Make the record of a config that has been checked."""
        values: dict[str, Any] = {name: config.get(name) for name in cls.declarations()}
        return cls(**values, overridden=tuple(config.get("overridden", ())))

    def top_level(self, role: Role = Role.NONE) -> dict[str, object]:
        """Return the values of the top-level settings that are set: all of them, or those that have this role."""
        values = {name: getattr(self, name) for name in self.declarations(role)}
        return {name: value for name, value in values.items() if value is not None}

    def dataset_arguments(self) -> dict[str, object]:
        """Return the settings that say how to read the data, under the data set's names for them."""
        declarations = self.declarations()
        return {declarations[name].argument or name: value for name, value in self.top_level(Role.READS_DATA).items()}

    def because(self: Record, reason: str, **decisions: Any) -> Record:
        """Return the record with these decisions taken, and with the reason to tell the user."""
        return replace(self, reasons=(*self.reasons, reason), **decisions)

    def usual_size(self) -> Size | None:
        """Return the size of a typical input, for a model that takes any size and knows which it was trained on."""
        return None
