"""Learning-rate phases that last a fraction of an epoch, on which MMEngine's own conversion to steps fails."""

import math
from collections.abc import Mapping
from typing import Any

from ..configs.schedule import SCHEDULER_SPANS

_SHORTEST_PHASE = 2  # steps


def count_in_steps(scheduler: Mapping[str, Any], steps_per_epoch: int) -> Mapping[str, Any] | None:
    """Return a scheduler's config with its epochs turned into steps, or None if it is then too short to matter."""
    if not scheduler.get("convert_to_iter_based"):
        return scheduler
    converted: dict[str, Any] = dict(scheduler, by_epoch=False, convert_to_iter_based=False)
    for key in SCHEDULER_SPANS & converted.keys():
        converted[key] = round(converted[key] * steps_per_epoch)
    if "milestones" in converted:
        converted["milestones"] = [round(count * steps_per_epoch) for count in converted["milestones"]]
    steps = converted.get("end", math.inf) - converted.get("begin", 0)
    return converted if steps >= _SHORTEST_PHASE else None
