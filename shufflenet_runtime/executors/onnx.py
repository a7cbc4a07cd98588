"""An ONNX export, run in ONNX Runtime."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..errors import FileError
from ..export_folder import THRESHOLD, ExportFolder
from ..pipeline import Executor
from ..results.box_decoders import ListedBoxes
from .quiet_onnxruntime import onnxruntime


class OnnxExecutor(Executor):
    """On the CPU."""

    def __init__(self, export: ExportFolder, threads: int) -> None:
        self._export, self._threads = export, threads
        self._file = export.path / "model.onnx"
        self._content = export.read_file(self._file.name)  # a second session may need it, when the file has gone
        self._zero = np.zeros(1, np.float32)  # ONNX Runtime borrows it
        self._session = self._open(onnxruntime.SessionOptions())
        self.takes_any_size = not isinstance(self._session.get_inputs()[0].shape[1], int)

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        decoder, feed = self._export.spec.decoder, {"pixels": np.ascontiguousarray(pixels)[None]}
        if not isinstance(decoder, ListedBoxes):
            return [output[0] for output in self._session.run(None, feed)]
        lower = score_threshold is not None and score_threshold < decoder.score_threshold
        return (self._session_without_threshold if lower else self._session).run(None, feed)

    @cached_property
    def _session_without_threshold(self) -> onnxruntime.InferenceSession:
        if self._export.version == 1:
            raise FileError(self._export.path, "cannot go below the score threshold that it was exported with")
        self._zero_value, options = onnxruntime.OrtValue.ortvalue_from_numpy(self._zero), onnxruntime.SessionOptions()
        options.add_initializer(THRESHOLD, self._zero_value)
        return self._open(options)

    def _open(self, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        options.intra_op_num_threads, options.log_severity_level = self._threads, 3
        try:
            return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no narrower base
            raise FileError(self._file, f"cannot be loaded: {error}") from None
