"""The default recipe can learn any classes that the pixels show."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from shufflenet_backbone.tasks.transforms import Squash
from tests.support import TASKS, photo, save_image, scores, splits_of, succeed, write_tiny_data


def arrow(label, random):
    picture, (x, y), way = Image.new("RGB", (96, 96), "white"), random.integers(36, 60, 2).tolist(), 2 * label - 1
    colour = tuple(random.integers(0, 120, 3).tolist())
    ImageDraw.Draw(picture).polygon([(x + 22 * way, y), (x - 22 * way, y - 18), (x - 22 * way, y + 18)], colour)
    return picture


def strip_with_a_flaw_at_its_end(label, random):
    pixels = random.integers(100, 130, (96, 384, 3), np.uint8)
    pixels[20:76, 4 : 4 + 40 * label] = (220, 30, 30)
    return pixels


@pytest.mark.parametrize("draw", [arrow, strip_with_a_flaw_at_its_end])
def test_left_from_right_and_the_ends_of_wide_images(draw, tmp_path):
    random = np.random.default_rng(0)
    for split, count in dict(train=192, val=60).items():
        for number in range(count):
            save_image(tmp_path / f"data/{split}/{number % 2}/{number}.jpg", draw(number % 2, random))
    flags = "--data-root", tmp_path / "data", "--work-dir", tmp_path, "--epochs", 8, "--seed", 0, "--batch-size", 16
    succeed("train", "shufflenet_g2_custom", *flags, "--cfg-options", "model.backbone.widen_factor=0.25")
    assert scores(tmp_path / "best.pth", tmp_path)["accuracy/top1"] >= 95


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("options", "chance"), [({}, 0), (dict(mirror=True), 0.5)])
def test_no_task_mirrors_a_users_images_unasked(task, options, chance, tmp_path):
    train, _ = splits_of(task, write_tiny_data(task, tmp_path), **options)
    (step,) = [step for step in train.pipeline.transforms if "Flip" in repr(step)]
    chances = step.flip_chances if task == "detection" else [step.flip]
    assert max(chances) == chance


@pytest.mark.parametrize("size", [(1000, 50), (333, 517), (40, 700)])
def test_squashing_averages_as_pillow_does(size):
    picture = Image.fromarray(photo(0)).resize(size)
    pixels = np.asarray(picture) // 2 + np.indices(size[::-1]).sum(0, np.uint8)[..., None] % 2 * 100  # a fine check
    expected = np.asarray(Image.fromarray(pixels).resize((48, 48), Image.Resampling.BILINEAR))
    assert np.abs(Squash((48, 48))(dict(img=pixels))["img"].astype(int) - expected).mean() < 4
