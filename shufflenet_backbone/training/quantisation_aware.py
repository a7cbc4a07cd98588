"""Fine-tuning through the arithmetic of the INT8 kernels."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from mmengine.dist import broadcast_object_list
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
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
    """Each step traces the model, folds BatchNorm, and rounds with the kernels' own quantiser.

    BatchNorm's statistics and the activations' ranges stay as they were at the start, and the ranges go into
    the checkpoint.
    """

    statistics: Statistics | None = None

    def after_load_checkpoint(self, runner: "Trainer", checkpoint: Checkpoint) -> None:
        self.statistics = Statistics.load(checkpoint["meta"])

    def before_train(self, runner: "Trainer") -> None:
        """Calibrate, unless a checkpoint brought ranges, and route the loss through simulated INT8."""
        self.model = model = runner.bare_model
        if not isinstance(model, PixelModel):
            raise InputError(f"--qat takes this package's own models, and {type(model).__name__} is not one")
        if self.statistics is None:
            loaded = islice(runner.train_dataloader, -(-CALIBRATION_IMAGES // runner.cfg.train_dataloader.batch_size))
            inputs = (self.model.data_preprocessor(batch)["inputs"] for batch in loaded)
            images = [image.permute(1, 2, 0).numpy(force=True) for batch in inputs for image in batch]
            device = self.model.data_preprocessor.device
            batches = (as_batch(image).to(device) for image in with_other_lights(images, len(images)))
            self.model.eval()
            shared = [calibrate(lambda batch: trace(model.network, batch.shape[1:], batch.dtype), batches).stored()]
            broadcast_object_list(shared)
            self.statistics = Statistics.load(shared[0])
        self.model.loss = lambda pixels, samples: model.loss_of(self._simulate(model.scores, pixels), samples)
        self.model.stand_in = partial(self._simulate, model.network)

    def before_save_checkpoint(self, runner: "Trainer", checkpoint: Checkpoint) -> None:
        assert self.statistics is not None
        checkpoint["meta"].update(self.statistics.stored())

    def _simulate(self, network: Callable[[Tensor], object], pixels: Tensor) -> Any:
        self.model.eval()
        graph = trace(network, pixels.shape[1:], pixels.dtype, gradients=True)
        return run_graph(graph, pixels, Quantisation(graph, self.statistics))
