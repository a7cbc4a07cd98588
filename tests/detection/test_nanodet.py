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

NAME, CUSTOM = "nanodet_plus_m_416", "nanodet_shufflenet_v2_custom"


@pytest.fixture
def published(real_data, tmp_path):
    for suffix in ("bin", "param"):
        file = shutil.copyfile(real_data / f"weights/nanodet-plus-m_416.{suffix}", tmp_path / f"m.{suffix}")
    return file


@pytest.fixture
def coco_photo(real_data):
    return min(real_data.glob("coco281/val2017/*.jpg"))


def zipped(published):
    with zipfile.ZipFile(file := published.with_name("m_ncnn.zip"), "w") as archive:
        for member in (published, published.with_suffix(".bin")):
            archive.write(member, f"folder/{member.name}")
    return file


@torch.no_grad()
def test_the_raw_maps_are_ncnns(published, coco_photo):
    bgr, net = cv2.resize(cv2.imread(coco_photo), (416, 416)), ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param(str(published))
    net.load_model(str(published.with_suffix(".bin")))
    planes = ((bgr - [103.53, 116.28, 123.675]) / [57.375, 57.12, 58.395]).transpose(2, 0, 1).astype("f4", order="C")
    with net.create_extractor() as extractor:
        extractor.input("data", ncnn.Mat(planes).clone())
        wanted = np.array(extractor.extract("output")[1])
    predictor = Predictor(published, engine="torch")
    levels = zip(*predictor.model.network(as_batch(bgr[..., ::-1])), strict=True)
    found = torch.cat([torch.cat([scores.sigmoid(), codes], 1)[0].flatten(1) for scores, codes in levels], 1)
    np.testing.assert_allclose(found.T, wanted, atol=2e-3)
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
        entry = dataclasses.replace(
            DETECTORS[NAME], url=f"http://127.0.0.1:{served.server_port}/{zipped(published).name}"
        )
        monkeypatch.setitem(DETECTORS, NAME, dataclasses.replace(entry, digests=entry.digests[::-1]))
        with pytest.raises(InputError, match="hash"):
            locate(NAME)
        monkeypatch.setitem(DETECTORS, NAME, entry)
        succeed("predict", NAME, coco_photo, "--out", tmp_path / "out")
        served.shutdown()
    (image,) = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    wanted = Predictor(published.with_suffix(".bin"), engine="torch")
    assert image["detections"] == wanted(coco_photo).to_json(wanted.classes)["detections"] != []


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
    published.with_suffix(suffix).write_bytes(change(published.with_suffix(suffix).read_bytes()))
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
    images, others = (torch.cat([as_batch(photo(first + n, 128)) for n in range(4)]) / 60 - 2 for first in (0, 4))
    with pytest.raises(InputError, match="fine-tune it first"):
        prune(backbone, images)
    before = copy.deepcopy(backbone).eval()
    assert_near(backbone.train()(images), before(images), 2e-3)
    assert_near(backbone.eval()(others), before(others), 0.05)  # the running variance has moved by Bessel's correction


def test_fine_tuning_keeps_the_classes_that_coco_has(published, tmp_path, capfd):
    data = write_yolo_photos(tmp_path / "data", lambda n: f"{n % 2} .5 .5 .5 .5", "names: [widget, Dog]")
    train(CUSTOM, data, work_dir=tmp_path / "run", load_from=published, epochs=1, lr=0, image_size=64, amp=False)
    assert "except for 'Dog'" in capfd.readouterr().out
    before, after = (read_checkpoint(file)["state_dict"] for file in (published, tmp_path / "run/best.pth"))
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
    head = (model := MODELS.build(config.model).eval()).bbox_head
    squares = head.anchors_for(model.network(torch.zeros(1, 3, 72, 100))[0])
    codes = 3 * torch.randn(len(squares), 32)
    corners, strides = squares[:, :2] + (sides := squares[:, 2:] - squares[:, :2]) / 2, sides[:, :1]
    wanted = corners.repeat(1, 2) + Integral(7)(codes) * strides * torch.tensor([-1, -1, 1, 1])
    assert corners[:2].tolist() == [[0, 0], [8, 0]]
    assert_near(head.boxes_from(squares, codes), wanted)
    np.testing.assert_allclose(head.decoder().shifted(squares.numpy(), codes.numpy()), wanted, atol=1e-3)


def test_upright_photos_are_padded_at_a_wide_input_in_every_interface(published, real_data, tmp_path):
    content = json.loads(next(real_data.glob("coco281/annotations/*.json")).read_text())
    images = [each for each in content["images"] if each["height"] > 1.3 * each["width"]]
    (tmp_path / "data/val").mkdir(parents=True)
    files = [shutil.copy(real_data / "coco281/val2017" / each["file_name"], tmp_path / "data/val") for each in images]
    boxes = [each for each in content["annotations"] if each["image_id"] in {image["id"] for image in images}]
    (tmp_path / "data/val/a.json").write_text(json.dumps(content | dict(images=images, annotations=boxes)))
    assert evaluate(published, tmp_path / "data", image_size=(544, 320))["coco/mAP"] > 0.33  # squashed, it is 0.29
    wanted = Predictor(published, engine="torch", image_size=(544, 320))(files[0])
    for format in ("onnx", "native"):
        options = dict(target="x86-64-avx2") if format == "native" else {}
        found = Model(export(published, format, tmp_path / format, size=(544, 320), **options).folder)(files[0])
        np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1)


def test_unfolding_measures_several_batches_and_keeps_the_function(published):
    model = Predictor(published, engine="torch").model
    images = torch.cat([as_batch(photo(number) // (1 + number // 4)) for number in range(12)])  # ever darker
    with torch.no_grad():
        before = model.network(images)
        unfold_on((dict(inputs=batch.flip(1)) for batch in images.split(4)), model)
        assert_near(model.eval().network(images), before, 2e-2)
        assert_near(model.train().network(images), before, 2e-2)  # with the statistics of all twelve
