"""Checks that need a GPU, so pytest runs them only by name. See docs/development.md."""

import copy

import numpy as np
import pytest
import timm
import torch

from shufflenet_backbone import Predictor, ShuffleNet
from shufflenet_backbone.training.replay import ReplayedForward
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_backbone.weights.variants import FILTERS as STEM
from tests.compat.test_stock_configs import STOCK, TRIANGLE, stock_config
from tests.support import CONFIGS, assert_near, scores, succeed, train_arguments, weights_in, write_yolo_photos


@pytest.mark.parametrize("groups", [2, 3, 8])
def test_gradients_equal_a_cpus(groups):
    on_cpu, images = ShuffleNet(groups=groups, widen_factor=0.5).double(), torch.randn(4, 3, 64, 64).double()
    on_gpu = copy.deepcopy(on_cpu).cuda()
    for model, batch in ((on_cpu, images), (on_gpu, images.cuda())):
        sum((level - 1).square().mean() for level in model(batch)).backward()
    found, wanted = ([weight.grad.cpu() for weight in model.parameters()] for model in (on_gpu, on_cpu))
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("options", [{}, dict(arch="v2", frozen_stages=1), dict(with_cp=True, with_se=True)])
def test_replayed_training_equals_eager(options, amp):
    torch.backends.cudnn.deterministic = True
    eager = ShuffleNet(widen_factor=0.5, **options).cuda().to(memory_format=torch.channels_last)
    replayed = copy.deepcopy(eager)
    replayed.forward = ReplayedForward(replayed, batch_size=8)
    batches = [torch.randn(count, 64, 96, 3, device="cuda").permute(0, 3, 1, 2) for count in (8, 8, 8, 5, 8, 8)]
    for model in (eager, replayed):
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        for step, batch in enumerate(batches):
            with torch.autocast("cuda", enabled=amp):
                loss = sum((level.float() - 1).square().mean() for level in model(batch))
            (100 * loss).backward()
            if step % 2:  # gradients gather over two steps
                optimizer.step()
                optimizer.zero_grad()
    assert replayed.forward.recording is not None
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict())


WORKERS = ["train_dataloader.num_workers=1", "val_dataloader.num_workers=0", "test_dataloader.num_workers=0"]
NARROW_V2 = ["model.backbone.arch=v2", "model.backbone.widen_factor=0.5"]
MODELS = {task: (task, config, []) for task, config in CONFIGS.items()} | dict(
    anchorfree=("detection", "anchorfree_shufflenet_g2_custom", []),
    nanodet=("detection", "nanodet_shufflenet_v2_custom", [*NARROW_V2, "load_from=None", "mosaic=0.5"]),
    dilated=(
        "segmentation",
        CONFIGS["segmentation"],
        ["model.backbone.strides=(2,1,1)", "model.backbone.dilations=(1,2,4)"],
    ),
    grey=("classification", CONFIGS["classification"], [*NARROW_V2, "model.backbone.in_channels=1"]),
)


@pytest.mark.parametrize("name", MODELS)
def test_a_run_resumes_agrees_with_a_cpu_and_fine_tunes_for_int8(name, tiny_data, tmp_path):
    task, config, options = MODELS[name]

    def train(folder, *flags, epochs=6):
        arguments = train_arguments(task, tiny_data[task], folder, *flags, epochs=epochs, options=WORKERS + options)
        succeed("train", config, *arguments[2:])

    train(tmp_path, "--amp")
    (tmp_path / "epoch_6.pth").unlink()
    train(tmp_path, "--amp", "--resume")
    assert weights_in(tmp_path / "epoch_6.pth")["backbone.stages.0.conv.norm.num_batches_tracked"] > 0
    assert scores(tmp_path / "best.pth", tmp_path)

    model, pixels = Predictor(tmp_path / "best.pth").model, torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    on_the_gpu = torch.utils._pytree.tree_map(torch.Tensor.cpu, model.scores(pixels.cuda()))
    assert_near(on_the_gpu, model.cpu().scores(pixels), tolerance=0.02)  # cuDNN multiplies in TF32

    train(tmp_path / "qat", "--qat", "--load-from", tmp_path / "best.pth", epochs=2)
    before, after = (weights_in(tmp_path / name)[STEM] for name in ("best.pth", "qat/epoch_2.pth"))
    assert not before.equal(after)
    assert "int8" in read_checkpoint(tmp_path / "qat/best.pth")["meta"]


@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_a_teacher_is_learnt_from(task, tiny_data, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))
    np.save(file := tmp_path / "teacher.npy", np.random.rand(46, 200))
    teacher = "resnet10t" if task == "classification" else file
    succeed(
        *train_arguments(task, tiny_data[task], tmp_path, "--amp", "--teacher", teacher, epochs=10, options=WORKERS)
    )
    _, losses = zip(*read_checkpoint(tmp_path / "epoch_10.pth")["meta"]["history"]["losses"], strict=True)
    assert np.mean(losses[-6:]) < np.mean(losses[:6])
    assert any(key.startswith("distillation.") for key in weights_in(tmp_path / "best.pth"))


@pytest.mark.parametrize("name", STOCK)
def test_stock_recipes_train_in_mixed_precision(name, tiny_data, tmp_path):
    data = tiny_data["segmentation"] if name == "deeplab" else write_yolo_photos(tmp_path / "data", TRIANGLE)
    length = ["--cfg-options", "train_cfg.max_iters=3"] if name == "deeplab" else ["--epochs", 3]
    succeed(
        "train", stock_config(name, tmp_path), "--data-root", data, "--work-dir", tmp_path / "run", "--amp", *length
    )
    assert scores(tmp_path / "run/best.pth", tmp_path / "report")
