import copy
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from shufflenet_backbone import Predictor, ShuffleNet
from shufflenet_backbone import export as export_checkpoint
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.exporting import c_text, checking, native_format, onnx_format, onnx_graph
from shufflenet_backbone.exporting.emitters.box_codes import DeltaEmitter
from shufflenet_backbone.exporting.onnx_builder import Builder
from shufflenet_backbone.graph.tracing import trace
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import Model
from shufflenet_runtime.results import overlaps
from tests.support import (
    ROOT,
    TASKS,
    assert_near,
    python,
    run,
    save_image,
    scores,
    succeed,
    train_arguments,
    weights_in,
    with_statistics,
)

# Every op of the FP16 files must be among these, which onnx-tensorrt's docs/operators.md lists.
TENSORRT_OPS = set(
    "Add ArgMax Cast Ceil Clip Concat Conv DequantizeLinear Div Exp Flatten Gather GatherElements GatherND "  # noqa: SIM905
    "GlobalAveragePool Identity MaxPool Mul NonMaxSuppression QuantizeLinear ReduceMin Relu Reshape Resize Shape "
    "Sigmoid Slice Softmax Sub TopK Transpose".split()
)

ONE_INSTRUCTION_SET = ("--target", "x86-64-avx2")  # which is the quickest native export to compile

IN_OPENVINO = """
import sys
sys.modules["openvino_telemetry"] = None
import numpy as np, openvino
from PIL import Image
core = openvino.Core()
for folder in sys.argv[1:]:
    model = core.compile_model(f"{folder}/model.onnx", "CPU", dict(INFERENCE_PRECISION_HINT="f32"))
    saved = np.load(f"{folder}/expected.npz")
    for output, actual in model(np.array(Image.open(f"{folder}/sample.ppm"))[None]).items():
        (expected,) = (saved[name] for name in output.names & saved.keys())
        scale = max(np.abs(expected).mean(), 0.25)  # a level that no object fell on has only rounding noise about 0
        assert np.abs(actual - expected).mean() < 0.15 * scale, (folder, output.names)
"""


def export(checkpoint, out, format, *flags):
    succeed("export", checkpoint, "--format", format, "--out", out, *flags)
    return json.loads((out / "model.json").read_text()), dict(np.load(out / "expected.npz"))


