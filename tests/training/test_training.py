import json
import multiprocessing
import os
import socket
import sys

import pytest
import torch
from mmseg.evaluation import IoUMetric
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from shufflenet_backbone.configs.schedule import set_epochs
from shufflenet_backbone.runs.planning import prepare_training
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.training import Trainer
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_backbone.workflow.evaluate import evaluate
from tests.forks import as_command, finish, fork
from tests.support import (
    CONFIGS,
    ONE_THREAD,
    ROOT,
    TASKS,
    python,
    run,
    scores,
    succeed,
    train_arguments,
    weights_in,
    write_tiny_data,
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def meeting_place():
    """Return the environment variables by which the processes of one job find each other."""
    return dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port(), GLOO_SOCKET_IFNAME="lo")


def train_and_test_each_task(data, folder):
    """Do one process's share of the job, and save the weights that this process ends with."""
    assert torch.distributed.is_torchelastic_launched()  # so the commands need no --launcher
    train = Trainer.train
    for task in CONFIGS:

        def train_and_save(trainer, task=task):
            train(trainer)
            torch.save(dict(trainer.bare_model.named_parameters()), folder / f"{task}_{os.environ['RANK']}.pth")

        Trainer.train = train_and_save
        succeed(*train_arguments(task, data[task], folder / task, epochs=4, options=["model.backbone.frozen_stages=1"]))
        torch.distributed.barrier()
        succeed("test", folder / task / "best.pth", "--work-dir", folder / task)


