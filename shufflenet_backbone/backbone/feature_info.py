"""Describes a backbone's feature maps with the same methods as timm's backbones have."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

Fact = TypeVar("Fact")


@dataclass(frozen=True)
class FeatureInfo:
    """The width, the stride and the module of each feature map.

    Each method returns a list with an entry for each of the backbone's outputs. Given an ``index``, it returns the
    entry of that one stage.

    Args:
        widths: The number of channels of the stem and of each stage.
        strides: The stride of the stem and of each stage, in the image's pixels.
        out_indices: The stages whose maps the backbone returns. The stem is 0.
    """

    widths: Sequence[int]
    strides: Sequence[int]
    out_indices: Sequence[int]

    def channels(self, index: int | None = None) -> list[int] | int:
        """Return the number of channels in each map."""
        return self._pick(self.widths, index)

    def reduction(self, index: int | None = None) -> list[int] | int:
        """Return how many pixels of the image one pixel of each map spans."""
        return self._pick(self.strides, index)

    def module_name(self, index: int | None = None) -> list[str] | str:
        """Return the name of the module that gives each map, for hooks and for torchvision's feature extraction."""
        names = [f"stages.{stage}" for stage in range(len(self.widths))]
        return self._pick(names, index)

    def _pick(self, by_stage: Sequence[Fact], index: int | None) -> list[Fact] | Fact:
        if index is None:
            return [by_stage[stage] for stage in self.out_indices]
        return by_stage[index]
