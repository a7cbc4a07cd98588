import copy
import dataclasses
import functools
import http.server
import json
import shutil
import threading
import zipfile

import cv2
import ncnn
import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.models.dense_heads.gfl_head import Integral
from mmengine.registry import MODELS, init_default_scope

from shufflenet_backbone import Predictor, ShuffleNet, evaluate, export, prune, train
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.sizing import size_for
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.tasks.pixel_model import as_batch
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.training.unfolding import unfold_on
from shufflenet_backbone.weights.catalogue import DETECTORS, locate
from shufflenet_backbone.weights.files import classes_of, read_checkpoint
from shufflenet_runtime import Model
from tests.support import assert_near, photo, succeed, write, write_yolo_photos

NAME = "nanodet_plus_m_416"
CUSTOM = "nanodet_shufflenet_v2_custom"


@pytest.fixture
def published(real_data, tmp_path):
    """Copy the published ncnn files, and return the path of the graph."""
    shutil.copyfile(real_data / "weights/nanodet-plus-m_416.bin", tmp_path / "m.bin")
    return shutil.copyfile(real_data / "weights/nanodet-plus-m_416.param", tmp_path / "m.param")


@pytest.fixture
def coco_photo(real_data):
    return min(real_data.glob("coco281/val2017/*.jpg"))


def zipped(published):
    file = published.with_name("m_ncnn.zip")
    with zipfile.ZipFile(file, "w") as archive:
        for member in (published, published.with_suffix(".bin")):
            archive.write(member, f"folder/{member.name}")
    return file


def run_in_ncnn(published, bgr):
    """Return ncnn's output in FP32. It has a row for each cell, with the class scores and then the box's code."""
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param(str(published))
    net.load_model(str(published.with_suffix(".bin")))
    normalised = (bgr - [103.53, 116.28, 123.675]) / [57.375, 57.12, 58.395]
    planes = normalised.transpose(2, 0, 1).astype("f4", order="C")
    with net.create_extractor() as extractor:
        extractor.input("data", ncnn.Mat(planes).clone())
        return np.array(extractor.extract("output")[1])


@torch.no_grad()
def test_the_raw_maps_are_ncnns(published, coco_photo):
    bgr = cv2.resize(cv2.imread(coco_photo), (416, 416))
    predictor = Predictor(published, engine="torch")
    logit_maps, code_maps = predictor.model.network(as_batch(bgr[..., ::-1]))
    levels = []
    for logits, codes in zip(logit_maps, code_maps, strict=True):
        channels = torch.cat([logits[0].sigmoid(), codes[0]])
        levels.append(channels.flatten(1).T)
    np.testing.assert_allclose(torch.cat(levels), run_in_ncnn(published, bgr), atol=2e-3)
    assert predictor.classes == list(CocoDataset.METAINFO["classes"])


def test_it_scores_as_in_ncnn_and_by_name_on_fewer_classes(published, real_data, tmp_path):
    figures = evaluate(published, real_data / "coco281")
    assert figures["coco/mAP"] == pytest.approx(0.339, abs=0.002)

    content = json.loads(next(real_data.glob("coco281/annotations/*val*.json")).read_text())
    content["categories"] = [dict(id=18, name="dog"), dict(id=17, name="cat")]
    content["annotations"] = [box for box in content["annotations"] if box["category_id"] in (17, 18)]
    write(tmp_path / "pets/val.json", json.dumps(content))
    (tmp_path / "pets/val").symlink_to(real_data / "coco281/val2017")
    of_pets = (figures["coco/class/cat"] + figures["coco/class/dog"]) / 2
    assert evaluate(published, tmp_path / "pets")["coco/mAP"] == pytest.approx(of_pets, abs=1e-4)


def test_the_name_downloads_and_predicts(published, coco_photo, tmp_path, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{served.server_port}/{zipped(published).name}"
        entry = dataclasses.replace(DETECTORS[NAME], url=url)
        monkeypatch.setitem(DETECTORS, NAME, dataclasses.replace(entry, digests=entry.digests[::-1]))
        with pytest.raises(InputError, match="hash"):
            locate(NAME)
        monkeypatch.setitem(DETECTORS, NAME, entry)
        succeed("predict", NAME, coco_photo, "--out", tmp_path / "out")
        served.shutdown()
    (image,) = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    predictor = Predictor(published.with_suffix(".bin"), engine="torch")
    assert image["detections"]
    assert image["detections"] == predictor(coco_photo).to_json(predictor.classes)["detections"]


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".param", lambda content: content.replace(b"1.000000e-01", b"2.000000e-01", 1), "not NanoDet-Plus"),
        (".param", lambda content: content[:9000], "not NanoDet-Plus|is damaged"),
        (".param", lambda content: b"", "is damaged"),
        (".bin", lambda content: content[:-4], "is damaged"),
        (".bin", lambda content: content + bytes(4), "is damaged"),
    ],
)
def test_other_files_are_refused(suffix, change, message, published):
    file = published.with_suffix(suffix)
    file.write_bytes(change(file.read_bytes()))
    for source in (published, zipped(published)):
        with pytest.raises(InputError, match=message):
            read_checkpoint(source)


