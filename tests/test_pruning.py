import copy
import re
import shlex
import shutil

import pytest
import torch

from shufflenet_backbone import Predictor, ShuffleNet, accelerate, prune
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.graph.tracing import trace
from tests.support import TASKS, assert_near, run, scores, succeed, train_arguments, with_statistics

VARIANTS = [*(dict(groups=g) for g in (1, 2, 3, 4, 8)), dict(groups=3, shuffle=False, with_se=True), dict(arch="v2")]


@torch.no_grad()
@pytest.mark.parametrize(("options", "inverse"), [*((each, False) for each in VARIANTS), (dict(groups=8), True)])
def test_a_pruned_network_is_the_original_with_channels_zeroed(options, inverse):
    model, images, macs = ShuffleNet(**options), torch.randn(2, 3, 45, 64), 0.5 + torch.rand(1).item() / 3
    for unit, width in zip(model.units, model.bottlenecks, strict=True) if inverse else ():  # as Megvii's weights are
        unit.shuffle.load_state_dict(dict(saved_groups=torch.tensor(width // 8)))
    zeroed = copy.deepcopy(with_statistics(model))
    smaller = prune(model, images, macs)
    for old, new in zip(zeroed.units, smaller.units, strict=True):
        gone = ~torch.isin(old.depthwise.norm.bias, new.depthwise.norm.bias)  # random, so they identify channels
        old.depthwise.norm.weight[gone] = old.depthwise.norm.bias[gone] = 0
    assert_near(smaller(images), zeroed(images))
    counts = [trace(each, images.shape[1:]).multiply_adds for each in (smaller, model)]
    assert macs - 0.1 < counts[0] / counts[1] <= macs

    rebuilt = ShuffleNet(**options, bottlenecks=smaller.bottlenecks).eval()
    rebuilt.load_state_dict(smaller.state_dict())
    assert_near(accelerate(rebuilt, images)(images), zeroed(images))


@torch.no_grad()
def test_channels_that_do_nothing_go_first():
    model, images = with_statistics(ShuffleNet("v2")), torch.randn(1, 3, 32, 32)
    for unit in model.units:
        unit.expand.conv.weight[:, ::2] = 0
    assert_near(prune(model, images, 0.7)(images), model(images))


@pytest.mark.parametrize(("macs", "message"), [(0, "above 0"), (0.01, "no less than")])
def test_an_impossible_share_is_refused(macs, message):
    with pytest.raises(InputError, match=message):
        prune(ShuffleNet(widen_factor=0.25), torch.zeros(1, 3, 32, 32), macs)


def test_the_least_share_that_is_offered_works():
    model, images = ShuffleNet(widen_factor=0.25), torch.zeros(1, 3, 32, 32)
    with pytest.raises(InputError) as refusal:
        prune(model, images, 0.01)
    least = float(re.search(r"0\.\d+", str(refusal.value))[0])
    assert sum(prune(model, images, least).bottlenecks) < sum(model.bottlenecks) / 4


@pytest.mark.parametrize("task", TASKS)
def test_a_pruned_checkpoint_is_like_any_other(task, trained, tiny_data, tmp_path, capsys):
    checkpoint, pruned = shutil.copy(trained[task] / "best.pth", tmp_path), tmp_path / "pruned.pth"
    assert [run("prune", checkpoint, "--macs", 0.85) for _ in range(2)] == [0, 1]
    stored = [torch.load(file)["meta"]["config"]["model"].get("test_cfg") for file in (checkpoint, pruned)]
    assert stored[0] == stored[1]
    assert (
        prune(model := Predictor(checkpoint).model, torch.zeros(1, 3, 64, 64), 1).backbone.bottlenecks
        == model.backbone.bottlenecks
    )
    widths = Predictor(pruned).model.backbone.bottlenecks
    assert sum(widths) < sum(Predictor(checkpoint).model.backbone.bottlenecks)
    assert scores(pruned, tmp_path, "--precision", "int8")
    succeed(*train_arguments(task, tiny_data[task], tmp_path / "tuned", "--load-from", pruned))
    assert Predictor(tmp_path / "tuned/best.pth").model.backbone.bottlenecks == widths
    if task == "classification":  # another task refuses it, with the options that make it fit
        other_task = train_arguments("segmentation", tiny_data["segmentation"], tmp_path, "--pretrained", pruned)
        assert run(*other_task) == 1
        succeed(*other_task, *shlex.split(capsys.readouterr().err.partition("--cfg-options")[2]))
    for format in ("onnx", "ncnn", "native"):
        succeed("export", tmp_path / "tuned/best.pth", "--format", format, "--out", tmp_path / format)
