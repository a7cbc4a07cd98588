"""Which validation figure picks the best checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.hooks import CheckpointHook

from ..errors import InputError

_SETTING = "default_hooks.checkpoint"


class Best(NamedTuple):
    """A run's best validation."""

    checkpoint: Path
    name: str  # of the figure
    score: float
    step: int  # 0 for the starting weights
    standard_error: float | None = None


class Criterion(NamedTuple):
    """A validation figure that keeps a checkpoint, and which way is better."""

    name: str
    sign: int = 1  # -1 where less is better

    def key_in(self, metrics: Mapping[str, float]) -> str:
        """Evaluators prefix one figure differently: ``coco/bbox_mAP``, ``pascal_voc/mAP`` and ``coco/mAP``."""
        keys = (
            [self.name]
            if self.name in metrics
            else [key for key in metrics if _without_prefix(key) == _without_prefix(self.name)]
        )
        if len(keys) != 1:
            raise InputError(
                f"Validation gives {', '.join(metrics) or 'no figure'}, and no one of them is {self.name}. "
                f"To choose best.pth, add --resume --cfg-options {_SETTING}.save_best=NAME"
            )
        return keys[0]


def criteria(saving: Mapping[str, Any], default: str) -> list[Criterion]:
    """Those of a ``CheckpointHook``'s settings. Its "auto" would take whichever figure comes first."""
    if (names := saving.get("save_best")) in (None, "auto"):
        return [Criterion(default)]
    try:
        hook = CheckpointHook(
            save_best=names, **{key: saving[key] for key in ("rule", "greater_keys", "less_keys") if key in saving}
        )
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{_SETTING}.save_best needs a rule of 'greater' or 'less' for each name: {error}") from None
    return [
        Criterion(n, 1 if rule == "greater" else -1) for n, rule in zip(hook.key_indicators, hook.rules, strict=True)
    ]


def _without_prefix(name: str) -> str:
    return name.rpartition("/")[2].removeprefix("bbox_")
