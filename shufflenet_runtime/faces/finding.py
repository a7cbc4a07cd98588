"""Finds faces with YuNet (Wu et al., Machine Intelligence Research 2023), and aligns them for an embedder."""

import math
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
LEAST_SCORE_IN_HAND = 0.5  # in a closer look at the pixels already read, for the image to be worth reading again
MOST_FACES = 500
LARGEST_FACE = 300  # pixels across, that YuNet is sure to find
CLEAR_FACE = 48  # pixels across, from which its landmarks are as good as they get
FULL_FACE = 80  # pixels across, as in the crop
LEAST_SEARCHED_SIDE = 640  # pixels, that an image's long side is shrunk to
MOST_SEARCHED_SIDE = 2048
MOST_SHRINKING = 4  # times, within those limits. So a face of 40 pixels is still found
READ_AT_LEAST = Size(720, 720)  # a larger JPEG is first decoded at a reduced scale
CLOSE_UP_SIDE = 192  # for a second look, which finds a face that fills the image
_STRIDES = (8, 16, 32)
_OUTPUTS_OF_A_LEVEL = ("cls", "obj", "bbox", "kps")
_OUTPUTS = [f"{kind}_{stride}" for stride in _STRIDES for kind in _OUTPUTS_OF_A_LEVEL]
_SAME_FACE = 0.3  # the IoU above which two boxes are of one face
_LOG_FATAL_ERRORS_ONLY = 4

# A face is seven points: its box's top left and bottom right corners, and then its five landmarks.
_LANDMARKS = 5
_POINTS = 2 + _LANDMARKS


class Face(NamedTuple):
    """One face in an image.

    Args:
        box: Its corners x1, y1, x2, y2, in the image's own pixels.
        landmarks: The x and y of its five landmarks, in those pixels and in the order of ``TEMPLATE``.
        crop: The face aligned to the template, in all the detail that the image has.
    """

    box: np.ndarray
    landmarks: np.ndarray
    crop: np.ndarray


class _Candidates(NamedTuple):
    """What a search took for faces: a score and seven points for each."""

    scores: np.ndarray
    points: np.ndarray  # faces x 7 x 2

    @classmethod
    def joined(cls, parts: list["_Candidates"]) -> "_Candidates":
        """Return the candidates of all the parts, in order."""
        scores = np.concatenate([part.scores for part in parts])
        points = np.concatenate([part.points for part in parts])
        return cls(scores, points)

    @property
    def boxes(self) -> np.ndarray:
        """The corners x1, y1, x2, y2 of each candidate."""
        return self.points[:, :2].reshape(-1, 4)

    @property
    def sides(self) -> np.ndarray:
        """The width and the height of each candidate."""
        return self.points[:, 1] - self.points[:, 0]

    @property
    def widths(self) -> np.ndarray:
        """The width of each candidate."""
        return self.sides[:, 0]

    def take(self, rows: np.ndarray) -> "_Candidates":
        """Return the candidates in these rows, which are given by number or by a boolean for each."""
        return _Candidates(self.scores[rows], self.points[rows])

    def rescaled(self, old: tuple[int, int], new: tuple[int, int]) -> "_Candidates":
        """Return the candidates as they lie when their image is resized from one width and height to another."""
        return _Candidates(self.scores, self.points * np.divide(new, old))


