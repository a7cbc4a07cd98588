import json
import math
import shutil
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from shufflenet_backbone import Predictor, export, train
from shufflenet_backbone.embedding.margin import ArcMargin
from shufflenet_backbone.embedding.model import Distillation
from shufflenet_backbone.embedding.teachers import SCALINGS, OnnxTeacher
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_runtime import Model
from tests.support import photo, run, save_image, scores, succeed, train_arguments, weights_in


def test_the_margin_is_the_papers():
    loss = ArcMargin(2, identities=3, angle=0.5, scale=4)
    loss.centres.data = torch.tensor([[3.0, 0], [0, 1], [-2, 0]])
    logits = 4 * np.cos([0.3 + 0.5, math.pi / 2 - 0.3, math.pi - 0.3])
    found = loss(7 * torch.tensor([[math.cos(0.3), math.sin(0.3)]]), torch.tensor([0]))
    assert found.item() == pytest.approx(np.log(np.exp(logits).sum()) - logits[0], abs=1e-5)


def test_100000_identities_cost_the_loss_no_more_than_those_sampled():
    loss, labels = ArcMargin(16, identities=100_000, angle=0, sampled=500), torch.randint(100_000, (32,))
    with FlopCounterMode(display=False) as counter:
        found = loss(loss.centres[labels].detach(), labels)
    assert counter.get_total_flops() == 2 * 32 * 500 * 16
    assert found < 0.1  # each image met its own centre


@pytest.mark.pictures
def test_the_demo_learns(tmp_path):
    small = {"model.backbone.widen_factor": 0.5}
    best = train("arcface_shufflenet_g2_faces", demo=True, work_dir=tmp_path, epochs=4, seed=0, cfg_options=small).best
    assert best.score > 75
    assert (tmp_path / "predictions.png").exists()


def test_resuming_is_exact_and_no_file_holds_a_name(tiny_data, tmp_path):
    succeed(
        *train_arguments("embedding", tiny_data["embedding"], tmp_path, epochs=2, options=["model.margin.sampled=6"])
    )
    whole = weights_in((tmp_path / "epoch_2.pth").rename(tmp_path / "whole"))
    succeed("train", "--resume", tmp_path)
    torch.testing.assert_close(weights_in(tmp_path / "epoch_2.pth"), whole, rtol=0, atol=0)
    assert not [file for file in tmp_path.rglob("*.*") if b"Person_" in file.read_bytes()]


@pytest.mark.parametrize(
    ("format", "precision"), [("native", "int8"), ("onnx", "fp32"), ("onnx", "int8"), ("ncnn", "fp16")]
)
def test_exports_agree_and_hold_no_centres(format, precision, embedder, tmp_path):
    export(embedder, format, tmp_path, precision=precision, **dict(target="x86-64-avx2") if format == "native" else {})
    wanted, model, image = Predictor(embedder, engine="torch"), Model(tmp_path), photo(103, 90)
    assert model(image).vector @ wanted(image).vector > (0.95 if precision == "int8" else 0.999)
    described, state = json.loads((tmp_path / "model.json").read_text()), weights_in(embedder)
    network = [value for key, value in state.items() if key.endswith(("weight", "bias")) and "margin" not in key]
    assert (described["classes"], described["parameters"]) == ([], sum(map(torch.numel, network)))
    centre = state["margin.centres"][0].numpy().astype("f2" if precision == "fp16" else "f4").tobytes()
    assert not [file for file in tmp_path.iterdir() if centre in file.read_bytes()]


def test_the_c_example_prints_the_vector(exported, tmp_path):
    command = (
        f"cc -std=c11 -pedantic -Werror example.c libmodel.a -lm -o {tmp_path}/example && {tmp_path}/example sample.ppm"
    )
    printed = np.array(subprocess.check_output(command, shell=True, cwd=exported).split(), float)
    np.testing.assert_allclose(printed, Model(exported)(exported / "sample.ppm").vector, atol=1e-4)


