"""The emitter for classifiers."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shufflenet_runtime.results import Ranking, TopK

from .emitter import Emitter


class RankingEmitter(Emitter[Ranking]):
    """Writes ``TopK``, which gives the likeliest classes."""

    c_file = "ranking.c"
    least_agreement: ClassVar = dict(fp32=0.98, fp16=0.97, int8=0.93)
    c_result = np.dtype([("score", "f4"), ("label", "i4")])
    c_printing = """    if (count > 0) printf("%s\\n", model_class_names[results[0].label]);"""

    def c_declarations(self) -> str:
        return (
            "/* model_predict gives the likeliest classes, the best first. model_run gives each class's logit. */\n"
            "typedef struct { float score; int label; } model_result;\n"
            f"#define MODEL_MOST_RESULTS {self.most_results()}"
        )

    def most_results(self) -> int:
        assert isinstance(self.job.spec.decoder, TopK)
        return min(self.job.spec.decoder.count, len(self.job.spec.classes))

    def from_c(self, results: np.ndarray) -> Ranking:
        return Ranking(results["label"].tolist(), results["score"].tolist())

    def agreement(self, expected: Sequence[Ranking], actual: Sequence[Ranking]) -> float:
        """Return PyTorch's probability for the export's answers, as a share of that for its own answers.

        So swapping two classes that nearly tie costs little.
        """
        probabilities = []
        for reference, exported in zip(expected, actual, strict=True):
            probability_of = dict(zip(reference.labels, reference.scores, strict=True))
            probabilities.append(probability_of.get(exported.labels[0], 0))
        return sum(probabilities) / sum(reference.scores[0] for reference in expected)