class _Region(NamedTuple):
    """As much of an image around a face as its crop could take in."""

    pixels: Image.Image
    corner: np.ndarray  # the region's top left, among the image's pixels as they were read
    scale: np.ndarray  # the size at which the image was read, over its own

    @classmethod
    def around(cls, rgb: np.ndarray, size: Size, corners: np.ndarray) -> "_Region":
        """Cut out the region around a face.

        Args:
            rgb: The image's pixels, perhaps at a reduced scale.
            size: The image's own size.
            corners: The face's top left and bottom right corners, at that size.
        """
        read_size = np.array(Size.of_shape(rgb.shape))
        scale = read_size / size
        margin = 0.75 * np.ptp(corners, axis=0).max()
        start = ((corners[0] - margin) * scale).astype(int).clip(0, read_size - 1)
        end = ((corners[1] + margin) * scale).astype(int).clip(start + 1, read_size)
        left, top = start
        right, bottom = end
        return cls(Image.fromarray(rgb[top:bottom, left:right]), start, scale)

    def from_image(self, points: np.ndarray) -> np.ndarray:
        """Convert points from the image's own pixels to the region's."""
        return points * self.scale - self.corner

    def to_image(self, points: np.ndarray) -> np.ndarray:
        """Convert points from the region's pixels to the image's own."""
        return (points + self.corner) / self.scale


