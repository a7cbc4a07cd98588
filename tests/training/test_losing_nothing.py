import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
import torch
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from shufflenet_backbone.atomic import exclusively
from shufflenet_backbone.classification.metric import TopAccuracy
from shufflenet_backbone.tasks import transforms
from shufflenet_backbone.training import Trainer, checkpoints, runner
from shufflenet_backbone.training.curves import History
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from tests.forks import as_command, finish, fork
from tests.support import TASKS, run, succeed, train_arguments, weights_in


@HOOKS.register_module(force=True)
class Mishap(Hook):
    """At the given step: send this process a signal and its workers SIGTERM, or spoil the weights."""

    step, signal_number = -1, 0

    def before_train_iter(self, runner, **batch):
        if runner.iter == self.step and self.signal_number:
            os.kill(os.getpid(), self.signal_number)
            if workers := [str(child.pid) for child in multiprocessing.active_children()]:
                subprocess.run(["sh", "-c", "kill -TERM $@; sleep 0.3", "as_slurm_would", *workers], check=True)
        elif runner.iter == self.step:
            list(runner.model.parameters())[-1].data.fill_(torch.nan)


@pytest.fixture
def config_with_hooks(tmp_path):
    def arguments(task, data, folder, *flags, extra="", **options):
        (tmp_path / "config.py").write_text(
            f'_base_ = "shufflenet::{task}/{TASKS[task]}.py"\n'
            f'custom_hooks = [dict(type="EMAHook", momentum=0.1), dict(type="Mishap")]\n{extra}'
        )
        return ["train", tmp_path / "config.py", *train_arguments(task, data, folder, *flags, **options)[2:]]

    return arguments


def assert_same_run(first, second):
    first, second = read_checkpoint(first), read_checkpoint(second)
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)
    assert first["param_schedulers"] == second["param_schedulers"]
    assert first["meta"]["history"] == second["meta"]["history"]


@pytest.mark.parametrize(
    ("task", "number", "step"),
    [("detection", signal.SIGTERM, 8), ("classification", signal.SIGINT, 5), ("segmentation", signal.SIGTERM, 1)],
)
def test_a_signal_saves_and_resuming_is_exact(task, number, step, tiny_data, tmp_path, config_with_hooks, monkeypatch):
    extra = "model = dict(head=dict(dropout=0.3))" * (task == "classification")
    whole, broken = (
        config_with_hooks(task, tiny_data[task], tmp_path / name, "--resume", epochs=3, extra=extra)
        for name in ("whole", "broken")
    )
    succeed(*whole)
    with monkeypatch.context() as patch:
        patch.setattr(Mishap, "step", step)
        patch.setattr(Mishap, "signal_number", number)
        assert run(*broken) == 128 + number
    assert (tmp_path / f"broken/iter_{step + 1}.pth").exists()
    succeed(*broken, "train_dataloader.num_workers=2")
    assert_same_run(tmp_path / "whole/epoch_3.pth", tmp_path / "broken/epoch_3.pth")


def test_a_signal_to_every_process_saves(tiny_data, tmp_path, config_with_hooks, monkeypatch):
    options = ["train_dataloader.num_workers=1", "val_dataloader.num_workers=1", "train_cfg.val_interval=1"]
    monkeypatch.setattr(Mishap, "step", 8)
    monkeypatch.setattr(Mishap, "signal_number", signal.SIGTERM)
    arguments = config_with_hooks("classification", tiny_data["classification"], tmp_path, epochs=3, options=options)
    assert run(*arguments) == 128 + signal.SIGTERM
    assert (tmp_path / "iter_9.pth").exists()


