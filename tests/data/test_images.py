import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from shufflenet_backbone.data import images
from shufflenet_backbone.data.images import check_image, read_image
from shufflenet_backbone.errors import FileError
from tests.support import save_image

GREY = np.kron(np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4), np.ones((8, 8), np.uint8))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_as_pillow_applies_it(tmp_path, orientation, suffix):
    path = save_image(tmp_path / f"a.{suffix}", np.dstack([GREY] * 3), orientation)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert np.array_equal(read_image(path), expected)
    assert check_image(path).size == expected.size


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGB", "PNG"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("P", "PNG"),
        ("I;16", "PNG"),
        ("I;16", "TIFF"),
    ],
)
def test_every_mode_reads_as_rgb_whatever_the_files_name(tmp_path, mode, format):
    picture = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    path = save_image(tmp_path / "a.JPEG", picture, format=format)
    assert np.abs(read_image(path).astype(int) - GREY[..., None]).max() <= 2
    assert read_image(path).shape == (24, 32, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP"])
def test_a_truncated_file_is_caught_and_trailing_data_is_not(tmp_path, format):
    content = io.BytesIO()
    Image.fromarray(np.random.randint(0, 255, (64, 64, 3), np.uint8)).save(content, format)
    (tmp_path / "cut").write_bytes(content.getvalue()[:-800])
    (tmp_path / "long").write_bytes(content.getvalue() + b"a camera's notes")
    assert check_image(tmp_path / "long").size == (64, 64)
    for read in (check_image, read_image):
        with pytest.raises(FileError, match="cut: is truncated"):
            read(tmp_path / "cut")


def test_bad_files_are_named_with_the_cause(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("<html>")
    for name, cause in dict(empty="is empty", text="is not an image", absent="is missing").items():
        with pytest.raises(FileError, match=f"{name}.jpg: {cause}"):
            check_image(tmp_path / f"{name}.jpg")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(FileError, match=f"more than {images.MAX_PIXELS:,} pixels"):
        read_image(tmp_path / "huge.pgm")