class FaceFinder:
    """Finds and aligns faces, by running YuNet in ONNX Runtime.

    Args:
        content: The bytes of an ONNX file of YuNet that takes images of any size.
        threads: The number of threads to use.
    """

    def __init__(self, content: bytes, threads: int) -> None:
        try:
            from ..executors.quiet_onnxruntime import onnxruntime
        except ImportError:
            raise InputError("finding faces needs ONNX Runtime: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _LOG_FATAL_ERRORS_ONLY
        options.enable_mem_pattern = False  # it would keep a block for each size of image
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the embedder needs the cores next
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
            self._search(Image.new("RGB", (32, 64)), 64)  # any other network fails at this
        except Exception:  # its exceptions share no narrower base
            raise InputError("the face detector must be YuNet, as an ONNX file for images of any size") from None

    def __call__(self, picture: Picture, crop_size: Size) -> list[Face]:
        """Return the faces in a picture. They are searched for in a shrunk copy, and the small ones are then checked.

        Args:
            picture: The picture. One at a reduced scale is read again if its faces need more pixels.
            crop_size: The size of each face's aligned crop.
        """
        searched_side = searched_side_for(picture.size)
        shrinking = max(picture.size) / searched_side
        rgb = _at_scale(picture, picture.rgb, 1 / shrinking)
        candidates = self._search_near_and_far(Image.fromarray(rgb), searched_side, picture.size)
        is_sure = candidates.scores > LEAST_SCORE
        candidates = candidates.take(is_sure | _were_small_in_search(candidates, shrinking))

        candidates = candidates.take(self._are_likely(candidates, rgb, picture.size))
        if len(candidates.scores) == 0:
            return []
        full_face_width = FULL_FACE * min(crop_size) / TEMPLATE_SIDE
        rgb = _at_scale(picture, rgb, full_face_width / candidates.widths.min())

        needs_closer_look = _were_small_in_search(candidates, shrinking)
        needs_closer_look |= _were_small_in_close_up(candidates, shrinking, picture.size)
        confirmed = []
        for points, looks_closer in zip(candidates.points, needs_closer_look, strict=True):
            best_points = self._seen_closely(rgb, picture.size, points, LEAST_SCORE) if looks_closer else points
            if best_points is not None:
                confirmed.append(best_points)

        faces = np.array(confirmed).reshape(-1, _POINTS, 2)
        faces = faces[_distinct_rows(faces[:, :2].reshape(-1, 4))]
        return [_face_at(rgb, picture.size, points, crop_size) for points in faces]

    def _are_likely(self, candidates: _Candidates, rgb: np.ndarray, size: Size) -> np.ndarray:
        """Return which candidates are worth reading the image again for.

        A mere hint of a face must first bear a closer look at the pixels in hand, if those are not yet all there are.
        """
        is_likely = np.ones(len(candidates.scores), bool)
        if Size.of_shape(rgb.shape) == size:
            return is_likely
        for row, score in enumerate(candidates.scores):
            if score <= LEAST_SCORE:
                is_likely[row] = self._seen_closely(rgb, size, candidates.points[row], LEAST_SCORE_IN_HAND) is not None
        return is_likely

    def _search_near_and_far(self, image: Image.Image, searched_side: int, full_size: Size) -> _Candidates:
        """Search for faces of any size, and return them in the pixels of ``full_size``."""
        long_side = max(image.size)
        is_shrunk = searched_side < max(full_size)
        least_score = LEAST_SCORE_FROM_AFAR if is_shrunk else LEAST_SCORE
        candidates = self._search(image, min(searched_side, long_side), least_score)

        if long_side > LARGEST_FACE:  # a face may be too large for that search
            close_ups = self._search(image, CLOSE_UP_SIDE)
            largest_searched = LARGEST_FACE * long_side / searched_side
            too_large = close_ups.take(close_ups.widths > largest_searched)
            # The search takes the parts of a face that is too large for it for faces.
            candidates = candidates.take(~_are_centred_in(candidates.boxes, too_large.boxes))

            least_side = long_side / 3 * min(LEAST_SEARCHED_SIDE / searched_side, 1)
            large = close_ups.take(close_ups.sides.max(1) > least_side)
            is_sure = candidates.scores > LEAST_SCORE
            candidates = _Candidates.joined([candidates.take(is_sure), large, candidates.take(~is_sure)])

        candidates = candidates.take(_distinct_rows(candidates.boxes))
        return candidates.rescaled(image.size, full_size)

    def _seen_closely(self, rgb: np.ndarray, size: Size, points: np.ndarray, least_score: float) -> np.ndarray | None:
        """Search the region around a candidate, and return its seven points as found there, or None for no face."""
        region = _Region.around(rgb, size, points[:2])
        corners = region.from_image(points[:2])
        width = corners[1, 0] - corners[0, 0]
        zoom = CLEAR_FACE / width
        nearby = self._search(region.pixels, round(max(region.pixels.size) * zoom), least_score)
        is_same_face = overlaps(nearby.boxes, corners.reshape(1, 4))[:, 0] > _SAME_FACE
        if not is_same_face.any():
            return None
        return region.to_image(nearby.points[is_same_face][0])

    def _search(self, image: Image.Image, long_side: int, least_score: float = LEAST_SCORE) -> _Candidates:
        """Run YuNet on the image scaled to this long side. Return what it finds, the surest first, without NMS."""
        size = Size(*image.size).scaled(long_side / max(image.size))
        rgb = np.asarray(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0))
        padded = Size(_padded_side(size.width), _padded_side(size.height))
        bgr = np.zeros((1, 3, padded.height, padded.width), np.float32)
        bgr[0, ::-1, : size.height, : size.width] = rgb.transpose(2, 0, 1)
        outputs = dict(zip(_OUTPUTS, self._session.run(_OUTPUTS, {"input": bgr}), strict=True))

        levels = [_decode_level(outputs, stride, padded.width // stride, least_score) for stride in _STRIDES]
        candidates = _Candidates.joined(levels).rescaled(size, image.size)
        return candidates.take(np.argsort(-candidates.scores, kind="stable"))


def searched_side_for(size: Size) -> int:
    """Return the long side that an image of this size is shrunk to, to search it."""
    long_side = max(size)
    shrunk_side = int(np.clip(long_side / MOST_SHRINKING, LEAST_SEARCHED_SIDE, MOST_SEARCHED_SIDE))
    return min(shrunk_side, long_side)


def _padded_side(side: int) -> int:
    """Round a side up to a whole number of YuNet's largest cells."""
    return math.ceil(side / _STRIDES[-1]) * _STRIDES[-1]


def _decode_level(outputs: dict[str, np.ndarray], stride: int, cells_across: int, least_score: float) -> _Candidates:
    """Return the candidates in one level of YuNet's outputs, in the pixels of its input."""
    faceness, objectness, box_codes, landmark_offsets = (outputs[f"{kind}_{stride}"][0] for kind in _OUTPUTS_OF_A_LEVEL)
    scores = np.sqrt(faceness * objectness).ravel()
    cells = np.flatnonzero(scores > least_score)
    rows, columns = np.divmod(cells, cells_across)
    places = np.stack([columns, rows], axis=1)
    centres = places + box_codes[cells, :2]
    half_sizes = np.exp(box_codes[cells, 2:]) / 2
    landmarks = np.tile(places, _LANDMARKS) + landmark_offsets[cells]
    points = stride * np.hstack([centres - half_sizes, centres + half_sizes, landmarks])
    return _Candidates(scores[cells].astype(float), points.reshape(-1, _POINTS, 2))


def _distinct_rows(boxes: np.ndarray) -> np.ndarray:
    """Return the rows of the boxes that are not of the same face as an earlier one."""
    one_class = np.zeros(len(boxes))
    return suppress(boxes, one_class, _SAME_FACE, MOST_FACES)


def _were_small_in_search(candidates: _Candidates, shrinking: float) -> np.ndarray:
    """Return which candidates were too small to be seen clearly in an image that was shrunk for the search."""
    return (shrinking > 1) & (candidates.widths < CLEAR_FACE * shrinking)


def _were_small_in_close_up(candidates: _Candidates, shrinking: float, size: Size) -> np.ndarray:
    """Return which candidates were too large for the search, and yet too small to be seen clearly in the close-up."""
    is_too_large = candidates.widths > LARGEST_FACE * shrinking
    return is_too_large & (candidates.widths < CLEAR_FACE * max(size) / CLOSE_UP_SIDE)


def _are_centred_in(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return which boxes have their centre inside one of the others."""
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    is_inside = ((centres > others[:, :2]) & (centres < others[:, 2:])).all(2)
    return is_inside.any(1)


def _at_scale(picture: Picture, rgb: np.ndarray, scale: float) -> np.ndarray:
    """Return the picture's pixels at no less than this share of its size. ``rgb`` are those that are at hand."""
    scale = min(scale, 1)
    least = Size(int(picture.size.width * scale), int(picture.size.height * scale))
    if picture.read_again and rgb.shape[1] < least.width:
        return picture.read_again(least)
    return rgb


def _face_at(rgb: np.ndarray, size: Size, points: np.ndarray, crop_size: Size) -> Face:
    corners = points[:2]
    landmarks = points[2:]
    region = _Region.around(rgb, size, corners)
    crop = aligned(region.pixels, region.from_image(landmarks), crop_size)
    return Face(corners.clip(0, size).ravel(), landmarks, crop)


def aligned(image: Image.Image, landmarks: np.ndarray, size: Size) -> np.ndarray:
    """Return a face turned, scaled and moved so that its landmarks lie nearest to the template's.

    Args:
        image: The image with the face. Whatever lies outside it becomes black.
        landmarks: The x and y of the face's five landmarks, in the order of ``TEMPLATE``.
        size: The size of the crop.
    """
    wanted = (TEMPLATE - TEMPLATE_SIDE / 2) * min(size) / TEMPLATE_SIDE + np.divide(size, 2)
    # With points as complex numbers, that is a straight line fitted by least squares. It is fitted from the face to
    # the template, as ArcFace does. The other way round, a turned face would be zoomed in on.
    slope, intercept = np.polyfit(_as_complex(landmarks), _as_complex(wanted), 1)
    # Pillow needs the inverse, from the crop to the image. The turn's magnitude is its zoom.
    turn = 1 / slope
    shift = -intercept / slope

    # Bilinear sampling would skip a large face's pixels, so it is sampled finely and then averaged.
    fineness = max(round(abs(turn)), 1)
    turn /= fineness
    fine_size = (size.width * fineness, size.height * fineness)
    crop_to_image = (turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag)
    fine_crop = image.transform(fine_size, Image.Transform.AFFINE, crop_to_image, Image.Resampling.BILINEAR)
    return np.asarray(fine_crop.reduce(fineness))


def _as_complex(points: np.ndarray) -> np.ndarray:
    """Return each point as x + iy, measured as Pillow does, with the first pixel's centre at a half."""
    return (points + 0.5) @ (1, 1j)