def test_a_run_counted_in_steps_resumes_without_loading_earlier_batches(
    tiny_data, tmp_path, config_with_hooks, monkeypatch
):
    extra = """train_cfg = dict(_delete_=True, by_epoch=False, max_iters=12)
param_scheduler = [dict(type="PolyLR", by_epoch=False, end=12)]
default_hooks = dict(checkpoint=dict(interval=5, max_keep_ckpts=-1))
log_processor = dict(by_epoch=False)
train_dataloader = dict(sampler=dict(type="InfiniteSampler"))"""
    arguments = config_with_hooks(
        "classification", tiny_data["classification"], tmp_path / "run", "--resume", extra=extra
    )
    del arguments[arguments.index("--epochs") : arguments.index("--epochs") + 2]
    succeed(*arguments)
    (tmp_path / "run/iter_12.pth").rename(tmp_path / "whole.pth")
    read, real = [], transforms.decode
    monkeypatch.setattr(transforms, "decode", lambda path, **options: read.append(path) or real(path, **options))
    succeed(*arguments)
    assert sum("/train/" in path for path in read) == 2 * 4
    assert_same_run(tmp_path / "whole.pth", tmp_path / "run/iter_12.pth")


def run_slow_to_save(*arguments):
    """A slow disk gives a kill the time to land in a save."""
    os.fsync = lambda file: time.sleep(0.03)
    as_command(*arguments)


def test_twenty_kills_lose_nothing(tiny_data, tmp_path, config_with_hooks):
    options = dict(epochs=16, options=["train_dataloader.batch_size=11"])
    whole, broken = (
        config_with_hooks(
            "classification",
            tiny_data["classification"],
            tmp_path / name,
            "--resume",
            extra="custom_hooks.pop()",
            **options,
        )
        for name in ("whole", "broken")
    )
    folder, moments, progress, mid_save = tmp_path / "broken", random.Random(0), [0], 0
    for attempt in range(20):
        before = set(folder.glob(".*.partial"))
        (folder / "trained_config.py").unlink(missing_ok=True)
        process = fork(run_slow_to_save, *broken)
        while process.is_alive() and not (
            set(folder.glob(".*.partial")) - before if attempt % 2 else (folder / "trained_config.py").exists()
        ):
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.01 if attempt % 2 else 0.4))
        process.kill()
        process.join()
        mid_save += bool(set(folder.glob(".*.partial")) - before)
        steps = [read_checkpoint(path)["meta"]["iter"] for path in folder.glob("*.pth")]  # every one is whole
        progress.append(max(steps, default=0))
    assert progress == sorted(progress)
    assert mid_save
    for arguments in (whole, broken):
        finish(fork(as_command, *arguments))
    assert_same_run(tmp_path / "whole/epoch_16.pth", folder / "epoch_16.pth")


def test_a_damaged_newest_checkpoint_is_passed_over(trained, tmp_path):
    folder = shutil.copytree(trained["classification"], tmp_path / "run")
    assert checkpoints.newest(folder).name == "epoch_8.pth"
    (folder / "epoch_8.pth").write_bytes(b"")
    assert checkpoints.newest(folder).name == "epoch_7.pth"


def test_starting_again_keeps_the_earlier_checkpoints(trained, tiny_data, tmp_path):
    folder = shutil.copytree(trained["classification"], tmp_path / "run")
    earlier = {path.name: path.read_bytes() for path in folder.glob("*.pth")}
    succeed(*train_arguments("classification", tiny_data["classification"], folder, "--load-from", folder / "best.pth"))
    assert {path.name: path.read_bytes() for path in folder.glob("earlier_*/*.pth")} == earlier


def test_resuming_into_a_used_folder_keeps_its_checkpoints(trained, tiny_data, tmp_path):
    folder = shutil.copytree(trained["detection"], tmp_path / "run")
    earlier = {path.name: path.read_bytes() for path in folder.glob("*.pth")}
    flags = "--resume", trained["classification"] / "epoch_7.pth"
    succeed(*train_arguments("classification", tiny_data["classification"], folder, *flags, epochs=8))
    assert {path.name: path.read_bytes() for path in folder.glob("earlier_*/*.pth")} == earlier
    assert (folder / "best.pth").exists()