def output_of(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize(
    "options",
    [dict(groups=g, widen_factor=w) for g, w in ((1, 0.25), (2, 1), (3, 1), (4, 0.5), (8, 1))]
    + [dict(arch="v2"), dict(groups=3, with_se=True, act_cfg=dict(type="HSwish")), dict(arch="v2", shuffle=False)],
)
@torch.no_grad()
def test_the_onnx_rewrites_are_exact_at_other_shapes(options):
    pixels = torch.randint(0, 256, (3, 3, 77, 50), dtype=torch.uint8)
    model = with_statistics(ShuffleNet(**options), torch.rand(4, 3, 96, 96) * 255)
    builder = Builder()
    graph = trace(lambda x: model(x.float()), (3, 64, 64), torch.uint8)
    translation = onnx_graph.Translation(graph, builder)
    outputs = {translation.output(output.view): (onnx.TensorProto.FLOAT, [None] * 4) for output in graph.outputs}
    session = onnxruntime.InferenceSession(builder.model([None, None, None, 3], outputs).SerializeToString())
    found = session.run(None, dict(pixels=pixels.permute(0, 2, 3, 1).contiguous().numpy()))
    assert_near(list(map(torch.from_numpy, found)), model(pixels.float()))


@pytest.mark.parametrize("name", [*TASKS, "v2"])
@torch.no_grad()
def test_onnx_takes_other_batches_and_sizes(name, checkpoints, exports):
    folder = exports(name, "onnx", raw=True)
    description = json.loads((folder / "model.json").read_text())
    pixels = np.random.randint(0, 256, (3, 97, 130, 3), np.uint8)
    predictor = Predictor(checkpoints[name], engine="torch")
    found = onnxruntime.InferenceSession(folder / "model.onnx").run(None, dict(pixels=pixels))
    expected = predictor.model.network(torch.from_numpy(pixels).permute(0, 3, 1, 2))
    if name == "segmentation":
        assert (found[0] != expected.numpy()).mean() < 1e-3
    else:
        assert_near(list(map(torch.from_numpy, found)), expected)
    assert description["classes"] == predictor.classes


def test_onnx_that_fits_one_size_says_so(checkpoints, tmp_path):
    export(checkpoints["segmentation"], tmp_path / "out", "onnx", "--cfg-options", "model.decode_head.act_cfg=None")
    assert onnxruntime.InferenceSession(tmp_path / "out/model.onnx").get_inputs()[0].shape[1:] == [64, 64, 3]


def test_decoded_onnx_has_the_same_map(checkpoints, tiny_data, tmp_path):
    export(checkpoints["detection"], tmp_path / "out", "onnx", "--score-threshold", 0.02)
    data = BoxData(data_root=tiny_data["detection"], split="val")
    pixels = np.stack([Image.open(path) for path in data.paths.tolist()])
    (rows,) = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run(None, dict(pixels=pixels))
    results = []
    for index in range(len(data)):
        _, labels, box_scores, *corners = rows[rows[:, 0] == index].T
        results.append((data.boxes_of(index), np.stack(corners, 1) * 64, box_scores, labels.astype(int)))
    metric = BoxMetric()
    metric.dataset_meta = data.metainfo
    found = metric.compute_metrics(results)
    assert found["mAP"] == pytest.approx(scores(checkpoints["detection"], tmp_path)["coco/mAP"], abs=1e-3)
    assert found["mAP"] > 0


@pytest.mark.parametrize("name", [*TASKS, "v2"])
def test_fp16_files_keep_to_what_tensorrt_documents(name, exports):
    graph = onnx.load(exports(name, "onnx", "fp16") / "model.onnx").graph
    assert {node.op_type for node in graph.node} <= TENSORRT_OPS


def test_the_docs_go_from_a_checkpoint_to_a_c_program(checkpoints, tiny_data, tmp_path):
    Image.open(tiny_data["detection"] / "images/val/val1.png").save(tmp_path / "photo.jpg")
    box_scores = Predictor(checkpoints["detection"], engine="torch")(tmp_path / "photo.jpg", 0).scores
    threshold = float(box_scores[1] + box_scores[2]) / 2  # so that exactly two boxes pass
    content = torch.load(checkpoints["detection"], weights_only=True)
    content["meta"]["spec"]["decoder"]["score_threshold"] = threshold
    torch.save(content, tmp_path / "best.pth")
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]
    printed = output_of("bash", "-ec", f'PATH="{Path(sys.executable).parent}:$PATH"\n{script}', cwd=tmp_path)
    rows = [line.split() for line in printed.splitlines()[2:]]
    boxes = Predictor(tmp_path / "best.pth", engine="torch")(tmp_path / "photo.jpg")
    expected = boxes.to_json(["disc", "square", "triangle"])["detections"]
    assert len(expected) == 2
    assert [row[5] for row in rows] == [box["class"] for box in expected]
    np.testing.assert_allclose(
        np.array(rows)[:, :5].astype(float), [[box["score"], *box["box"]] for box in expected], atol=0.11
    )


def test_a_class_name_stays_text_in_c(tmp_path):
    name = 'é "x" \\ */ ??/ %s\n1'
    (tmp_path / "a.c").write_text(f"#include <stdio.h>\nint main(void) {{ fputs({c_text.c_string(name)}, stdout); }}")
    output_of("cc", "-trigraphs", "a.c", cwd=tmp_path)
    assert output_of("./a.out", cwd=tmp_path, encoding="utf-8") == name


def test_a_wrong_export_writes_nothing(checkpoints, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnx_graph.Translation, "_activate", lambda self, name, node: name)
    assert run("export", checkpoints["classification"], "--format", "onnx", "--out", tmp_path / "out") == 1
    assert "differs from PyTorch" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_wrong_box_decoding_is_caught_with_no_box_in_view(checkpoints, tmp_path, monkeypatch, capsys):
    corners = DeltaEmitter.onnx_corners

    def with_wrong_sizes(emitter, builder, codes, centres, sizes):
        return corners(emitter, builder, codes, centres, 0.9 * sizes)

    monkeypatch.setattr(DeltaEmitter, "onnx_corners", with_wrong_sizes)
    assert run("export", checkpoints["detection"], "--format", "onnx", "--out", tmp_path, "--score-threshold", 1) == 1
    assert "box decoding differs" in capsys.readouterr().err


def test_a_size_of_ones_own_into_an_empty_folder(checkpoints, tmp_path):
    description, _ = export(checkpoints["detection"], tmp_path, "native", "--size", "96x48", *ONE_INSTRUCTION_SET)
    assert Image.open(tmp_path / "sample.ppm").size == (96, 48)
    assert (description["input"]["width"], description["input"]["height"]) == (96, 48)


def test_no_training_image_is_included_unasked(checkpoints, tiny_data, tmp_path):
    export(checkpoints["segmentation"], tmp_path / "out", "onnx")
    sample = Image.open(tmp_path / "out/sample.ppm")
    assert not any(np.array_equal(sample, Image.open(file)) for file in tiny_data["segmentation"].glob("images/*/*"))


