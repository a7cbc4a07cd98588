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
    name: str  # the name of the figure
    score: float
    step: int  # 0 for the starting weights
    standard_error: float | None = None


class Criterion(NamedTuple):
    """A validation figure that keeps a checkpoint, and which way is better."""

    name: str
    sign: int = 1  # -1 where less is better

    def key_in(self, metrics: Mapping[str, float]) -> str:
        """Return the name under which a validation gave this figure.

        Evaluators prefix one figure differently, as in ``coco/bbox_mAP``, ``pascal_voc/mAP`` and ``coco/mAP``.

        Args:
            metrics: The validation's figures, by name.
        """
        if self.name in metrics:
            return self.name
        keys = [key for key in metrics if _without_prefix(key) == _without_prefix(self.name)]
        if len(keys) != 1:
            given = ", ".join(metrics) or "no figure"
            raise InputError(
                f"Validation gives {given}, and no one of them is {self.name}. "
                f"To choose best.pth, add --resume --cfg-options {_SETTING}.save_best=NAME"
            )
        return keys[0]


def criteria(saving: Mapping[str, Any], default: str) -> list[Criterion]:
    """Return the criteria that a config asks for. The first picks ``best.pth``.

    Args:
        saving: The settings of the config's ``CheckpointHook``.
        default: The figure to go by if those name none. It also stands in for ``"auto"``, by which MMEngine would
            take whichever figure comes first.
    """
    names = saving.get("save_best")
    if names in (None, "auto"):
        return [Criterion(default)]
    rule_settings = {key: saving[key] for key in ("rule", "greater_keys", "less_keys") if key in saving}
    try:
        hook = CheckpointHook(save_best=names, **rule_settings)  # which works out each figure's rule
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{_SETTING}.save_best needs a rule of 'greater' or 'less' for each name: {error}") from None
    signs = [1 if rule == "greater" else -1 for rule in hook.rules]
    return [Criterion(name, sign) for name, sign in zip(hook.key_indicators, signs, strict=True)]


def _without_prefix(name: str) -> str:
    return name.rpartition("/")[2].removeprefix("bbox_")