def test_two_processes_agree_with_each_other_and_with_one(tiny_data, tmp_path):
    job = dict(meeting_place(), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", TORCHELASTIC_RUN_ID="0")  # as torchrun sets them
    finish(*[fork(train_and_test_each_task, tiny_data, tmp_path, **job, RANK=rank, LOCAL_RANK=rank) for rank in "01"])
    for task in CONFIGS:
        torch.testing.assert_close(*(torch.load(tmp_path / f"{task}_{rank}.pth") for rank in (0, 1)), rtol=0, atol=0)
        shared = json.loads((tmp_path / task / "metrics.json").read_text())  # of seven images
        assert shared == pytest.approx(scores(tmp_path / task / "best.pth", tmp_path), abs=1e-3)


def test_mmdets_launch_script(tiny_data, tmp_path):
    _, config, *flags = train_arguments("classification", tiny_data["classification"], tmp_path)
    job = meeting_place()
    variables = ONE_THREAD | job | dict(PORT=job["MASTER_PORT"], PYTHON=sys.executable, PYTHONPATH=str(ROOT))
    python(config, 2, *flags, executable=ROOT / "tools/dist_train.sh", env=variables)
    assert read_checkpoint(tmp_path / "epoch_1.pth")["meta"]["iter"] == 3  # 22 images, in batches of 2 x 4


def test_slurms_environment(tiny_data, tmp_path):
    arguments = train_arguments("classification", tiny_data["classification"], tmp_path, "--launcher", "slurm")
    job = dict(meeting_place(), SLURM_NTASKS="2")
    finish(*[fork(as_command, *arguments, **job, SLURM_PROCID=rank) for rank in "01"])
    assert read_checkpoint(tmp_path / "epoch_1.pth")["meta"]["iter"] == 3


@pytest.mark.parametrize("epochs", [1, 10])
def test_the_imagenet_recipe_keeps_its_shape_when_rescaled(tiny_data, tmp_path, epochs):
    config = read_config(
        "shufflenet_g2_x0.25_imagenet", {"image_size": 32, "work_dir": str(tmp_path), "train_dataloader.batch_size": 2}
    )
    set_epochs(config, epochs)
    trainer = prepare_training(config, str(tiny_data["classification"]))
    trainer.train()
    rates = trainer.message_hub.get_scalar("train/lr").data[0]
    assert len(rates) == 11 * epochs
    assert rates.max() == pytest.approx(0.5 * 2 / 1024)
    assert rates.argmax() <= 0.025 * len(rates) + 1
    assert rates[len(rates) // 2] == pytest.approx(rates.max() / 2, rel=0.2)
    assert rates[-1] < rates.max() / 20
    decays = {
        (p.ndim > 1, group["weight_decay"])
        for group in trainer.optim_wrapper.optimizer.param_groups
        for p in group["params"]
    }
    assert decays == {(True, 4e-5), (False, 0)}


def test_four_times_the_batch_doubles_a_small_data_detectors_rate(tiny_data, tmp_path):
    options = ["train_dataloader.batch_size=16", "optim_wrapper.optimizer.lr=0.001"]
    succeed(*train_arguments("detection", tiny_data["detection"], tmp_path, options=options))
    groups = read_checkpoint(tmp_path / "epoch_1.pth")["optimizer"]["param_groups"]
    assert {group["initial_lr"] for group in groups} == {0.002}


@pytest.mark.parametrize("task", TASKS)
def test_mixed_precision_tracks_fp32(task, tiny_data, tmp_path):
    losses = []
    for flag in ("--amp", "--no-amp"):
        succeed(*train_arguments(task, tiny_data[task], tmp_path / flag, flag))
        losses.append(read_checkpoint(tmp_path / flag / "epoch_1.pth")["meta"]["history"]["losses"][0][1])
    assert losses[0] == pytest.approx(losses[1], rel=0.1)
    assert (losses[0] != losses[1]) == torch.cpu._is_avx512_bf16_supported()


def test_scoring_leaves_no_worker_to_wait_for(trained):
    """Each would hold up the command's exit for five seconds."""
    before = set(multiprocessing.active_children())
    checkpoint = trained["classification"] / "best.pth"
    figures = evaluate(checkpoint, engine="torch", cfg_options={"test_dataloader.num_workers": 2})
    assert figures["accuracy/top1"] == read_checkpoint(checkpoint)["meta"]["metrics"]["accuracy/top1"]
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("batch", [21, 64])
def test_a_last_batch_of_one_and_a_set_smaller_than_a_batch(tiny_data, tmp_path, batch):
    arguments = train_arguments(
        "detection",
        tiny_data["detection"],
        tmp_path,
        options=[f"train_dataloader.batch_size={batch}", "fitted_anchors=0"],
    )
    succeed(*arguments)
    assert read_checkpoint(tmp_path / "epoch_1.pth")["meta"]["iter"] == 1


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_a_classifier_starts_the_other_tasks(task, trained, tiny_data, tmp_path):
    source = trained["classification"] / "best.pth"
    succeed(
        *train_arguments(
            task, tiny_data[task], tmp_path, "--pretrained", source, options=["model.backbone.frozen_stages=3"]
        )
    )
    before, after = weights_in(source), weights_in(tmp_path / "best.pth")
    backbone = [key for key in after if key.startswith("backbone.")]
    assert len(backbone) > 50
    assert all(after[key].equal(before[key]) for key in backbone)


@pytest.mark.parametrize(
    ("task", "last_layers"),
    [("classification", ("head.fc.",)), ("detection", ("cls_convs",)), ("segmentation", ("conv_seg",))],
)
def test_other_classes_reset_only_the_last_layers(task, last_layers, trained, tmp_path, capfd):
    data, source = (write_tiny_data(task, tmp_path / "data", names=("ant", "bee", "cow")), trained[task] / "best.pth")
    succeed(*train_arguments(task, data, tmp_path, "--load-from", source, options=["optim_wrapper.optimizer.lr=0"]))
    before, after = weights_in(source), weights_in(tmp_path / "best.pth")
    changed = [key for key in after if key.endswith("weight") and not after[key].equal(before[key])]
    assert changed
    assert all(any(part in key for part in last_layers) and ".conv." not in key for key in changed)
    assert "the last layers are reset" in capfd.readouterr().out


@pytest.mark.pictures
def test_the_best_checkpoint_curves_and_tensorboard(tiny_data, tmp_path):
    (tmp_path / "config.py").write_text(
        '_base_ = "shufflenet::classification/shufflenet_g2_custom.py"\n'
        'visualizer = dict(vis_backends=[dict(type="TensorboardVisBackend")])'
    )
    flags = train_arguments(
        "classification", tiny_data["classification"], tmp_path, epochs=4, options=["train_cfg.val_interval=1"]
    )[2:]
    succeed("train", tmp_path / "config.py", *flags)
    logged = EventAccumulator(os.fspath(next(tmp_path.rglob("events.*")))).Reload().Scalars("accuracy/top1")
    assert len(logged) == 4
    assert scores(tmp_path / "best.pth", tmp_path)["accuracy/top1"] == pytest.approx(
        max(event.value for event in logged)
    )
    assert Image.open(tmp_path / "curves.png").size == (900, 340)


@pytest.mark.parametrize(
    ("saving", "best", "files"),
    [
        ("", ("mIoU", 12), {"best"}),
        ("save_best='auto'", ("mIoU", 12), {"best"}),
        ("save_best='aAcc'", ("aAcc", 6), {"best"}),
        ("save_best='mIoU', rule='less'", ("mIoU", 6), {"best"}),
        ("save_best=['mIoU', 'aAcc']", ("mIoU", 12), {"best", "best_aAcc"}),
        ("save_best='mDice'", None, set()),
    ],
)
def test_the_named_figure_picks_the_best(saving, best, files, tiny_data, tmp_path, monkeypatch, capsys):
    figures = iter([dict(aAcc=90, mIoU=10), dict(aAcc=80, mIoU=20)])
    monkeypatch.setattr(IoUMetric, "compute_metrics", lambda self, results: next(figures))
    (tmp_path / "config.py").write_text(
        '_base_ = "shufflenet::segmentation/lite_shufflenet_g2_custom.py"\n'
        f"val_evaluator = dict(type='IoUMetric')\ndefault_hooks = dict(checkpoint=dict({saving}))"
    )
    options = ["train_cfg.val_interval=1"]
    flags = train_arguments("segmentation", tiny_data["segmentation"], tmp_path, epochs=2, options=options)[2:]
    assert run("train", tmp_path / "config.py", *flags) == (best is None)
    assert {path.stem for path in tmp_path.glob("best*.pth")} == files
    if best:
        assert f"Best validation {best[0]}" in capsys.readouterr().out
        assert read_checkpoint(tmp_path / "best.pth")["meta"]["iter"] == best[1]
    else:
        assert "no one of them is mDice" in capsys.readouterr().err


@pytest.mark.parametrize("task", TASKS)
def test_a_pretrained_backbone_moves_less_than_at_the_full_rate(task, checkpoints, tiny_data, tmp_path):
    start, moved = weights_in(checkpoints["classification"]), []
    name = next(key for key in start if key.startswith("backbone.stages.1") and start[key].ndim == 4)
    for folder, options in [("gentle", []), ("full", ["fine_tuning=None"])]:
        flags = "--pretrained", checkpoints["classification"]
        succeed(*train_arguments(task, tiny_data[task], tmp_path / folder, *flags, options=options))
        moved.append((weights_in(tmp_path / folder / "best.pth")[name] - start[name]).norm())
    assert 0 < moved[0] < moved[1] / 4