@pytest.mark.usefixtures("quick_calibration")
@pytest.mark.parametrize("task", TASKS)
def test_quantisation_aware_training_scores_as_the_kernels_do(task, checkpoints, tiny_data, tmp_path, capsys):
    succeed(*train_arguments(task, tiny_data[task], tmp_path, "--qat", "--load-from", checkpoints[task]))
    before = weights_in(checkpoints[task])
    after = read_checkpoint(tmp_path / "best.pth")
    stem = "backbone.stages.0.conv"
    last = weights_in(tmp_path / "epoch_1.pth")  # the starting weights may well stay the best
    unchanged = {
        name: last[f"{stem}.{name}"].equal(before[f"{stem}.{name}"])
        for name in ("conv.weight", "norm.bias", "norm.running_var")
    }
    assert unchanged == {"conv.weight": False, "norm.bias": False, "norm.running_var": True}
    name, simulated = next(iter(after["meta"]["metrics"].items()))
    assert scores(tmp_path / "best.pth", tmp_path, "--precision", "int8")[name] == pytest.approx(simulated, rel=0.03)
    export(tmp_path / "best.pth", tmp_path / "out", "native", "--precision", "int8", *ONE_INSTRUCTION_SET)
    assert "Calibrated" not in capsys.readouterr().err


@pytest.mark.parametrize("instructions", ["ALL", "AVX2"])
def test_openvino_and_onnx_runtime_agree_on_int8(instructions, exports):
    # Only a detector's file differs by being raw.
    folders = [exports(name, "onnx", "int8") for name in ("classification", "segmentation")]
    folders += [exports(name, "onnx", "int8", raw=True) for name in ("detection", "v2", "nanodet")]
    environment = os.environ | dict(ONEDNN_MAX_CPU_ISA=instructions)  # OpenVINO reads this once in a process
    python("-c", IN_OPENVINO, *folders, env=environment)


