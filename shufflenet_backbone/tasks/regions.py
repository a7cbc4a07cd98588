"""What the tasks share whose labels mark regions of an image: their label formats, and tiles."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from mmengine import Config

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.tiles.tiling import SMALLEST_WINDOW, Tiling

from ..configs.editing import score_in_tiles
from ..configs.ranges import Range, is_size
from ..configs.settings import Role, Settings, SizeSetting, setting
from ..weights.files import Checkpoint
from .task import Task

_WINDOW = Range("False, or a side or two from 32 up", lambda value: value is False or is_size(value, SMALLEST_WINDOW))
_MEANING = Range("'skip' or 'background'", lambda value: value in ("skip", "background"))


@dataclass(frozen=True)
class RegionSettings(Settings):
    """The settings of a task whose labels are boxes, polygons or masks."""

    label_format: str | None = setting(role=Role.READS_DATA, argument="format")
    unlabelled: str | None = setting(_MEANING, Role.READS_DATA)
    tile: SizeSetting | None = setting(_WINDOW, Role.FITTED | Role.AUGMENTS)

    scored_tiling: Tiling | Literal[False] | None = None  # what ``test`` asks for, in place of the trained windows

    @property
    def window(self) -> Size | None:
        """The size of the windows that the model is trained on, or None if it takes images whole."""
        return Size.of_setting(self.tile) if self.tile else None


Record = TypeVar("Record", bound=RegionSettings)


class RegionTask(Task[Record]):
    """A task whose models can take a large image a window at a time."""

    def _write_data(self, config: Config, settings: Record) -> None:
        super()._write_data(config, settings)
        if settings.scored_tiling is not None:
            score_in_tiles(config, settings.scored_tiling or None)
        elif settings.window:
            score_in_tiles(config, Tiling(settings.window, with_whole=False))

    def migrate(self, stored: dict[str, Any], checkpoint: Checkpoint) -> None:
        # The setting came with the record of held-out images. Before it, photos with no label file taught background.
        if "held_out" not in checkpoint["meta"].get("seen", {}):
            stored.setdefault("unlabelled", "background")
