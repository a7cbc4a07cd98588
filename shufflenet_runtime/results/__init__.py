"""Each kind of result has a module here, with the decoders that make it from a network's outputs."""

from .boxes import AnchoredBoxes, BoxDecoder, BoxDeltas, BoxDistributions, Boxes, ListedBoxes
from .decoder import Decoder
from .embeddings import Embedding, ImpostorTail, UnitVector, fisher_z, vector_of
from .imagenet import english_names, readable_name
from .instances import Instances, ListedInstances
from .masks import IGNORE, Argmax, Mask
from .nms import overlaps, suppress
from .rankings import Ranking, TopK
from .result import Result

__all__ = [
    "IGNORE",
    "AnchoredBoxes",
    "Argmax",
    "BoxDecoder",
    "BoxDeltas",
    "BoxDistributions",
    "Boxes",
    "Decoder",
    "Embedding",
    "ImpostorTail",
    "Instances",
    "ListedBoxes",
    "ListedInstances",
    "Mask",
    "Ranking",
    "Result",
    "TopK",
    "UnitVector",
    "english_names",
    "fisher_z",
    "overlaps",
    "readable_name",
    "suppress",
    "vector_of",
]
