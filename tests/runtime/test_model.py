import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from shufflenet_backbone import Predictor, evaluate, export, train
from shufflenet_backbone.exporting import native_format
from shufflenet_runtime import InputError, Model, __version__
from shufflenet_runtime.export_folder import checksum
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images import resampling
from shufflenet_runtime.model import FORMATS
from shufflenet_runtime.results import suppress
from tests.support import ROOT, TASKS, photo, python, run, save_image, succeed


@pytest.fixture(scope="module")
def exports(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {format: export(checkpoints["detection"], format, folder / format).folder for format in FORMATS}


@pytest.fixture(params=["native", "onnx", "checkpoint"])
def model(request, exports, checkpoints):
    if request.param == "checkpoint":
        return Predictor(checkpoints["detection"], engine="torch")
    return Model(exports[request.param])


def test_every_kind_of_input_gives_one_result(model, tmp_path):
    grey = photo(0, 90)[:60, :, 0]
    rgb = np.dstack([grey] * 3)
    file = save_image(tmp_path / "a.png", np.rot90(grey), orientation=6)
    opaque = np.dstack([rgb, np.full_like(grey, 255)])
    cv2.imwrite(tmp_path / "deep.png", rgb * np.uint16(16))
    inputs = [
        file,
        str(file),
        file.read_bytes(),
        Image.open(file),
        grey,
        grey[..., None],
        opaque,
        grey * np.uint16(256),
        (grey * np.uint16(256)).astype(">u2"),
        Image.open(tmp_path / "deep.png"),
    ]
    wanted = model(rgb, score_threshold=0.01)
    assert len(wanted.boxes)
    for found in [*model(inputs, 0.01), model(np.asfortranarray(rgb), 0.01)]:
        assert np.array_equal(found.boxes, wanted.boxes)
    for image in (file, grey, opaque):
        drawn = wanted.draw(image, model.classes)
        assert drawn.flags.writeable
        assert np.array_equal(drawn, wanted.draw(rgb, model.classes))
    assert np.array_equal(model.on_bgr(photo(1)[..., ::-1], 0.01).boxes, model(photo(1), 0.01).boxes)


def test_each_call_may_set_the_threshold(model, tiny_data):
    image = tiny_data["detection"] / "images/val/val0.png"
    low = model(image, 0.02)
    usual = model(image)
    assert usual.scores.tolist() == low.scores[low.scores > model.spec.decoder.score_threshold].tolist()
    assert len(low.scores) > len(usual.scores) >= len(model(image, 1).scores) == 0


@pytest.mark.parametrize(
    "image", [np.zeros((4, 4, 3)), np.zeros((0, 4), np.uint8), np.zeros((3, 9, 9), np.uint8), b"", 7]
)
def test_what_is_no_image_is_refused(image, exports):
    with pytest.raises(InputError, match="image"):
        Model(exports["native"])(image)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.update(format_version=99), "upgrade shufflenet-runtime"),
        (lambda content: content.pop("decoder"), "is damaged"),
        (lambda content: content["decoder"].update(score_threshold="0.5"), "score_threshold must be a number"),
        (lambda content: content["library"].update(target="arm64"), "is for arm64"),
        (lambda content: content["library"].update(name="gone"), "cannot be loaded"),
        (lambda content: content.pop("library"), "export it again"),
    ],
)
def test_a_folder_that_cannot_run_says_why(change, message, exports, tmp_path):
    folder = shutil.copytree(exports["native"], tmp_path / "out")
    content = json.loads((folder / "model.json").read_text())
    change(content)
    (folder / "model.json").write_text(json.dumps(content | dict(checksum=checksum(content))))
    with pytest.raises(InputError, match=message):
        Model(folder)


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    "change",
    [
        lambda content: content["input"].update(width=2 * content["input"]["width"]),
        lambda content: content["input"].update(height=32),
        lambda content: content["library"].update(workspace_bytes=64),
        lambda content: content["outputs"]["scores_0"].update(shape=[1, 1, 1, 1]),
        lambda content: content["outputs"]["scores_0"].update(dtype="uint8"),
        lambda content: content["decoder"]["strides"][0].__setitem__(0, 3),
        lambda content: content["classes"].pop(),
    ],
)
def test_a_description_that_no_longer_fits_its_network_is_refused(change, version, exports, tmp_path):
    file = shutil.copytree(exports["native"], tmp_path / "out") / "model.json"
    content = json.loads(file.read_text()) | dict(format_version=version, classes=["a", "b", "c"])
    file.write_text(json.dumps(content))
    assert Model(file.parent).classes == ["a", "b", "c"]
    change(content)
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match="has been edited"):
        Model(file.parent)


