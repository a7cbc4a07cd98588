"""The one description of a trained model: what it takes, and what it gives."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypeVar

from .errors import InputError
from .geometry import Size
from .images.resizing import RESIZINGS, Resizing
from .images.tones import Levels
from .results.box_decoders import BoxDeltas, BoxDistributions, ListedBoxes
from .results.decoder import Argmax, Decoder, TopK
from .results.embeddings import UnitVector
from .tiles.tiling import Tile, Tiling, chosen_tiling

DECODERS = {kind.__name__: kind for kind in (BoxDeltas, BoxDistributions, ListedBoxes, Argmax, TopK, UnitVector)}
Json = dict[str, Any]
Part = TypeVar("Part")


@dataclass(frozen=True)
class ModelSpec:
    """Plain data. A model's network takes 8-bit RGB, and normalises it itself."""

    task: str
    classes: tuple[str, ...]
    resizing: Resizing
    levels: Levels | None  # the values of black and white in images of over 8 bits; otherwise each has its own
    outputs: tuple[str, ...]  # the names of the network's, in the order that the decoder takes them
    decoder: Decoder
    tiling: Tiling | None = None  # of a model that was trained on crops of large images

    def with_tiles(self, tile: Tile) -> "ModelSpec":
        """With a caller's choice in place of its own tiling."""
        if tile and not self.decoder.joins_tiles:
            raise InputError("only plain boxes and masks can be predicted in tiles")
        return replace(self, tiling=chosen_tiling(tile, self.tiling, self.resizing))

    def check_takes_threshold(self, score_threshold: float | None) -> None:
        """Raise if a command was given a score threshold that this model has no use for."""
        if score_threshold is not None and not self.decoder.has_threshold:
            raise InputError(f"--score-threshold is for a detector's boxes, and this model is for {self.task}")

    def to_json(self, size: Size) -> Json:
        """Its part of ``model.json``, for an input of this size."""
        step = {key: value for key, value in _typed(self.resizing).items() if key != "size"}
        resizing = [step] if step["type"] in RESIZINGS else []
        return dict(
            task=self.task,
            classes=self.classes,
            input=dict(
                width=size.width,
                height=size.height,
                resizing=resizing,
                levels=self.levels,
                tile=self.tiling and self.tiling.window,
            ),
            outputs={name: dict(index=index) for index, name in enumerate(self.outputs)},
            decoder=_typed(self.decoder),
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ModelSpec":
        """The inverse of ``to_json``."""
        described, resizing = content["input"], Resizing()
        if described["resizing"]:
            (step,) = described["resizing"]
            size = Size(int(described["width"]), int(described["height"]))
            resizing = part_from_json(RESIZINGS[step["type"]], {**step, "size": size})
        levels, outputs = described.get("levels"), content["outputs"]
        tiling = chosen_tiling(described.get("tile"), None, resizing)
        return cls(
            content["task"],
            tuple(content["classes"]),
            resizing,
            levels and (levels[0], levels[1]),
            tuple(sorted(outputs, key=lambda name: outputs[name].get("index", 0))),  # a formatter may sort the keys
            part_from_json(DECODERS[content["decoder"]["type"]], content["decoder"]),
            tiling and replace(tiling, with_whole=False),
        )


def part_from_json(kind: type[Part], content: Mapping[str, Any]) -> Part:
    """A dataclass, from the keys that it has fields for. Raise ``ValueError`` for a number that is none."""
    settings = {}
    for field in (field for field in fields(kind) if field.name in content):  # type: ignore[arg-type]
        value = content[field.name]
        if field.type in (int, float):
            if not (isinstance(value, int | float) and math.isfinite(value)):
                raise ValueError(f"{field.name} must be a number; got {value!r}")
            value = int(value) if field.type is int else value
        settings[field.name] = value
    return kind(**settings)


def _typed(part: Resizing | Decoder) -> Json:
    return dict(type=type(part).__name__, **asdict(part))