def test_a_graph_saved_on_windows_is_the_same(published):
    published.write_bytes(b"\xef\xbb\xbf" + published.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert len(classes_of(read_checkpoint(published))) == 80


@torch.no_grad()
def test_training_starts_from_the_published_function(published):
    act_cfg = dict(type="LeakyReLU", negative_slope=0.1)
    backbone = ShuffleNet("v2", act_cfg=act_cfg, init_cfg=dict(type="Pretrained", checkpoint=str(published)))
    backbone.init_weights()
    images = torch.cat([as_batch(photo(number, 128)) for number in range(4)]) / 60 - 2
    others = torch.cat([as_batch(photo(number, 128)) for number in range(4, 8)]) / 60 - 2
    with pytest.raises(InputError, match="fine-tune it first"):
        prune(backbone, images)
    before = copy.deepcopy(backbone).eval()
    assert_near(backbone.train()(images), before(images), 2e-3)
    assert_near(backbone.eval()(others), before(others), 0.05)  # the running variance has moved by Bessel's correction


def test_fine_tuning_keeps_the_classes_that_coco_has(published, tmp_path, capfd):
    data = write_yolo_photos(tmp_path / "data", lambda n: f"{n % 2} .5 .5 .5 .5", "names: [widget, Dog]")
    frozen = {"optim_wrapper.optimizer.lr": 0}
    options = dict(load_from=published, epochs=1, image_size=64, amp=False, cfg_options=frozen)
    train(CUSTOM, data, work_dir=tmp_path / "run", **options)
    assert "except for 'Dog'" in capfd.readouterr().out
    before = read_checkpoint(published)["state_dict"]
    after = read_checkpoint(tmp_path / "run/best.pth")["state_dict"]
    layer = "bbox_head.cls_convs.2.weight"
    assert after[layer][1].equal(before[layer][CocoDataset.METAINFO["classes"].index("dog")])
    assert after[layer][0].abs().max() < 0.05


@pytest.mark.parametrize(
    ("image", "side", "size"),
    [
        ((64, 64), 0.1, (416, 416)),
        ((1920, 1080), 0.5, (544, 320)),
        ((1920, 1080), 0.01, (1280, 704)),
        ((900, 900), 0.05, (640, 640)),
    ],
)
def test_the_size_follows_the_images_and_their_objects(image, side, size, tmp_path):
    write_yolo_photos(tmp_path, f"0 .5 .5 {side} {side}", image=lambda n: cv2.resize(photo(n), image), suffix="jpg")
    assert size_for(BoxData(data_root=tmp_path), *read_config(CUSTOM).input_pixels)[0] == size


@pytest.mark.parametrize("name", ["v2", "v2_x1.5", "g2"])
def test_boxes_are_the_expectations_that_mmdet_takes(name):
    config = read_config(f"nanodet_shufflenet_{name}_coco")
    init_default_scope("mmdet")
    model = MODELS.build(config.model).eval()
    head = model.bbox_head
    logit_maps, _ = model.network(torch.zeros(1, 3, 72, 100))
    squares = head.anchors_for(logit_maps)
    codes = 3 * torch.randn(len(squares), 32)
    sides = squares[:, 2:] - squares[:, :2]
    corners = squares[:, :2] + sides / 2  # each square lies around its cell's top left corner
    strides = sides[:, :1]
    wanted = corners.repeat(1, 2) + Integral(7)(codes) * strides * torch.tensor([-1, -1, 1, 1])
    assert corners[:2].tolist() == [[0, 0], [8, 0]]
    assert_near(head.boxes_from(squares, codes), wanted)
    np.testing.assert_allclose(head.decoder().shifted(squares.numpy(), codes.numpy()), wanted, atol=1e-3)


def test_upright_photos_are_padded_at_a_wide_input_in_every_interface(published, real_data, tmp_path):
    content = json.loads(next(real_data.glob("coco281/annotations/*.json")).read_text())
    images = [image for image in content["images"] if image["height"] > 1.3 * image["width"]]
    image_ids = {image["id"] for image in images}
    boxes = [box for box in content["annotations"] if box["image_id"] in image_ids]
    (tmp_path / "data/val").mkdir(parents=True)
    files = [shutil.copy(real_data / "coco281/val2017" / image["file_name"], tmp_path / "data/val") for image in images]
    (tmp_path / "data/val/a.json").write_text(json.dumps(content | dict(images=images, annotations=boxes)))
    assert evaluate(published, tmp_path / "data", image_size=(544, 320))["coco/mAP"] > 0.33  # squashed, it is 0.29
    wanted = Predictor(published, engine="torch", image_size=(544, 320))(files[0])
    for format in ("onnx", "native"):
        options = dict(target="x86-64-avx2") if format == "native" else {}
        exported = export(published, format, tmp_path / format, size=(544, 320), **options)
        np.testing.assert_allclose(Model(exported.folder)(files[0]).boxes, wanted.boxes, atol=1)


def test_unfolding_measures_several_batches_and_keeps_the_function(published):
    model = Predictor(published, engine="torch").model
    images = torch.cat([as_batch(photo(number) // (1 + number // 4)) for number in range(12)])  # ever darker
    with torch.no_grad():
        before = model.network(images)
        unfold_on((dict(inputs=batch.flip(1)) for batch in images.split(4)), model)
        assert_near(model.eval().network(images), before, 2e-2)
        assert_near(model.train().network(images), before, 2e-2)  # with the statistics of all twelve
