"""Each kind of result, with the decoders that make it from a network's outputs."""

from .box_decoders import AnchoredBoxes, BoxDecoder, BoxDeltas, BoxDistributions, ListedBoxes
from .decoder import Argmax, Decoder, TopK
from .embeddings import Embedding, ImpostorTail, UnitVector, fisher_z, vector_of
from .imagenet import english_names, readable_name
from .instances import Instances, ListedInstances
from .nms import overlaps, suppress
from .result import IGNORE, Boxes, Mask, Ranking, Result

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
