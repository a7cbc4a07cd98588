import json

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from shufflenet_backbone import Predictor, evaluate, export, train
from shufflenet_backbone.inference.trained import Trained
from shufflenet_runtime import InputError, Model
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Boxes, Mask
from shufflenet_runtime.tiles.tiling import Tiling
from tests.support import TASKS, photo, save_image, write, write_yolo_photos


def blobs(image):
    """Detect every blob perfectly, whether or not the image's edge cuts it."""
    spans = ndimage.find_objects(ndimage.label(image[..., 0])[0])
    boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans], np.float32).reshape(-1, 4)
    return Boxes(boxes, np.full(len(boxes), 0.9, np.float32), np.zeros(len(boxes), int))


@pytest.mark.parametrize("seed", range(20))
def test_objects_across_seams_come_out_once_and_whole(seed):
    random = np.random.default_rng(seed)
    image = np.zeros((*random.integers(60, 700, 2), 3), np.uint8)
    largest_side = 150 if seed % 2 else 20
    for _ in range(60):
        top, left = random.integers(0, image.shape[:2])
        height, width = random.integers(4, largest_side, 2)
        if not image[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2].any():
            image[top : top + height, left : left + width] = 1
    found = Tiling(Size(*random.integers(90, 200, 2).tolist()), with_whole=seed % 4 == 1)(image, blobs)
    np.testing.assert_allclose(sorted(found.boxes.round().tolist()), sorted(blobs(image).boxes.tolist()), atol=1)


@pytest.mark.parametrize("with_whole", [False, True])
def test_slanted_bars_come_out_whole(with_whole):
    for seed in range(40):
        random = np.random.default_rng(seed)
        image = np.zeros((*random.integers(300, 700, 2), 3), np.uint8)
        ends = random.integers(0, image.shape[1::-1], (2, 2)).tolist()
        cv2.line(image, *ends, (1, 1, 1), int(random.integers(3, 20)))
        found = Tiling(Size(160, 128), with_whole)(image, blobs)
        np.testing.assert_allclose(found.boxes, blobs(image).boxes, atol=1, err_msg=f"seed {seed}")


def test_one_large_animal_is_one_box(real_data):
    photograph = Image.open(real_data / "coco281/val2017/000000519611.jpg")
    model = Predictor(real_data / "weights/nanodet-plus-m_416.param", engine="kernels", tile=True)
    found = model(photograph.resize((2560, 1920), Image.Resampling.BICUBIC))
    assert [model.classes[label] for label in found.labels] == ["bear"]


@pytest.mark.parametrize("seed", range(10))
def test_a_mask_takes_nothing_from_a_windows_blind_edge(seed):
    image = np.asarray(Image.fromarray(photo(seed)).resize(np.random.default_rng(seed).integers(100, 400, 2).tolist()))

    def segment(rgb):
        labels = np.full(rgb.shape[:2], 9, np.uint8)
        labels[2:-2, 2:-2] = rgb[2:-2, 2:-2, 0] // 64
        return Mask(labels)

    found = Tiling(Size(64, 96), False)(image, segment).labels
    assert (found != segment(image).labels).mean() < 0.001


def test_a_boundary_that_two_windows_place_apart_has_no_step():
    heights = iter([250, 262])
    found = Tiling(Size(512, 512), False)(
        np.zeros((512, 896, 3), np.uint8), lambda rgb: Mask((np.indices((512, 512))[0] < next(heights)).astype("u1"))
    )
    boundary = found.labels.sum(0).astype(int)
    assert (boundary[0], boundary[-1]) == (250, 262)
    assert np.abs(np.diff(boundary)).max() <= 6


def test_a_model_sees_in_a_tile_what_it_sees_in_that_part_alone(checkpoints, tmp_path):
    part = photo(1)
    large = photo(2, 400)
    large[:64, :64] = part
    checkpoint = checkpoints["segmentation"]
    folder = export(checkpoint, "onnx", tmp_path / "a", size=64).folder
    for model, alone in [
        (Predictor(checkpoint, engine="torch", tile=64), Predictor(checkpoint)),
        (Model(folder, tile=64), Model(folder)),
    ]:
        assert (model(large).labels[:48, :48] == alone(part).labels[:48, :48]).mean() > 0.999
    with pytest.raises(InputError, match="tile"):
        Predictor(checkpoints["classification"], tile=True)
    with pytest.raises(InputError, match="at least 32"):
        Predictor(checkpoints["detection"], tile=3)


def test_specks_are_trained_on_in_windows_and_every_interface_then_tiles(tmp_path):
    data = write_yolo_photos(tmp_path / "data", "0 0.5 0.5 0.01 0.01", image=lambda n: photo(n, 1600), suffix="jpg")
    options = {"model.backbone.widen_factor": 0.5, "model.neck.channels": 16, "load_from": None, "custom_hooks": []}
    train("nanodet_shufflenet_v2_custom", data, work_dir=tmp_path / "run", epochs=1, amp=False, cfg_options=options)
    best = tmp_path / "run/best.pth"
    image = data / "images/val/1000.jpg"
    assert Trained.read(best, None, {}).preparation.tiling == Tiling(Size(640, 640), with_whole=False)
    tiled, whole = (Predictor(best, engine="torch", tile=tile)(image, 0) for tile in (None, False))
    assert len(tiled.boxes) > 2 * len(whole.boxes)
    assert Model(export(best, "onnx", tmp_path / "onnx").folder).spec.tiling.window == (640, 640)
    keep_all = {"model.test_cfg.score_thr": 0}
    for tile in (None, False):
        evaluate(best, data, engine="torch", tile=tile, results_json=tmp_path / f"{tile}.json", cfg_options=keep_all)
    scored_tiled, scored_whole = (json.loads((tmp_path / f"{tile}.json").read_text()) for tile in (None, False))
    assert len(scored_tiled) > 2 * len(scored_whole)


@pytest.mark.parametrize("line", [1, 200])
def test_a_segmenter_tiles_only_if_shrinking_would_lose_its_labels(tmp_path, line):
    write(tmp_path / "data/classes.txt", "wall\ncrack")
    mask = np.zeros((200, 3000), np.uint8)
    for start in range(0, 3000, 401):
        mask[:, start : start + line] = 1
    for number in range(6):
        split = "train" if number < 4 else "val"
        save_image(tmp_path / f"data/images/{split}/{number}.jpg", np.resize(photo(number, 800), (200, 3000, 3)))
        save_image(tmp_path / f"data/masks/{split}/{number}.png", mask)
    options = {"model.backbone.widen_factor": 0.25, "train_dataloader.batch_size": 2}
    train(TASKS["segmentation"], tmp_path / "data", work_dir=tmp_path / "run", epochs=1, amp=False, cfg_options=options)
    assert bool(Trained.read(tmp_path / "run/best.pth", None, {}).preparation.tiling) == (line == 1)