@pytest.mark.parametrize(("format", "name"), [("onnx", "model.onnx"), ("ncnn", "model.bin")])
def test_a_changed_weight_is_refused(format, name, exports, tmp_path):
    file = shutil.copytree(exports[format], tmp_path / "out") / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: is incomplete, or has changed"):
        Model(file.parent)


def test_a_library_may_be_overwritten_in_use_and_reloaded_without_a_leak(exports, tmp_path):
    folder = shutil.copytree(exports["native"], tmp_path / "out")
    code = f"""
import os, pathlib, numpy
from shufflenet_runtime import Model
file, image = pathlib.Path("{folder}/libmodel.so"), numpy.zeros((9, 9), "u1")
content, held = file.read_bytes(), []
for _ in range(6):
    model = Model("{folder}")
    wanted = model(image, 0).scores
    file.write_bytes(b"")  # as cp begins
    assert (model(image, 0).scores == wanted).all()
    file.write_bytes(content)
    del model
    held.append((len(os.listdir("/proc/self/fd")), pathlib.Path("/proc/self/maps").read_text().count("memfd:")))
print(held[0] == held[-1], held[-1][1])"""
    assert python("-c", code).split() == ["True", "0"]


def test_signals_that_raise_leave_the_threads_their_memory(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setattr(native_format, "WORK_PER_THREAD", 1)
    export(checkpoints["detection"], "native", tmp_path, size=640, target="x86-64-avx2")
    code = f"""
import random, signal, numpy
from shufflenet_runtime import Model
model, image = Model("{tmp_path}", threads=4), numpy.zeros((640, 640, 3), "u1")
wanted, armed, raised = model(image, 0).scores, False, 0
def ring(*_):
    if armed:
        raise KeyboardInterrupt
signal.signal(signal.SIGALRM, ring)
for _ in range(150):
    try:
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3), 5e-5)
            model.executor.run(image, None)
        finally:
            armed = False
    except KeyboardInterrupt:
        armed, raised = False, raised + 1
    signal.setitimer(signal.ITIMER_REAL, 0)
print(raised > 20, (model(image, 0).scores == wanted).all())"""
    unmapping = os.environ | dict(MALLOC_MMAP_THRESHOLD_="4096")  # so that touching freed memory is fatal
    assert python("-c", code, env=unmapping).split() == ["True", "True"]


def test_only_the_executor_in_use_is_imported(exports):
    code = f"""
import sys
from shufflenet_runtime import Model
Model("{exports["native"]}")
print(*sys.modules)"""
    imported = set(python("-c", code).split())
    assert "shufflenet_runtime.executors.native" in imported
    assert not imported & {"onnxruntime", "ncnn", "av", "shufflenet_runtime.faces"}


def test_the_host_still_gets_pillows_warning_of_a_huge_image():
    code = "import shufflenet_runtime, warnings; print(any('Bomb' in str(each) for each in warnings.filters))"
    assert python("-c", code).strip() == "False"


def test_a_library_that_was_cut_short_is_not_loaded(exports, tmp_path):
    file = shutil.copytree(exports["native"], tmp_path / "out") / "libmodel.so"
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(InputError, match="is incomplete"):
        Model(file.parent)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_outlives_its_folder_and_a_fork(format, exports, tmp_path):
    folder = shutil.copytree(exports[format], tmp_path / "out")
    code = f"""
import multiprocessing, shutil, numpy
from shufflenet_runtime import Model
model, image = Model("{folder}", threads=2), numpy.zeros((9, 9), "u1")
shutil.rmtree("{folder}")
def best():
    return round(float(model(image, 0).scores[0]), 4)
wanted = best()
print(multiprocessing.get_context("fork").Pool(1).apply_async(best).get(60) == wanted)"""
    assert python("-c", code).strip() == "True"


def test_a_closed_image_is_refused(exports, tmp_path):
    with Image.open(save_image(tmp_path / "a.jpg", photo(0))) as image:
        pass
    with pytest.raises(InputError, match="was closed"):
        Model(exports["native"])(image)


def test_a_formatter_may_sort_the_description(exports, tmp_path):
    file = shutil.copytree(exports["native"], tmp_path / "out") / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()), sort_keys=True), "utf-8-sig")
    found, wanted = (Model(folder)(photo(0), 0.02).boxes for folder in (file.parent, exports["native"]))
    assert len(wanted)
    assert np.array_equal(found, wanted)


