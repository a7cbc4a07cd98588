"""What a trainer is told about its run, besides the config."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import nn

from ..weights.files import Checkpoint, State
from .best import Criterion

# Gives a checkpoint's ``meta.spec``, from the model, its weights, and the figures of its validation if it had one.
Describer = Callable[[nn.Module, State, Mapping[str, float]], Mapping[str, object] | None]


@dataclass(frozen=True)
class Plan:
    """How a run starts, how it picks its best weights, and what its checkpoints record. Testing needs none of it.

    Args:
        criteria: The validation figures that each keep a checkpoint. The first picks best.pth.
        provenance: More entries for each checkpoint's ``meta``.
        describe: Gives the spec that each checkpoint stores.
        validation_digest: Tells the validation images from any others. It is 0 if our own reader does not have them.
        starting_state: Gives the weights to start from, for the model that has just been built.
        scores_its_start: Whether those weights know the classes already, so that training must beat them.
        resumed: The checkpoint to go on from.
    """

    criteria: Sequence[Criterion] = ()
    provenance: Mapping[str, object] = field(default_factory=dict)
    describe: Describer | None = None
    validation_digest: int = 0
    starting_state: Callable[[nn.Module], State] | None = None
    scores_its_start: bool = False
    resumed: Checkpoint | None = None
