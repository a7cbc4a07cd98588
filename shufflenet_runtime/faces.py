"""Finding faces with YuNet (Wu et al., Machine Intelligence Research 2023), and aligning them for an embedder."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from .errors import InputError
from .geometry import Size
from .nms import suppress

# The eyes, the nose and the corners of the mouth, from the image's left, in ArcFace's crop of 112x112.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
TEMPLATE_SIDE = 112
LEAST_SCORE = 0.7
MOST_FACES = 500
LARGEST_FACE = 300  # pixels across, that YuNet is sure to find
SEARCHED_SIDE = 640  # an image is shrunk to this
CLOSE_UP_SIDE = 192  # for a second look, which finds a face that fills the image
_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps")]
_SAME_FACE = 0.3  # IoU


class Found(NamedTuple):
    """Faces in an image."""

    boxes: np.ndarray  # x1, y1, x2, y2
    landmarks: np.ndarray  # faces x 5 x 2, in the order of the template


class FaceFinder:
    """Runs the content of a YuNet file that takes images of any size, in ONNX Runtime."""

    def __init__(self, content: bytes, threads: int) -> None:
        try:
            from .quiet_onnxruntime import onnxruntime
        except ImportError:
            raise InputError("finding faces needs ONNX Runtime: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.enable_mem_pattern = False  # it would keep a block for each size of image
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the embedder needs the cores next
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            self._search(Image.new("RGB", (32, 64)), 64)
        except Exception:  # its exceptions share no narrower base
            raise InputError("the face detector must be YuNet, as an ONNX file for images of any size") from None

    def __call__(self, image: Image.Image) -> Found:
        rows = self._search(image, SEARCHED_SIDE)
        if (longest := max(image.size)) > LARGEST_FACE:
            coarse = self._search(image, CLOSE_UP_SIDE)
            rows = np.concatenate([rows, coarse[(coarse[:, 2:4] - coarse[:, :2]).max(1) > longest / 3]])
        rows = rows[suppress(rows[:, :4], np.zeros(len(rows)), _SAME_FACE, MOST_FACES)]
        return Found(rows[:, :4], rows[:, 4:].reshape(-1, 5, 2))

    def _search(self, image: Image.Image, longest: int) -> np.ndarray:
        """A box and its landmarks in each row, the surest first."""
        scale = min(longest / max(image.size), 1)
        size = Size(*(max(round(side * scale), 1) for side in image.size))
        padded = Size(*(-(-side // _STRIDES[-1]) * _STRIDES[-1] for side in size))
        bgr = np.zeros((1, 3, padded.height, padded.width), np.float32)
        rgb = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0))
        bgr[0, ::-1, : size.height, : size.width] = rgb.transpose(2, 0, 1)
        outputs, levels = iter(self._session.run(_OUTPUTS, {"input": bgr})), []
        for stride in _STRIDES:
            faceness, objectness, codes, offsets = (next(outputs)[0] for _ in range(4))
            scores = np.sqrt(faceness * objectness).ravel()
            cells = np.flatnonzero(scores > LEAST_SCORE)
            places = np.stack(np.divmod(cells, padded.width // stride)[::-1], 1)
            centres, halves = places + codes[cells, :2], np.exp(codes[cells, 2:]) / 2
            points = np.hstack([centres - halves, centres + halves, np.tile(places, 5) + offsets[cells]])
            levels.append(np.column_stack([scores[cells], stride * points]))
        rows = np.concatenate(levels)
        return rows[np.argsort(-rows[:, 0], kind="stable"), 1:] * np.tile(np.divide(image.size, size), 7)


def aligned(image: Image.Image, landmarks: np.ndarray, size: Size) -> np.ndarray:
    """The face turned, scaled and moved so that its landmarks lie nearest to the template's. Outside is black."""
    # With points as complex numbers, that is a straight line fitted by least squares.
    wanted = (TEMPLATE - TEMPLATE_SIDE / 2) * min(size) / TEMPLATE_SIDE + np.divide(size, 2)
    turn, shift = np.polyfit((wanted + 0.5) @ (1, 1j), (landmarks + 0.5) @ (1, 1j), 1)
    # Bilinear sampling would skip a large face's pixels, so it is sampled finely and then averaged.
    fineness = max(round(abs(turn)), 1)
    turn /= fineness
    to_source = turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag
    fine = size.width * fineness, size.height * fineness
    return np.asarray(
        image.transform(fine, Image.Transform.AFFINE, to_source, Image.Resampling.BILINEAR).reduce(fineness)
    )