@pytest.mark.parametrize("name", [*TASKS, "anchorfree"])
def test_version_1_descriptions_of_raw_outputs(name, checkpoints, tmp_path):
    export(checkpoints[name], "onnx", tmp_path, raw=True)
    wanted = Model(tmp_path)(photo(0, 90), 0.02)
    content = json.loads((tmp_path / "model.json").read_text())
    keys = "softmax", "stds", "score_threshold", "iou_threshold", "most_boxes"
    decoder = content.pop("decoder")
    del content["task"]
    del content["input"]["levels"]
    content.update(format_version=1, boxes={key: decoder[key] for key in keys} if "stds" in decoder else None)
    (tmp_path / "model.json").write_text(json.dumps(content))
    for found, expected in zip(Model(tmp_path)(photo(0, 90), 0.02), wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_numpys_resampling_is_opencvs(seed, monkeypatch):
    random = np.random.default_rng(seed)
    image = random.integers(0, 256, (*random.integers(1, 200, 2), 3), np.uint8)
    size = Size(*random.integers(1, 200, 2).tolist())
    smaller = Size.of_shape(random.integers(image.shape[:2]) + 1)
    by_opencv = [resampling.bilinear(image, size), resampling.average(image, smaller)]
    monkeypatch.setattr(resampling, "installed", lambda name: None)
    by_numpy = [resampling.bilinear(image, size), resampling.average(image, smaller)]
    for ours, wanted in zip(by_numpy, by_opencv, strict=True):
        assert np.abs(ours.astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("count", [0, 1, 64, 700])
def test_nms_is_torchvisions(count):
    corners = torch.rand(count, 2, dtype=float)
    labels = torch.randint(3, (count,))
    boxes = torch.cat([corners, corners + 0.1 + 0.3 * torch.rand_like(corners)], 1)
    wanted = torchvision.ops.batched_nms(boxes, -torch.arange(count, dtype=float), labels, 0.4)
    assert suppress(boxes.numpy(), labels.numpy(), 0.4, 100).tolist() == wanted[:100].tolist()


def test_it_installs_and_runs_by_itself(exports, tiny_data, tmp_path):
    """The new environment gets NumPy and Pillow, which pip must find enough, and nothing else."""
    venv.create(tmp_path / "env")
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    own_python = tmp_path / "env/bin/python"
    for name in ("numpy", "pillow"):
        for top in {file.parts[0] for file in distribution(name).files} - {".."}:
            (site / top).symlink_to(Path(sysconfig.get_path("purelib"), top))
    source = shutil.copytree(ROOT / "shufflenet_runtime", tmp_path / "clone/shufflenet_runtime")
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", source, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.startswith(f"shufflenet_runtime-{__version__}-")
    python("-m", "pip", "--python", own_python, "install", "--no-index", wheel)
    shutil.rmtree(source)

    image = save_image(
        tmp_path / "a.jpg", Image.open(tiny_data["detection"] / "images/val/val0.png").resize((640, 480))
    )
    code = f"""
import json, numpy, resource
from shufflenet_runtime import Model
model = Model("{exports["native"]}")
result = model("a.jpg", 0.05)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
drawn = result.draw(numpy.zeros((480, 640, 3), "u1"), ["é", "b", "c"])
print(json.dumps([result.to_json(model.classes), bool(drawn.any()), peak < 100]))"""
    bare = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | dict(PATH="")
    found = json.loads(python("-c", code, executable=own_python, cwd=tmp_path, env=bare))
    model = Model(exports["native"])
    assert found == [model(image, 0.05).to_json(model.classes), True, True]


@pytest.mark.parametrize("format", ["native", "onnx", None])
def test_the_command_imports_no_torch(format, exports, tmp_path):
    arguments = ["predict", exports[format], save_image(tmp_path / "a.jpg", photo(0))] if format else ["--help"]
    command = sys.executable, "-X", "importtime", "-m", "shufflenet_backbone", *arguments
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines() if line.startswith("import")}
    assert "shufflenet_backbone" in imported
    assert not imported & {"torch", "mmengine", "llvmlite", "matplotlib"}


def test_the_readmes_job_as_functions_and_then_the_command(tiny_data, tmp_path, capsys):
    narrow = {"model.backbone.widen_factor": 0.25}
    trained = train(
        TASKS["classification"],
        tiny_data["classification"],
        work_dir=tmp_path,
        epochs=2,
        image_size=32,
        cfg_options=narrow,
    )
    assert evaluate(trained.best.checkpoint)[trained.best.name] == trained.best.score
    folder = export(trained.best.checkpoint, "native", tmp_path / "model").folder
    images = tiny_data["classification"] / "val"
    for number, source in enumerate([folder, trained.best.checkpoint]):
        succeed("predict", source, images, "--out", tmp_path / str(number))
    top_scores = []
    for number in range(2):
        predictions = json.loads((tmp_path / f"{number}/predictions.json").read_text())["images"]
        top_scores.append([prediction["top"][0]["score"] for prediction in predictions])
    assert top_scores[0] == pytest.approx(top_scores[1], abs=0.01)
    assert run("predict", folder, images, "--precision", "int8") == 1
    assert "--precision is for a checkpoint" in capsys.readouterr().err
