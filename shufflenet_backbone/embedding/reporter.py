"""An embedder's mistakes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement
from PIL import Image

from shufflenet_runtime.images.drawing import caption, fitted
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.results import Embedding, vector_of

from ..tasks.report import SHOWN_PREDICTIONS, WORST_SHOWN, Example, Report, Reporter, precision_curve, readable_images
from .metric import embedded_of
from .verification import Embedded, Pairs

KINDS = ("two identities", "one identity")
_SEARCHED_FOR_NEIGHBOURS = 200  # images
_SHOWN_SIDE = 200  # pixels


class PairReporter(Reporter[tuple[str, Embedded]]):
    """Reports an embedder's mistakes. The worst pairs are the most alike of two identities, and the least of one."""

    @staticmethod
    def truth_of(sample: BaseDataElement) -> Embedding:
        return Embedding(np.zeros(0))  # an identity is only a digest, so there is nothing to draw

    @staticmethod
    def draw_predictions(model: Pipeline, files: Sequence[str]) -> list[np.ndarray]:
        """Draw some images, each beside the one that it is most like."""
        images = list(readable_images(files[:_SEARCHED_FOR_NEIGHBOURS], model))
        vectors = np.array([vector_of(model, image) for image in images])
        cosines = vectors @ vectors.T - 2 * np.eye(len(images))  # so that no image is its own neighbour
        pictures = []
        for row in range(0, len(images), len(images) // SHOWN_PREDICTIONS + 1):
            picture = Image.new("RGB", (2 * _SHOWN_SIDE, _SHOWN_SIDE), "white")
            for place, shown in enumerate((row, cosines[row].argmax())):
                picture.paste(fitted(images[shown], (_SHOWN_SIDE, _SHOWN_SIDE)), (place * _SHOWN_SIDE, 0))
            caption(picture, (_SHOWN_SIDE, 0), f"nearest: {cosines[row].max():.2f}", (40, 40, 40))
            pictures.append(np.array(picture))
        return pictures

    def outcome_of(self, sample: dict[str, Any]) -> tuple[str, Embedded]:
        return sample["img_path"], embedded_of(sample)

    def summarise(self, outcomes: Sequence[tuple[str, Embedded]]) -> Report:
        pairs = Pairs.among([image for _, image in outcomes], self.data.metainfo.get("pairs"))
        accepted = pairs.accepted()
        least_alike_first = np.argsort(pairs.cosines)
        wrong = least_alike_first[(accepted != pairs.same)[least_alike_first]]
        rejected = wrong[pairs.same[wrong]]
        let_in = wrong[~pairs.same[wrong]][::-1]

        by_number = {image.number: (path, Embedding(image.vector)) for path, image in outcomes}
        worst = []
        for row in [*let_in[: WORST_SHOWN // 2], *rejected[: WORST_SHOWN // 2]]:
            first_number, second_number = pairs.numbers[row]
            path, first = by_number[first_number]
            other_path, second = by_number[second_number]
            description = f"{KINDS[int(pairs.same[row])]}, with a cosine of {pairs.cosines[row]:.2f}"
            worst.append(Example(path, description, first, second, other_path))
        return Report(
            unit="pairs",
            method="Each fold of pairs is judged at the threshold that is best on the other folds.",
            confusion=Counter(zip(pairs.same.astype(int).tolist(), accepted.astype(int).tolist(), strict=True)),
            worst=worst,
            errors={"falsely accepted": len(let_in), "falsely rejected": len(rejected)},
            curves={1: precision_curve(pairs.cosines, pairs.same, max(pairs.same.sum(), 1))},
            classes=KINDS,
            legend="Each row is a pair that it judged wrongly.",
        )
