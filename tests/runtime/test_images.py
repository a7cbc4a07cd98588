import io
import json
import os

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from shufflenet_backbone import Predictor
from shufflenet_backbone.data.folders import files_under
from shufflenet_backbone.errors import FileError
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images import reading as images
from shufflenet_runtime.images import tones
from shufflenet_runtime.images.drawing import legible
from shufflenet_runtime.images.inputs import as_picture
from shufflenet_runtime.images.reading import decode, read_image
from shufflenet_runtime.images.resizing import SmoothStretch, halved
from tests.support import photo, save_image, splits_of, succeed, train_arguments, write_yolo_photos

GREY = np.kron(np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4), np.ones((8, 8), np.uint8))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_as_pillow_applies_it(tmp_path, orientation, suffix):
    path = save_image(tmp_path / f"a.{suffix}", np.dstack([GREY] * 3), orientation)
    expected = ImageOps.exif_transpose(Image.open(path))
    assert np.array_equal(read_image(path), expected)
    assert decode(path).size == expected.size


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
    assert decode(tmp_path / "long").size == (64, 64)
    for read in (decode, read_image):
        with pytest.raises(FileError, match="cut: is truncated"):
            read(tmp_path / "cut")


def test_bad_files_are_named_with_the_cause(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("<html>")
    for name, cause in dict(empty="is empty", text="is not an image", absent="is missing").items():
        with pytest.raises(FileError, match=f"{name}.jpg: {cause}"):
            decode(tmp_path / f"{name}.jpg")


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(FileError, match=f"more than {images.MAX_PIXELS:,} pixels"):
        read_image(tmp_path / "huge.pgm")


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "pnm"])
@pytest.mark.parametrize("colour", [False, True])
def test_deep_images_look_like_their_8_bit_versions(tmp_path, bits, suffix, colour):
    pixels = photo(0) if colour else photo(0)[..., :1]
    cv2.imwrite(tmp_path / f"a.{suffix}", pixels[..., ::-1].astype(np.uint16) << bits - 8)
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), np.broadcast_to(pixels, (64, 64, 3)))


def test_thermal_counts_are_stretched_whatever_a_dead_pixel_says(tmp_path):
    counts = np.full((64, 64), 7430, np.uint16)
    counts[16:48, 16:48] = 7670
    counts[0, 0] = 0
    pixels = read_image(save_image(tmp_path / "a.png", counts))
    assert int(pixels[32, 32, 0]) - pixels[5, 5, 0] > 180