def test_a_loss_that_is_not_finite_stops_the_run(tiny_data, tmp_path, config_with_hooks, monkeypatch, capsys):
    monkeypatch.setattr(Mishap, "step", 7)
    assert run(*config_with_hooks("classification", tiny_data["classification"], tmp_path / "run", epochs=3)) == 1
    message = capsys.readouterr().err
    assert "nan at step 8" in message
    assert message.count(".png") == 4
    assert all(tensor.isfinite().all() for tensor in weights_in(checkpoints.newest(tmp_path / "run")).values())


def test_a_second_run_in_one_folder_is_refused(trained, tiny_data, tmp_path, capsys):
    folder = shutil.copytree(trained["classification"], tmp_path / "run")
    with exclusively(folder):
        assert run(*train_arguments("classification", tiny_data["classification"], folder)) == 1
    assert "is in use by another run" in capsys.readouterr().err
    assert sorted(path.name for path in folder.glob("*.pth")) == ["best.pth", "epoch_7.pth", "epoch_8.pth"]


def test_a_crash_in_validation_loses_no_training(trained, tiny_data, tmp_path, monkeypatch):
    arguments = train_arguments("classification", tiny_data["classification"], tmp_path, epochs=8)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(TopAccuracy, "compute_metrics", lambda *_: 1 / 0)
        run(*arguments, "default_hooks.checkpoint.interval=100")
    monkeypatch.setattr(Trainer, "call_hook", lambda self, name, **_: name != "before_train_iter" or pytest.fail(name))
    succeed("train", "--resume", tmp_path)
    torch.testing.assert_close(weights_in(tmp_path / "best.pth"), weights_in(trained["classification"] / "best.pth"))


def test_saving_counts_steps_when_asked_and_rotates_by_them(tiny_data, tmp_path, monkeypatch):
    def write_with_a_clock_that_runs_backwards(path, checkpoint):
        write_checkpoint(path, checkpoint)
        os.utime(path, (0, 1000 - checkpoint["meta"]["iter"]))

    monkeypatch.setattr(runner, "write_checkpoint", write_with_a_clock_that_runs_backwards)
    saving = [f"default_hooks.checkpoint.{each}" for each in ("by_epoch=False", "interval=4", "max_keep_ckpts=3")]
    succeed(*train_arguments("classification", tiny_data["classification"], tmp_path, epochs=3, options=saving))
    # An epoch has six steps.
    assert sorted(path.stem for path in tmp_path.glob("*.pth")) == ["best", "epoch_2", "epoch_3", "iter_16"]


@pytest.mark.parametrize("task", TASKS)
def test_files_damaged_during_a_run_are_named_and_passed_over(task, tiny_data, tmp_path, monkeypatch, capfd):
    data, train, scored = shutil.copytree(tiny_data[task], tmp_path / "data"), Trainer.train, []

    def damaging(self):
        for file in [*data.rglob("train3.png"), *data.rglob("val3.png")]:
            file.write_bytes(file.read_bytes()[:60] + bytes(20) + file.read_bytes()[80:])
        return train(self)

    monkeypatch.setattr(Trainer, "train", damaging)
    monkeypatch.setattr(
        BaseMetric,
        "evaluate",
        lambda self, size, real=BaseMetric.evaluate: scored.append(len(self.results)) or real(self, size),
    )
    succeed(*train_arguments(task, data, tmp_path, epochs=2))
    log = capfd.readouterr().out
    assert (log.count("train3.png: is truncated or damaged"), log.count("val3.png: is trunc"), scored) == (1, 1, [9])


def test_when_the_data_goes_the_run_is_saved(tiny_data, tmp_path, monkeypatch, capsys):
    data, record = shutil.copytree(tiny_data["classification"], tmp_path / "data"), History.add_loss
    monkeypatch.setattr(
        History,
        "add_loss",
        lambda self, step, *rest: record(self, step, *rest) or (step == 3 and data.rename(tmp_path / "moved")),
    )
    assert run(*train_arguments("classification", data, tmp_path)) == 1
    assert "iter_3.pth; add --resume" in capsys.readouterr().err
    succeed("train", "--resume", tmp_path, "--data-root", tmp_path / "moved")
