"""The one description of a trained model: what it takes, and what it gives."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from .boxes import BoxDeltas, ListedBoxes
from .decoders import Argmax, Decoder, TopK
from .geometry import Size
from .resizing import RESIZINGS, FixedSize, Resizing
from .tones import Levels

DECODERS = {kind.__name__: kind for kind in (BoxDeltas, ListedBoxes, Argmax, TopK)}

Json = dict[str, Any]


@dataclass(frozen=True)
class ModelSpec:
    """Plain data. A model's network takes 8-bit RGB, and normalises it itself."""

    task: str
    classes: tuple[str, ...]
    resizing: Resizing
    levels: Levels | None  # the values of black and white in images of over 8 bits; otherwise each has its own
    outputs: tuple[str, ...]  # the names of the network's, in the order that the decoder takes them
    decoder: Decoder

    def to_json(self, size: Size) -> Json:
        """Its part of ``model.json``, for an input of this size."""
        step = {key: value for key, value in _typed(self.resizing).items() if key != "size"}
        resizing = [step] if step["type"] in RESIZINGS else []
        return dict(
            task=self.task,
            classes=self.classes,
            input=dict(width=size.width, height=size.height, resizing=resizing, levels=self.levels),
            outputs={name: {} for name in self.outputs},
            decoder=_typed(self.decoder),
        )

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "ModelSpec":
        """The inverse of ``to_json``."""
        described, resizing = content["input"], Resizing()
        if described["resizing"]:
            (step,) = described["resizing"]
            kind, settings = RESIZINGS[step["type"]], _settings(step)
            if issubclass(kind, FixedSize):
                settings["size"] = Size(described["width"], described["height"])
            resizing = kind(**settings)
        levels = described.get("levels")
        return cls(
            content["task"],
            tuple(content["classes"]),
            resizing,
            levels and (levels[0], levels[1]),
            tuple(content["outputs"]),
            DECODERS[content["decoder"]["type"]](**_settings(content["decoder"])),
        )


def _typed(part: Resizing | Decoder) -> Json:
    return dict(type=type(part).__name__, **asdict(part))


def _settings(typed: Mapping[str, Any]) -> Json:
    return {key: value for key, value in typed.items() if key != "type"}