def test_a_small_bright_object_and_a_shallower_image_keep_their_values():
    counts = np.random.randint(195, 205, (512, 512, 1), np.uint16)
    counts[10:13, 10:13] = 4000
    assert tones.value_range(counts)[1] == 4000
    assert tones.to_8_bits(counts // 4, levels=(0, 65536)).max() == 250


def test_a_data_set_shares_its_levels_unless_it_drifts():
    black, white = tones.shared_levels(np.array([[7400, 7450], [7400, 7700], [7420, 7680]]))
    assert 7300 < black < 7400 < 7700 < white < 7800
    assert tones.shared_levels(np.array([[2000, 2240], [9000, 9240], [14000, 14240]])) is None


def test_training_prediction_and_exports_prepare_deep_images_alike(tmp_path):
    data = write_yolo_photos(tmp_path / "data", image=lambda n: photo(n)[..., 0].astype(np.uint16) * (1 + n % 2) + 7000)
    succeed(*train_arguments("detection", data, tmp_path))
    file = data / "images/val/1000.png"
    _, val = splits_of("detection", data, image_size=64)
    trained_on = val[0]["inputs"].permute(1, 2, 0).numpy()
    assert 30 < np.ptp(trained_on) < np.ptp(read_image(file))  # the dimmer images stay dimmer
    predictor = Predictor(tmp_path / "best.pth", score_threshold=0, engine="torch")
    assert np.array_equal(predictor(file).scores, predictor(trained_on.copy()).scores)
    succeed("export", tmp_path / "best.pth", "--format", "onnx", "--out", tmp_path / "out", "--sample", file)
    assert np.array_equal(Image.open(tmp_path / "out/sample.ppm"), trained_on)
    assert json.loads((tmp_path / "out/model.json").read_text())["input"]["levels"] == list(predictor.spec.levels)


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_ink_on_transparency_shows(tmp_path, ink, ground, mode):
    drawn = GREY > 100
    picture = Image.fromarray(np.dstack([np.full((*GREY.shape, 3), ink), 255 * drawn]).astype(np.uint8))
    path = save_image(tmp_path / "a.png", picture.quantize() if mode == "P" else picture.convert(mode))
    assert np.array_equal(read_image(path)[..., 1], np.where(drawn, ink, ground))


@pytest.mark.parametrize(("suffix", "mode"), [("jpg", "RGB"), ("jpg", "L"), ("png", "RGB"), ("png", "L"), ("png", "P")])
@pytest.mark.parametrize("seed", range(3))
def test_damage_inside_a_file_is_named(tmp_path, suffix, mode, seed):
    random = np.random.default_rng(seed)
    picture = Image.fromarray(photo(seed, 256) // 2 + random.integers(0, 99, (256, 256, 3), np.uint8)).convert(mode)
    path = save_image(tmp_path / f"a.{suffix}", picture)
    content = path.read_bytes()
    damage = random.bytes(2000) if seed else bytes(2000)
    path.write_bytes(content[:5000] + damage + content[7000:])
    with pytest.raises(FileError, match=f"a.{suffix}: is truncated or damaged"):
        read_image(path)


@pytest.mark.parametrize("padding", [b"\1\2\3", bytes(300)])
def test_a_webcams_padding_is_not_damage(tmp_path, padding):
    clean = save_image(tmp_path / "a.jpg", photo(0))
    (tmp_path / "b.jpg").write_bytes(clean.read_bytes()[:-2] + padding + b"\xff\xd9")
    assert np.array_equal(read_image(tmp_path / "b.jpg"), Image.open(clean))


def test_a_stack_is_read_by_page(tmp_path):
    first, *others = (Image.fromarray(photo(page)) for page in range(3))
    path = tmp_path / "stack.tif"
    first.save(path, save_all=True, append_images=others)
    assert all(np.array_equal(read_image(path, page=page), photo(page)) for page in range(images.page_count(path)))
    with pytest.raises(FileError, match="is a stack of 3 pages"):
        read_image(path)


def test_images_are_found_by_content_and_folders_are_read_once(tmp_path):
    for name in ("a/download", "a/x.jpe", "b/y.0001"):
        save_image(tmp_path / name, photo(0), format="JPEG")
    (tmp_path / "a/README").write_text("P1 is not a picture")
    for link, target in {"a/to_b": "b", "b/to_a": "a", "b/up": "..", "b/itself": "b/itself"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert [os.path.relpath(file, tmp_path) for file in files_under(tmp_path)] == ["a/download", "a/x.jpe", "b/y.0001"]
    assert len(list(files_under(tmp_path / "a"))) == 3


def test_a_name_that_no_font_can_write_becomes_a_number():
    assert [legible(name, 3) for name in ("Würfel", "кот", "\U0010fffd")] == ["Würfel", "кот", "class 3"]


@pytest.mark.parametrize("size", [(1920, 1080), (1001, 2403), (400, 300)])
def test_a_large_jpeg_is_decoded_small_and_does_not_alias(size, tmp_path):
    stripes = np.resize(np.array([-40, 40]), size[0])[:, None]
    smooth = np.asarray(Image.fromarray(photo(0) // 2 + 64).resize(size))
    file = save_image(tmp_path / "a.jpg", (smooth + stripes).astype(np.uint8), quality=95, orientation=6)
    resizing = SmoothStretch(Size(128, 96))
    picture = as_picture(file, None, resizing.halves_to, None)
    assert picture.size == size[::-1] and min(picture.rgb.shape[:2]) < min(size)
    wanted = np.asarray(Image.fromarray(np.rot90(smooth, -1)).resize((128, 96), Image.Resampling.BOX), int)
    assert np.abs(resizing(picture.rgb) - wanted).mean() < 2


@pytest.mark.parametrize(("keep_shape", "block"), [(False, (2, 8)), (True, (2, 2))])
def test_halving_averages_blocks_until_a_side_would_get_too_short(keep_shape, block):
    image = photo(0, 161)[:41]
    down, across = block
    blocks = image[:40, :160].reshape(40 // down, down, 160 // across, across, 3)
    np.testing.assert_allclose(halved(image, Size(20, 20), keep_shape), blocks.mean((1, 3)), atol=1.5)
