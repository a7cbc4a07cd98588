"""Each of the runtime's decoders has an emitter, which writes it in C and ONNX and compares its results."""

from shufflenet_runtime.results import Argmax, BoxDeltas, BoxDistributions, TopK, UnitVector

from ..job import Job
from .box_codes import DeltaEmitter, DistributionEmitter
from .emitter import Emitter
from .masks import MaskEmitter
from .rankings import RankingEmitter
from .vectors import VectorEmitter

EMITTERS: dict[type, type[Emitter]] = {
    BoxDeltas: DeltaEmitter,
    BoxDistributions: DistributionEmitter,
    Argmax: MaskEmitter,
    TopK: RankingEmitter,
    UnitVector: VectorEmitter,
}


def emitter_for(job: Job) -> Emitter:
    """Return the emitter for the job's decoder."""
    return EMITTERS[type(job.spec.decoder)](job)
