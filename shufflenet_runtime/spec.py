"""Defines ``ModelSpec``, the one description of what a trained model takes and gives."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

from .errors import InputError
from .geometry import Size
from .images.resizing import RESIZINGS, Resizing
from .images.tones import Levels
from .results import Argmax, BoxDeltas, BoxDistributions, Decoder, ListedBoxes, TopK, UnitVector
from .tiles.tiling import Tile, Tiling, chosen_tiling

DECODERS = {kind.__name__: kind for kind in (BoxDeltas, BoxDistributions, ListedBoxes, Argmax, TopK, UnitVector)}
Json = dict[str, Any]
Part = TypeVar("Part")


@dataclass(frozen=True)
class ModelSpec:
    """What a model takes and gives, as plain data. Its network takes 8-bit RGB, and normalises that itself.

    Args:
        task: ``"classification"``, ``"detection"``, ``"segmentation"`` or ``"embedding"``.
        classes: The names of the classes, which a result's labels index.
        resizing: How an image is fitted to the network's input.
        levels: The values of black and white in images of over 8 bits. With None, each image has its own.
        outputs: The names of the network's outputs, in the order in which the decoder takes them.
        decoder: What turns those outputs into a result.
        tiling: The windows in which a large image is taken. With None, every image is taken whole.
    """

    task: str
    classes: tuple[str, ...]
    resizing: Resizing
    levels: Levels | None
    outputs: tuple[str, ...]
    decoder: Decoder
    tiling: Tiling | None = None

    def with_tiles(self, tile: Tile) -> "ModelSpec":
        """Return a copy with the tiling that a caller has asked for.

        Args:
            tile: A window's side, or its width and height. True means the usual size, False means no windows, and None
                keeps the spec's own tiling.
        """
        if tile and not self.decoder.joins_tiles:
            raise InputError("only plain boxes and masks can be predicted in tiles")
        return replace(self, tiling=chosen_tiling(tile, self.tiling, self.resizing))

    def check_takes_threshold(self, score_threshold: float | None) -> None:
        """Raise ``InputError`` if a command was given a score threshold that this model has no use for.

        Args:
            score_threshold: The threshold that the command was given, or None.
        """
        if score_threshold is not None and not self.decoder.has_threshold:
            raise InputError(f"--score-threshold is for a detector's boxes, and this model is for {self.task}")

    def to_json(self, size: Size) -> Json:
        """Return the spec's part of ``model.json``.

        Args:
            size: The size of the network's input.
        """
        step = _part_to_json(self.resizing)
        step.pop("size", None)  # it is the input's size, which is stored once
        resizing_steps = [step] if step["type"] in RESIZINGS else []
        return dict(
            task=self.task,
            classes=self.classes,
            input=dict(
                width=size.width,
                height=size.height,
                resizing=resizing_steps,
                levels=self.levels,
                tile=self.tiling.window if self.tiling else None,
            ),
            outputs={name: dict(index=index) for index, name in enumerate(self.outputs)},
            decoder=_part_to_json(self.decoder),
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ModelSpec":
        """Return the spec that ``to_json`` stored.

        Args:
            content: What ``to_json`` returned, or the whole content of a ``model.json``.
        """
        stored_input = content["input"]
        resizing = _resizing_from_json(stored_input)

        stored_levels = stored_input.get("levels")
        levels = (stored_levels[0], stored_levels[1]) if stored_levels else None

        outputs = content["outputs"]
        output_names = sorted(outputs, key=lambda name: outputs[name].get("index", 0))  # a formatter may sort the keys

        tiling = chosen_tiling(stored_input.get("tile"), None, resizing)
        if tiling is not None:
            tiling = replace(tiling, with_whole=False)  # a model with a stored window was trained on crops

        task = content["task"]
        classes = tuple(content["classes"])
        decoder = part_from_json(DECODERS[content["decoder"]["type"]], content["decoder"])
        return cls(task, classes, resizing, levels, tuple(output_names), decoder, tiling)


def part_from_json(kind: type[Part], content: Mapping[str, Any]) -> Part:
    """Build a dataclass from stored settings. Raise ``ValueError`` if a numeric field has no finite number.

    Args:
        kind: The dataclass.
        content: The settings. Keys that the dataclass has no field for are ignored.
    """
    settings = {}
    for field in fields(kind):  # type: ignore[arg-type]
        if field.name not in content:
            continue
        value = content[field.name]
        if field.type in (int, float) and not (isinstance(value, int | float) and math.isfinite(value)):
            raise ValueError(f"{field.name} must be a number; got {value!r}")
        settings[field.name] = int(value) if field.type is int else value
    return kind(**settings)


def _part_to_json(part: Resizing | Decoder) -> Json:
    return dict(type=type(part).__name__, **asdict(part))


def _resizing_from_json(stored_input: Mapping[str, Any]) -> Resizing:
    if not stored_input["resizing"]:
        return Resizing()
    (step,) = stored_input["resizing"]
    size = Size(int(stored_input["width"]), int(stored_input["height"]))
    return part_from_json(RESIZINGS[step["type"]], {**step, "size": size})
