"""What a backbone says of its maps, in timm's terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

Fact = TypeVar("Fact")


@dataclass(frozen=True)
class FeatureInfo:
    """Each method gives a list with an entry for each output; or, given a stage's ``index``, that stage's entry."""

    widths: Sequence[int]
    strides: Sequence[int]
    out_indices: Sequence[int]

    def channels(self, index: int | None = None) -> list[int] | int:
        """The widths."""
        return self._pick(self.widths, index)

    def reduction(self, index: int | None = None) -> list[int] | int:
        """How many pixels of the image one pixel of the map spans."""
        return self._pick(self.strides, index)

    def module_name(self, index: int | None = None) -> list[str] | str:
        """The modules that give the maps, for hooks and for torchvision's feature extraction."""
        return self._pick([f"stages.{stage}" for stage in range(len(self.widths))], index)

    def _pick(self, facts: Sequence[Fact], index: int | None) -> list[Fact] | Fact:
        return [facts[each] for each in self.out_indices] if index is None else facts[index]
