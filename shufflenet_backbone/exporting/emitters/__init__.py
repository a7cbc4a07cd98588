"""For each of the runtime's decoders: its code in C and ONNX, and how two of its results are compared."""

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
    """That of the job's decoder."""
    return EMITTERS[type(job.spec.decoder)](job)
