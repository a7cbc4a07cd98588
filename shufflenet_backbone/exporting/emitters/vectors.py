"""The emitter for embedders."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shufflenet_runtime.results import Embedding

from .emitter import Emitter


class VectorEmitter(Emitter[Embedding]):
    """Writes ``UnitVector``, which scales an embedding to a length of 1."""

    c_file = "vector.c"
    least_agreement: ClassVar = dict(fp32=0.9999, fp16=0.999, int8=0.98)
    c_result = np.dtype("f4")
    c_printing = """    for (ptrdiff_t at = 0; at < count; at++) printf("%.5f\\n", results[at]);"""

    def c_declarations(self) -> str:
        return (
            "/* model_predict gives a vector of length 1, so the dot product of two is their cosine. */\n"
            "typedef float model_result;\n"
            f"#define MODEL_MOST_RESULTS {self.most_results()}"
        )

    def most_results(self) -> int:
        return self.job.graph.outputs[0].shape[0]

    def from_c(self, results: np.ndarray) -> Embedding:
        return Embedding(results)

    def agreement(self, expected: Sequence[Embedding], actual: Sequence[Embedding]) -> float:
        """Return the mean cosine between PyTorch's vector and the export's."""
        cosines = [reference.vector @ exported.vector for reference, exported in zip(expected, actual, strict=True)]
        return float(np.mean(cosines))