def test_int8_runs_on_onnx_runtimes_integer_kernels_and_cannot_overflow_them(exports, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(exports("nanodet", "onnx", "int8", raw=True) / "model.onnx", options)
    graph = onnx.load(tmp_path / "optimised.onnx").graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    filters = [weights[node.input[3]].astype(int) for node in graph.node if node.op_type == "QLinearConv"]
    assert len(filters) > 4 * sum(node.op_type == "Conv" for node in graph.node)
    assert 2 * 255 * max(np.abs(weight).max() for weight in filters if weight.shape[1] > 1) < 2**15


def test_int8_that_was_calibrated_at_night_works_in_any_light(real_data, tmp_path):
    """Both formats are in one test so that they share the calibration, which takes most of its time."""
    for number, file in enumerate(sorted((real_data / "coco/train2017").glob("*.jpg"))[:12]):
        save_image(tmp_path / f"night/{number}.jpg", Image.open(file).convert("L").point(lambda value: value * 0.12))
    for file in (real_data / "weights").glob("nanodet-plus-m_416.*"):
        weights = Path(shutil.copy(file, tmp_path)).with_suffix(".param")
    flags = "--precision", "int8", "--calibration-root", tmp_path / "night", "--size", 256
    export(weights, tmp_path / "native", "native", *flags, *ONE_INSTRUCTION_SET)
    export(weights, tmp_path / "onnx", "onnx", *flags)
    models = {format: Model(tmp_path / format, threads=1) for format in ("native", "onnx")}

    exact = Predictor(weights, engine="torch", image_size=256)
    photos = [np.array(Image.open(file).convert("RGB")) for file in sorted(real_data.glob("coco281/val2017/*"))[:16]]
    for gain, haze in ((1, 0), (0.2, 0), (0.3, 160), (3, 0)):
        images = [(gain * photo.astype(float) + haze).clip(0, 255).astype(np.uint8) for photo in photos]
        sure_by_image = [exact(image, 0.45) for image in images]
        for format, model in models.items():
            kept = []
            for image, sure in zip(images, sure_by_image, strict=True):
                found = model(image, 0.3)
                is_same = (overlaps(sure.boxes, found.boxes) > 0.5) & (sure.labels[:, None] == found.labels)
                kept.extend(is_same.any(1))
            assert np.mean(kept) > 0.9, (format, gain, haze)


@pytest.mark.parametrize(("format", "precision"), [("onnx", "fp32"), ("onnx", "int8"), ("native", "int8")])
@pytest.mark.parametrize("level", [0, -1])
def test_a_shifted_level_is_caught(format, precision, level, checkpoints, tmp_path, monkeypatch, capsys):
    writer = dict(onnx=onnx_format, native=native_format)[format]

    def shifted(job, write=writer.write):
        anchors = list(job.spec.decoder.first_anchors)
        anchors[level] = np.add(anchors[level], [12, 0, 12, 0]).tolist()
        decoder = replace(job.spec.decoder, first_anchors=anchors)
        return write(replace(job, spec=replace(job.spec, decoder=decoder)))

    monkeypatch.setattr(writer, "write", shifted)
    assert run("export", checkpoints["detection"], "--format", format, "--precision", precision, "--out", tmp_path) == 1
    assert "out of place" in capsys.readouterr().err


def test_an_export_that_finds_nothing_is_caught(checkpoints, tmp_path, monkeypatch, capsys):
    write = onnx_format.write

    def blinded(job):
        model = copy.deepcopy(job.module.model)
        for layer in model.bbox_head.cls_convs:
            layer[-1].bias.data.view(-1, 4)[:, -1] += 2.5
        return write(replace(job, graph=trace(model.network, (3, 64, 64), torch.uint8)))

    monkeypatch.setattr(onnx_format, "write", blinded)
    monkeypatch.setitem(checking.LARGEST_DIFFERENCE, "int8", 9)  # so that only its results can give it away
    assert run("export", checkpoints["detection"], "--format", "onnx", "--precision", "int8", "--out", tmp_path) == 1
    assert "results agree with PyTorch's only" in capsys.readouterr().err


@pytest.mark.usefixtures("quick_calibration")
def test_a_calibration_serves_only_its_own_size_and_images(checkpoints, tiny_data, tmp_path, capsys):
    checkpoint = shutil.copy(checkpoints["detection"], tmp_path)
    for number in range(3):
        save_image(tmp_path / f"flat/{number}.png", np.full((64, 64, 3), 120, np.uint8))

    def calibrates(*flags):
        return scores(checkpoint, tmp_path, "--precision", "int8", *flags), "Calibrated" in capsys.readouterr().err

    flat = "--calibration-root", tmp_path / "flat"
    assert calibrates(*flat)[1]
    assert calibrates("--image-size", 96)[1]
    usual, measured = calibrates()
    assert measured
    assert usual["coco/mAP"] != calibrates(*flat)[0]["coco/mAP"]
    assert calibrates() == (usual, False)
    assert run("export", checkpoint, "--format", "onnx", "--precision", "int8", "--out", tmp_path / "out", *flat) == 1
    shutil.copy(tiny_data["detection"] / "images/train/train0.png", tmp_path / "flat")
    capsys.readouterr()
    assert calibrates(*flat)[1]


def test_a_segmenters_size_needs_no_data_at_hand(checkpoints, tmp_path):
    checkpoint = read_checkpoint(checkpoints["segmentation"])
    checkpoint["meta"]["config"]["train_dataloader"]["dataset"]["data_root"] = "gone"
    write_checkpoint(tmp_path / "moved.pth", checkpoint)
    sample = save_image(tmp_path / "sample.png", np.zeros((90, 70), np.uint8))
    description, _ = export(tmp_path / "moved.pth", tmp_path / "out", "onnx", "--sample", sample)
    assert (description["input"]["width"], description["input"]["height"]) == (64, 64)


def test_a_killed_export_leaves_nothing(checkpoints, tmp_path):
    (tmp_path / "mine").mkdir()
    code = f"""
import os, sys
from shufflenet_backbone.workflow import export
from shufflenet_backbone.cli import main
export.check_export = lambda *_: os._exit(0)
sys.exit(main(["export", "{checkpoints["classification"]}", "--format", "onnx", "--out", "out"]) or "not killed")"""
    python("-c", code, cwd=tmp_path / "mine", env=os.environ | dict(TMPDIR=str(tmp_path)))
    assert not list((tmp_path / "mine").iterdir())


@pytest.mark.usefixtures("quick_calibration")
@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_a_grey_model_exports_and_so_does_a_dilated_one(task, tiny_data, tmp_path, capsys):
    options = ["model.backbone.in_channels=1", "model.backbone.strides=(2,1,1)", "model.backbone.dilations=(1,2,4)"]
    if task == "detection":
        assert run(*train_arguments(task, tiny_data[task], tmp_path, options=options)) == 1
        assert "usual strides" in capsys.readouterr().err
        options = options[:1]
    succeed(*train_arguments(task, tiny_data[task], tmp_path, epochs=8, options=options))
    assert weights_in(tmp_path / "best.pth")["backbone.stages.0.conv.conv.weight"].shape[1] == 1
    for format, precision in [("native", "int8"), ("onnx", "fp32"), ("ncnn", "fp32")]:
        target = dict(target="x86-64-avx2") if format == "native" else {}
        exported = export_checkpoint(tmp_path / "best.pth", format, tmp_path / format, precision=precision, **target)
        assert exported.agreement > 0.8
