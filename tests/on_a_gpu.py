"""Checks that need a GPU, so pytest runs them only by name. See docs/development.md."""

import copy

import pytest
import torch

from shufflenet_backbone import Predictor, ShuffleNet
from shufflenet_backbone.training.replay import ReplayedForward
from tests.support import TASKS, assert_near, scores, succeed, train_arguments, weights_in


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


@pytest.mark.parametrize("task", TASKS)
def test_a_run_resumes_and_its_model_agrees_with_a_cpu(task, tiny_data, tmp_path):
    options = ["train_dataloader.num_workers=1", "val_dataloader.num_workers=0", "test_dataloader.num_workers=0"]
    succeed(*train_arguments(task, tiny_data[task], tmp_path, "--amp", epochs=6, options=options))
    (tmp_path / "epoch_6.pth").unlink()
    succeed(*train_arguments(task, tiny_data[task], tmp_path, "--amp", "--resume", epochs=6, options=options))
    assert weights_in(tmp_path / "epoch_6.pth")["backbone.stages.0.conv.norm.num_batches_tracked"] == 6 * 6
    assert scores(tmp_path / "best.pth", tmp_path)

    model, pixels = Predictor(tmp_path / "best.pth").model, torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    on_the_gpu = torch.utils._pytree.tree_map(torch.Tensor.cpu, model.scores(pixels.cuda()))
    assert_near(on_the_gpu, model.cpu().scores(pixels), tolerance=0.02)  # cuDNN multiplies in TF32
