"""A checkpoint that runs in the runtime's pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from shufflenet_runtime.pipeline import Executor, Pipeline, checked_threshold
from shufflenet_runtime.tiles.tiling import Tile

from ..argument_types import check_cfg_options
from ..configs.parts import dicts_in
from ..paths import checked_path_text
from ..tasks.pixel_model import PixelModel, as_batch
from .engines import EngineChoice
from .specs import runs_in_runtime
from .trained import Trained


class Predictor(Pipeline):
    """A trained model, which is called with an image or with a list of them, and gives each one's result.

    An image is a path, a file's bytes, a PIL image, or a grey or RGB array.

    Args:
        checkpoint: A file from ``shufflenet train``. Any other needs ``config``.
        config: A config file or a shipped config's name, in place of the checkpoint's own.
        engine: ``"kernels"``, ``"torch"``, or ``"auto"``. That takes a GPU if there is one, and otherwise moves each
            shape of image to the kernels once 16 images have had it.
        precision: ``"fp32"``, or ``"int8"`` on the kernels.
        score_threshold: Leave out boxes that score less. By default, the checkpoint's. Each call may give its own.
        threads: For the kernels. By default, as many as PyTorch uses.
        expected_images: About how many images it will be given. With 16 or more, ``"auto"`` starts on the kernels.
        calibration_root: Images to calibrate INT8 on, in place of the training data or of ranges from ``--qat``.
        image_size: The input's side, or its width and height, in place of the trained one.
        tile: Take large images in windows of this size, or of the usual one if True. By default, as it was trained.
        cfg_options: Any other settings of the config to override, by their dotted keys.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        config: str | Path | None = None,
        *,
        engine: str = "auto",
        precision: str = "fp32",
        score_threshold: float | None = None,
        threads: int | None = None,
        expected_images: int = 10_000,
        calibration_root: str | Path | None = None,
        image_size: int | tuple[int, int] | None = None,
        tile: Tile = None,
        cfg_options: Mapping[str, object] | None = None,
    ) -> None:
        check_cfg_options(cfg_options)
        choice = EngineChoice(engine, precision, threads, checked_path_text("calibration_root", calibration_root))
        overrides: dict[str, Any] = dict(cfg_options or {})
        if image_size is not None:
            overrides["image_size"] = image_size
        trained = Trained.read(checkpoint, checked_path_text("config", config), overrides)
        threshold = _threshold_for(trained, checked_threshold(score_threshold), overrides)

        init_default_scope(trained.config.get("default_scope") or "mmengine")
        device = get_device() if choice.allows_gpu else "cpu"
        model = revert_sync_batchnorm(MODELS.build(trained.config.model)).to(device).eval()
        trained.load_into(model)
        choice.attach(model, trained, expected_images)
        self.trained = trained
        self.model: Any = model

        executor: Executor
        if runs_in_runtime(model, trained.preparation):  # which skips data samples, as costly as the network itself
            executor = _Network(model, device)
        else:
            executor = _TestStep(model, trained, threshold)
        spec = trained.spec_of(model)
        spec = replace(spec, decoder=spec.decoder.with_threshold(threshold))
        super().__init__(spec.with_tiles(tile), executor)


def _threshold_for(trained: Trained, asked: float | None, overrides: Mapping[str, Any]) -> float:
    """Return the score threshold that the user gave, as an argument or among the overrides, or else the model's."""
    if asked is not None:
        return asked
    for key, value in overrides.items():
        if key.endswith(".score_thr"):
            return value
    return trained.score_threshold


class _Network(Executor):
    """Runs one of our networks, in PyTorch or on the kernels."""

    def __init__(self, model: PixelModel, device: str) -> None:
        self._model = model
        self._device = device

    @torch.no_grad()
    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        return [output[0] for output in self._model.outputs(as_batch(pixels).to(self._device))]


class _TestStep(Executor):
    """Runs any model behind any test pipeline, which do their own resizing and decoding."""

    def __init__(self, model: BaseModel, trained: Trained, threshold: float) -> None:
        self._model = model
        self._trained = trained
        self._set_threshold(threshold)

    def _set_threshold(self, threshold: float) -> None:
        for settings in dicts_in([getattr(module, "test_cfg", None) for module in self._model.modules()]):
            if "score_thr" in settings:
                settings["score_thr"] = threshold
        self._threshold = threshold

    @torch.no_grad()
    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        if score_threshold is not None and score_threshold < self._threshold:
            self._set_threshold(score_threshold)  # for good, as other threads may be running; the decoder filters
        bgr = np.ascontiguousarray(pixels[..., ::-1])
        (sample,) = self._model.test_step(self._trained.preparation.batch_of(bgr))
        return self._trained.task.stock_output(sample, len(self._trained.classes))
