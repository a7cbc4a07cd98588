"""Fine-tuning through the arithmetic of the INT8 kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine.dist import broadcast_object_list
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..errors import InputError
from ..graph.calibration import CALIBRATION_IMAGES, calibrate
from ..graph.lighting import with_other_lights
from ..graph.quantising import Quantisation, Statistics
from ..graph.reference import run_graph
from ..graph.tracing import trace
from ..tasks.pixel_model import PixelModel, as_batch
from ..weights.files import Checkpoint

if TYPE_CHECKING:
    from .runner import Trainer


@HOOKS.register_module()
class QuantisationAwareHook(Hook):
    """Trains the model as it will run in INT8. The hook takes no arguments, and ``--qat`` adds it.

    Each step traces the model, folds BatchNorm, and rounds with the kernels' own quantiser. BatchNorm's statistics and
    the activations' ranges stay as they were at the start, and the ranges go into the checkpoint.
    """

    statistics: Statistics | None = None

    def after_load_checkpoint(self, runner: "Trainer", checkpoint: Checkpoint) -> None:
        """Take the checkpoint's ranges, if it has any."""
        self.statistics = Statistics.load(checkpoint["meta"])

    def before_train(self, runner: "Trainer") -> None:
        """Calibrate, unless a checkpoint brought ranges. Then route training and validation through simulated INT8."""
        model = runner.bare_model
        self.model = model
        if not isinstance(model, PixelModel):
            raise InputError(f"--qat takes this package's own models, and {type(model).__name__} is not one")
        if self.statistics is None:
            self.statistics = self._calibrate(runner)

        def simulated_loss(pixels: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
            scores = self._simulate(self.model.scores, pixels)
            return self.model.loss_of(scores, samples)

        self.model.loss = simulated_loss
        self.model.stand_in = partial(self._simulate, self.model.network)

    def before_save_checkpoint(self, runner: "Trainer", checkpoint: Checkpoint) -> None:
        """Store the ranges in the checkpoint."""
        assert self.statistics is not None
        checkpoint["meta"].update(self.statistics.stored())

    def _calibrate(self, runner: "Trainer") -> Statistics | None:
        """Measure the activations' ranges on the first training images. Every process gets the first one's ranges."""
        images = self._first_images(runner)
        device = self.model.data_preprocessor.device
        batches = (as_batch(image).to(device) for image in with_other_lights(images, len(images)))
        self.model.eval()
        statistics = calibrate(lambda batch: trace(self.model.network, batch.shape[1:], batch.dtype), batches)
        broadcast = [statistics.stored()]
        broadcast_object_list(broadcast)
        return Statistics.load(broadcast[0])

    def _first_images(self, runner: "Trainer") -> list[np.ndarray]:
        """Return enough training images to calibrate on, each as height x width x RGB."""
        batch_count = math.ceil(CALIBRATION_IMAGES / runner.cfg.train_dataloader.batch_size)
        images = []
        for batch in islice(runner.train_dataloader, batch_count):
            for image in self.model.data_preprocessor(batch)["inputs"]:
                images.append(image.permute(1, 2, 0).numpy(force=True))
        return images

    def _simulate(self, network: Callable[[Tensor], object], pixels: Tensor) -> Any:
        """Return what ``network`` would give in INT8, with gradients."""
        self.model.eval()
        graph = trace(network, pixels.shape[1:], pixels.dtype, gradients=True)
        return run_graph(graph, pixels, Quantisation(graph, self.statistics))