def test_int8_reports_and_fine_tuning_work_as_elsewhere(embedder, tiny_data, tmp_path, capsys):
    figures = scores(embedder, tmp_path / "report", "--precision", "int8")
    counted = json.loads((tmp_path / "report/report.json").read_text())["confusion"]
    assert sum(each["count"] for each in counted) == 2 * 50 * 2
    assert figures["pairs/accuracy"] == pytest.approx(
        sum(c["count"] for c in counted if c["truth"] == c["predicted"]) / 2
    )
    succeed(*train_arguments("embedding", tiny_data["embedding"], tmp_path / "qat", "--qat", "--load-from", embedder))
    simulated = read_checkpoint(tmp_path / "qat/best.pth")["meta"]["metrics"]["pairs/accuracy"]
    capsys.readouterr()
    tuned = scores(tmp_path / "qat/best.pth", tmp_path, "--precision", "int8")
    assert tuned["pairs/accuracy"] == pytest.approx(simulated, rel=0.03)
    assert "Calibrated" not in capsys.readouterr().err  # it has the ranges that it was trained with
    assert run("test", embedder, "--image-size", 96) == 1
    assert "only the size that it was trained at, 64x64" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["onnx", "npy"])
def test_a_teacher_needs_no_labels(kind, embedder, tmp_path, capsys):
    files = sorted(save_image(tmp_path / f"data/{number}.png", photo(number)) for number in range(60))
    teacher = export(embedder, "onnx", tmp_path / "teacher").folder / "model.onnx"
    if kind == "npy":
        np.save(teacher := tmp_path / "teacher.npy", [each.vector for each in Model(tmp_path / "teacher")(files)])
    steady = ["train_dataloader.batch_size=12"]  # BatchNorm's statistics over four images are mostly luck
    arguments = train_arguments(
        "embedding", tmp_path / "data", tmp_path / "run", "--lr", 0.01, epochs=12, options=steady
    )
    assert run(*arguments) == 1
    assert "learn from a --teacher" in capsys.readouterr().err
    succeed(*arguments, "--teacher", teacher)
    assert read_checkpoint(tmp_path / "run/best.pth")["meta"]["metrics"]["pairs/teacher_cosine"] > 0.3
    if kind == "npy":
        shutil.move(files[0], tmp_path)
        assert run(*arguments, "--teacher", teacher) == 1
        assert "has 60 rows, but the data has 59 images" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scaling", ["-1..1", "0..255", "0..1"])
def test_an_onnx_teachers_scaling_is_found(scaling, embedder, tmp_path):
    student, (mean, std) = Predictor(embedder, engine="torch").model, SCALINGS[scaling]

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.student = student

        def forward(self, images):
            return self.student.network(images * std + mean)

    torch.onnx.export(
        Scaled().eval(), (torch.zeros(5, 3, 64, 64),), tmp_path / "t.onnx", dynamo=False
    )  # of one batch size
    teacher, pixels = OnnxTeacher(str(tmp_path / "t.onnx")), torch.tensor(np.array([photo(n, 66) for n in range(23)]))
    teacher.choose_scaling(first := pixels[:, 2:, 2:].permute(0, 3, 1, 2), pixels[:, :64, :64].permute(0, 3, 1, 2))
    assert teacher.scaling == scaling
    torch.testing.assert_close(teacher(first, ()), student.network(first), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dimensions", [5, 40])
def test_a_teacher_of_another_width_is_matched_without_bending_angles(dimensions, tmp_path):
    """Its vectors span only five dimensions, so a student of eight can have just the same cosines."""
    wanted = nn.functional.normalize(torch.randn(30, 5) @ torch.randn(5, dimensions))
    np.save(tmp_path / "t.npy", wanted.numpy())
    distillation, found = Distillation(8, str(tmp_path / "t.npy")), torch.randn(30, 8, requires_grad=True)
    optimizer = torch.optim.Adam([found, *distillation.parameters()], 0.05)
    for _ in range(300):
        optimizer.zero_grad()
        distillation(found, wanted).mean().neg().backward()
        optimizer.step()
    found = nn.functional.normalize(found)
    torch.testing.assert_close(found @ found.T, wanted @ wanted.T, atol=0.1, rtol=0)
