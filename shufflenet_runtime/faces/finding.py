"""Finding faces with YuNet (Wu et al., Machine Intelligence Research 2023), and aligning them for an embedder."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import InputError
from ..geometry import Size
from ..images.inputs import Picture
from ..results.nms import overlaps, suppress

# The eyes, the nose and the corners of the mouth, from the image's left, in ArcFace's crop of 112x112.
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)
TEMPLATE_SIDE = 112
LEAST_SCORE = 0.7
LEAST_SCORE_FROM_AFAR = 0.05  # of a face that the search saw shrunk. A closer look then decides
LEAST_SCORE_IN_HAND = 0.5
MOST_FACES = 500
LARGEST_FACE = 300  # pixels across, that YuNet is sure to find
CLEAR_FACE = 48  # pixels across, from which its landmarks are as good as they get
FULL_FACE = 80  # pixels across, as in the crop
SEARCHED_SIDES = 640, 2048  # the least and the most that an image's long side is shrunk to
MOST_SHRINKING = 4  # times, within those limits. So a face of 40 pixels is still found
READ_AT_LEAST = Size(720, 720)  # a larger JPEG is first decoded at a reduced scale
CLOSE_UP_SIDE = 192  # for a second look, which finds a face that fills the image
_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps")]
_SAME_FACE = 0.3  # IoU


class Face(NamedTuple):
    """One face in an image."""

    box: np.ndarray  # x1, y1, x2, y2, in the image's own pixels
    landmarks: np.ndarray  # 5 x 2 in the order of the template, likewise
    crop: np.ndarray  # aligned, in all the detail that the image has


class _Region(NamedTuple):
    """As much of an image around a face as its crop could take in."""

    pixels: Image.Image
    corner: np.ndarray  # among the image's pixels as they were read
    scale: np.ndarray  # of those, over the image's own

    @classmethod
    def around(cls, rgb: np.ndarray, size: Size, corners: np.ndarray) -> "_Region":
        read_size = np.array(Size.of_shape(rgb.shape))
        scale = read_size / size
        margin = 0.75 * np.ptp(corners, axis=0).max()
        left, top = start = ((corners[0] - margin) * scale).astype(int).clip(0, read_size - 1)
        right, bottom = ((corners[1] + margin) * scale).astype(int).clip(start + 1, read_size)
        return cls(Image.fromarray(rgb[top:bottom, left:right]), start, scale)

    def from_image(self, points: np.ndarray) -> np.ndarray:
        return points * self.scale - self.corner

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return (points + self.corner) / self.scale


class FaceFinder:
    """Runs the content of a YuNet file that takes images of any size, in ONNX Runtime."""

    def __init__(self, content: bytes, threads: int) -> None:
        try:
            from ..executors.quiet_onnxruntime import onnxruntime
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

    def __call__(self, picture: Picture, crop_size: Size) -> list[Face]:
        """Find the faces in a shrunk copy, and then look closely at the small ones."""
        longest = max(picture.size)
        searched_side = searched_side_for(picture.size)
        shrinking = longest / searched_side
        rgb = _at_scale(picture, picture.rgb, 1 / shrinking)
        rows = self._search_near_and_far(Image.fromarray(rgb), searched_side, picture.size)
        widths = rows[:, 3] - rows[:, 1]
        is_from_afar = (shrinking > 1) & (widths < CLEAR_FACE * shrinking)
        kept = is_from_afar | (rows[:, 0] > LEAST_SCORE)
        is_from_afar |= (widths > LARGEST_FACE * shrinking) & (widths < CLEAR_FACE * longest / CLOSE_UP_SIDE)
        rows, is_from_afar = rows[kept], is_from_afar[kept]

        # A hint of a face must bear a closer look at the pixels in hand, before the image is read again for more.
        has_all_pixels = Size.of_shape(rgb.shape) == picture.size
        is_likely = [
            has_all_pixels
            or score > LEAST_SCORE
            or self._seen_closely(rgb, picture.size, points, LEAST_SCORE_IN_HAND) is not None
            for score, points in zip(rows[:, 0], rows[:, 1:].reshape(-1, 7, 2), strict=True)
        ]
        if not any(is_likely):
            return []
        narrowest = widths[kept][is_likely].min()
        rgb = _at_scale(picture, rgb, FULL_FACE * min(crop_size) / TEMPLATE_SIDE / narrowest)
        found = [
            self._seen_closely(rgb, picture.size, points, LEAST_SCORE) if look_closer else points
            for points, look_closer in zip(rows[is_likely, 1:].reshape(-1, 7, 2), is_from_afar[is_likely], strict=True)
        ]
        faces = np.array([points for points in found if points is not None]).reshape(-1, 7, 2)
        faces = faces[suppress(faces[:, :2].reshape(-1, 4), np.zeros(len(faces)), _SAME_FACE, MOST_FACES)]
        return [_face_at(rgb, picture.size, points, crop_size) for points in faces]
        return faces

    def _search_near_and_far(self, image: Image.Image, searched_side: int, full_size: Size) -> np.ndarray:
        """``_search``'s rows for faces of any size, in the pixels of ``full_size``."""
        longest = max(image.size)
        is_shrunk = searched_side < max(full_size)
        rows = self._search(image, min(searched_side, longest), LEAST_SCORE_FROM_AFAR if is_shrunk else LEAST_SCORE)
        if longest > LARGEST_FACE:
            coarse = self._search(image, CLOSE_UP_SIDE)
            least_side = longest / 3 * min(SEARCHED_SIDES[0] / searched_side, 1)
            is_large = (coarse[:, 3:5] - coarse[:, 1:3]).max(1) > least_side
            rows = rows[~_are_parts(rows[:, 1:5], coarse[:, 1:5], LARGEST_FACE * longest / searched_side)]
            is_sure = rows[:, 0] > LEAST_SCORE
            rows = np.concatenate([rows[is_sure], coarse[is_large], rows[~is_sure]])
        rows = rows[suppress(rows[:, 1:5], np.zeros(len(rows)), _SAME_FACE, MOST_FACES)]
        rows[:, 1:] *= np.tile(np.divide(full_size, image.size), 7)
        return rows

    def _seen_closely(self, rgb: np.ndarray, size: Size, points: np.ndarray, least_score: float) -> np.ndarray | None:
        """A face's two corners and its landmarks, found again in the region around it; or None if it is no face."""
        region = _Region.around(rgb, size, points[:2])
        corners = region.from_image(points[:2])
        zoom = CLEAR_FACE / (corners[1, 0] - corners[0, 0])
        rows = self._search(region.pixels, round(max(region.pixels.size) * zoom), least_score)
        same = rows[overlaps(rows[:, 1:5], corners.reshape(1, 4))[:, 0] > _SAME_FACE]
        return region.to_image(same[0, 1:].reshape(7, 2)) if len(same) else None

    def _search(self, image: Image.Image, longest: int, least_score: float = LEAST_SCORE) -> np.ndarray:
        """A score, a box and its landmarks in each row, the surest first."""
        scale = longest / max(image.size)
        size = Size(*(max(round(side * scale), 1) for side in image.size))
        padded = Size(*(-(-side // _STRIDES[-1]) * _STRIDES[-1] for side in size))
        bgr = np.zeros((1, 3, padded.height, padded.width), np.float32)
        rgb = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0))
        bgr[0, ::-1, : size.height, : size.width] = rgb.transpose(2, 0, 1)
        outputs, levels = iter(self._session.run(_OUTPUTS, {"input": bgr})), []
        for stride in _STRIDES:
            faceness, objectness, codes, offsets = (next(outputs)[0] for _ in range(4))
            scores = np.sqrt(faceness * objectness).ravel()
            cells = np.flatnonzero(scores > least_score)
            places = np.stack(np.divmod(cells, padded.width // stride)[::-1], 1)
            centres, halves = places + codes[cells, :2], np.exp(codes[cells, 2:]) / 2
            points = np.hstack([centres - halves, centres + halves, np.tile(places, 5) + offsets[cells]])
            levels.append(np.column_stack([scores[cells], stride * points]))
        rows = np.concatenate(levels)
        rows[:, 1:] *= np.tile(np.divide(image.size, size), 7)
        return rows[np.argsort(-rows[:, 0], kind="stable")]


def searched_side_for(size: Size) -> int:
    """The long side that an image of this size is shrunk to, to search it."""
    return min(int(np.clip(max(size) / MOST_SHRINKING, *SEARCHED_SIDES)), max(size))


def _are_parts(boxes: np.ndarray, close_ups: np.ndarray, largest: float) -> np.ndarray:
    """Which boxes are centred in a face that is too large for their search, which takes its parts for faces."""
    huge = close_ups[close_ups[:, 2] - close_ups[:, 0] > largest]
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    return ((centres > huge[:, :2]) & (centres < huge[:, 2:])).all(2).any(1)


def _at_scale(picture: Picture, rgb: np.ndarray, scale: float) -> np.ndarray:
    """The picture's pixels at no less than this share of its size. ``rgb`` are those that are at hand."""
    least = Size(*(int(side * min(scale, 1)) for side in picture.size))
    return picture.read_again(least) if picture.read_again and rgb.shape[1] < least.width else rgb


def _face_at(rgb: np.ndarray, size: Size, points: np.ndarray, crop_size: Size) -> Face:
    region = _Region.around(rgb, size, points[:2])
    crop = aligned(region.pixels, region.from_image(points[2:]), crop_size)
    return Face(points[:2].clip(0, size).ravel(), points[2:], crop)


def aligned(image: Image.Image, landmarks: np.ndarray, size: Size) -> np.ndarray:
    """The face turned, scaled and moved so that its landmarks lie nearest to the template's. Outside is black."""
    # With points as complex numbers, that is a straight line fitted by least squares. It is fitted from the face to
    # the template, as ArcFace does. The other way round, a turned face would be zoomed in on.
    wanted = (TEMPLATE - TEMPLATE_SIDE / 2) * min(size) / TEMPLATE_SIDE + np.divide(size, 2)
    slope, intercept = np.polyfit((landmarks + 0.5) @ (1, 1j), (wanted + 0.5) @ (1, 1j), 1)
    turn, shift = 1 / slope, -intercept / slope  # back from the crop to the image
    # Bilinear sampling would skip a large face's pixels, so it is sampled finely and then averaged.
    fineness = max(round(abs(turn)), 1)
    turn /= fineness
    to_source = turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag
    fine = size.width * fineness, size.height * fineness
    return np.asarray(
        image.transform(fine, Image.Transform.AFFINE, to_source, Image.Resampling.BILINEAR).reduce(fineness)
    )
