"""Machines that lack something. Each is simulated here."""

import sys

import pytest

from shufflenet_backbone import Predictor
from shufflenet_backbone.cli import _NotePrinter
from shufflenet_backbone.inference import engines
from shufflenet_backbone.training import optimizer
from tests.forks import as_command, finish, fork
from tests.support import photo, python, succeed, train_arguments, weights_in, write


def test_without_llvmlite_pytorch_runs_the_model_and_that_is_said_once(checkpoints, monkeypatch, capsys):
    monkeypatch.setattr(engines.notes, "handlers", [_NotePrinter()])  # as the command line has it
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setattr(engines, "has_kernels", engines.cache(engines.has_kernels.__wrapped__))
    for _ in range(2):
        predictor = Predictor(checkpoints["classification"])
        assert predictor.model.stand_in is None
        assert len(predictor(photo(0)).labels) == 3
    assert capsys.readouterr().err.count("PyTorch runs the model") == 1


def test_without_libgl_one_line_says_what_to_install(tmp_path):
    write(
        tmp_path / "cv2.py",
        "raise ImportError('libGL.so.1: cannot open shared object file: No such file or directory')",
    )
    code = """
import sys; sys.stderr = sys.stdout
from shufflenet_backbone.cli import main
print([main(words.split()) for words in ("train shufflenet_g2_custom --demo", "test best.pth", "inspect-data .")])"""
    *lines, statuses = python("-c", code, cwd=tmp_path).splitlines()
    assert (statuses, len(lines)) == ("[1, 1, 1]", 3)
    assert all("apt-get install libgl1" in line for line in lines)


@pytest.mark.parametrize(("device", "wrapper"), [("mps", "OptimWrapper"), ("cuda", "AmpOptimWrapper")])
def test_apples_gpu_is_not_taken_for_cuda(device, wrapper, monkeypatch):
    monkeypatch.setattr(optimizer, "get_device", lambda: device)
    assert optimizer.mixed_precision_wrapper() == wrapper


def test_spawned_workers_give_the_same_weights_as_none(tiny_data, tmp_path):
    """As on Windows and macOS, where a worker is sent its data set."""
    succeed(*train_arguments("classification", tiny_data["classification"], tmp_path / "alone"))
    options = ["train_dataloader.num_workers=1", "env_cfg.mp_cfg.mp_start_method=spawn"]
    arguments = train_arguments("classification", tiny_data["classification"], tmp_path / "spawned", options=options)
    finish(fork(as_command, *arguments))
    alone, spawned = (weights_in(tmp_path / name / "best.pth")["head.fc.weight"] for name in ("alone", "spawned"))
    assert spawned == pytest.approx(alone, abs=1e-4)
