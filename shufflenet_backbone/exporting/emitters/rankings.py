"""The likeliest classes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shufflenet_runtime.results import Ranking, TopK

from .emitter import Emitter


class RankingEmitter(Emitter[Ranking]):
    """For ``TopK``."""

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

    def agreement(self, wanted: Sequence[Ranking], found: Sequence[Ranking]) -> float:
        """How likely PyTorch finds the export's answer, beside its own. Swapping two that nearly tie costs little."""
        chances = (
            dict(zip(*own, strict=True)).get(other.labels[0], 0) for own, other in zip(wanted, found, strict=True)
        )
        return sum(chances) / sum(own.scores[0] for own in wanted)
