"""Runs an ONNX export in ONNX Runtime."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..errors import FileError
from ..export_folder import THRESHOLD, ExportFolder
from ..pipeline import Executor
from ..results.boxes import ListedBoxes
from .quiet_onnxruntime import onnxruntime

_LOG_ERRORS_ONLY = 3


class OnnxExecutor(Executor):
    """Runs an ONNX export on the CPU.

    Args:
        export: The export's description.
        threads: The number of threads to use.
    """

    def __init__(self, export: ExportFolder, threads: int) -> None:
        self._export = export
        self._threads = threads
        self._file = export.path / "model.onnx"
        self._content = export.read_file(self._file.name)  # a second session may need it, when the file has gone
        self._zero = np.zeros(1, np.float32)  # ONNX Runtime borrows this, so it must outlive the second session
        self._session = self._open_session(onnxruntime.SessionOptions())
        input_height = self._session.get_inputs()[0].shape[1]
        self.takes_any_size = not isinstance(input_height, int)

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        decoder = self._export.spec.decoder
        feed = {"pixels": np.ascontiguousarray(pixels)[None]}
        if not isinstance(decoder, ListedBoxes):
            return [batch[0] for batch in self._session.run(None, feed)]
        if score_threshold is not None and score_threshold < decoder.score_threshold:
            return self._session_without_threshold.run(None, feed)
        return self._session.run(None, feed)

    @cached_property
    def _session_without_threshold(self) -> onnxruntime.InferenceSession:
        """A second session, with the file's own score threshold set to zero. The decoder then applies the caller's."""
        if self._export.version == 1:
            raise FileError(self._export.path, "cannot go below the score threshold that it was exported with")
        self._zero_value = onnxruntime.OrtValue.ortvalue_from_numpy(self._zero)
        options = onnxruntime.SessionOptions()
        options.add_initializer(THRESHOLD, self._zero_value)
        return self._open_session(options)

    def _open_session(self, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _LOG_ERRORS_ONLY
        try:
            return onnxruntime.InferenceSession(self._content, options, ["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no narrower base
            raise FileError(self._file, f"cannot be loaded: {error}") from None
