"""A trained model, from image to result."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope

from ..data.configs import dicts_in
from ..data.images import read_bgr
from ..data.pixels import PixelModel, Result
from ..data.transforms import sample_of
from ..errors import InputError
from .engines import EngineChoice
from .trained import Trained

SCORE_THRESHOLD = 0.3
_GEOMETRY_ONLY = {"Stretch", "CentreCrop", "Squash", "LimitSize"}


class Predictor:
    """Call it with a path, or with an array of height x width x RGB.

    Args:
        checkpoint: A file from ``shufflenet train``. Any other needs ``config``.
        config: A config file or a shipped config's name, in place of the checkpoint's own.
        engine: ``"kernels"``, ``"torch"``, or ``"auto"`` for whichever finishes ``expected_images`` first.
        precision: ``"fp32"``, or ``"int8"`` on the kernels.
        score_threshold: Leave out boxes that score less. By default, 0.3.
        threads: For the kernels. By default, as many as PyTorch uses.
        calibration_root: Images to calibrate INT8 on, in place of the training data or of ranges from ``--qat``.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        config: str | None = None,
        *,
        engine: str = "auto",
        precision: str = "fp32",
        score_threshold: float | None = None,
        threads: int | None = None,
        expected_images: int = 10_000,
        calibration_root: str | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> None:
        choice = EngineChoice(engine, precision, threads, calibration_root)
        if score_threshold is not None and not 0 <= score_threshold <= 1:
            raise InputError(f"the score threshold must be from 0 to 1; got {score_threshold!r}")
        trained = Trained.read(checkpoint, config, cfg_options)
        self.classes, self.trained = trained.classes, trained
        model = copy.deepcopy(trained.config.model)
        if score_threshold is not None or not any(key.endswith(".score_thr") for key in cfg_options or {}):
            for settings in dicts_in(model.get("test_cfg")):
                if "score_thr" in settings:
                    settings["score_thr"] = SCORE_THRESHOLD if score_threshold is None else score_threshold
        init_default_scope(trained.config.get("default_scope") or "mmengine")
        self._device = get_device() if choice.allows_gpu else "cpu"
        self.model: Any = revert_sync_batchnorm(MODELS.build(model)).to(self._device).eval()
        trained.load_into(self.model)
        choice.attach(self.model, trained, expected_images)

        # Our models can skip data samples and batching, which would cost as much as the network.
        resizing = trained.preparation.transforms[:-1]
        direct = isinstance(self.model, PixelModel) and {type(step).__name__ for step in resizing} <= _GEOMETRY_ONLY
        self._direct, self._resize = direct, Compose(resizing)

    def resized(self, image: np.ndarray) -> np.ndarray:
        """As the network takes it."""
        return self._resize(sample_of(image))["img"]

    def __call__(self, image: str | Path | np.ndarray) -> Result:
        if isinstance(image, str | Path):
            return self.on_bgr(read_bgr(image, self.trained.levels))
        return self.on_bgr(cv2.cvtColor(_checked(image), cv2.COLOR_RGB2BGR))

    @torch.no_grad()
    def on_bgr(self, image: np.ndarray) -> Result:
        """For a frame from OpenCV."""
        _checked(image)
        if not self._direct:
            return self.trained.task.prediction(self.model.test_step(self.trained.batch_of(image))[0])
        pixels = torch.from_numpy(cv2.cvtColor(self.resized(image), cv2.COLOR_BGR2RGB))
        return self.model.infer(pixels[None].permute(0, 3, 1, 2).to(self._device), [image.shape[:2]])[0]


def _checked(image: Any) -> np.ndarray:
    if not (isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size):
        found = f"{image.shape} of {image.dtype}" if isinstance(image, np.ndarray) else type(image).__name__
        raise InputError(f"an image must be an array of height x width x 3, of uint8; got {found}")
    return image
