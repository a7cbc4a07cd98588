import shutil

import pytest
import torch
from torch import nn

from shufflenet_backbone import ShuffleNet, accelerate
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.graph.equalising import equalised
from shufflenet_backbone.graph.quantising import Quantisation
from shufflenet_backbone.graph.reference import run_graph
from tests.kernels.networks import random_layers
from tests.support import assert_near, scores, with_statistics


def errors(actual, expected):
    actual, expected = (
        torch.cat([leaf.flatten() for leaf in torch.utils._pytree.tree_leaves(each)]) for each in (actual, expected)
    )
    return (actual - expected).abs() / expected.square().mean().sqrt()


def check_against_simulation(model, images, loudness):
    fast = accelerate(model, images, "int8", calibration=[images])
    graph, louder = fast.graph_for(images), images * loudness
    simulated = run_graph(graph, louder, Quantisation(graph, fast.statistics))
    computed = fast(louder)
    # A value that lands on a tie may round either way, and then moves the few results that depend on it.
    assert (errors(computed, simulated) < 1e-4).float().mean() > 0.9
    assert errors(computed, simulated).mean() < errors(model(louder), simulated).mean() / 20
    if loudness == 1:
        assert errors(fast(images), model(images)).mean() < 0.1


@torch.no_grad()
@pytest.mark.parametrize("loudness", [1, 20], ids=["calibrated", "saturating"])
@pytest.mark.parametrize("seed", range(6))
def test_random_layers_match_the_simulation(instruction_set, seed, loudness):
    check_against_simulation(*random_layers(seed), loudness)


@torch.no_grad()
@pytest.mark.parametrize("loudness", [1, 20], ids=["calibrated", "saturating"])
@pytest.mark.parametrize("options", [dict(groups=3), dict(groups=8, with_se=True), dict(arch="v2")])
def test_a_stage_matches_the_simulation(instruction_set, options, loudness):
    model = with_statistics(ShuffleNet(widen_factor=0.5, out_indices=(0, 1), **options))
    check_against_simulation(model, torch.randn(8, 3, 24, 37), loudness)


@torch.no_grad()
def test_the_unquantised_simulation_is_the_network_equalised_or_not():
    model, images = with_statistics(ShuffleNet(widen_factor=0.5, with_se=True)), torch.randn(2, 3, 50, 70)
    fast = accelerate(model, images, "int8", calibration=[images])
    graph = fast.graph_for(images)
    for each in (graph, equalised(graph, fast.statistics.high - fast.statistics.low)[0]):
        assert_near(run_graph(each, images), model(images))


@pytest.mark.parametrize("calibration", [None, [], [torch.ones(3, 8, 8)], [torch.full((1, 3, 8, 8), torch.nan)]])
def test_bad_calibration_is_refused(calibration):
    with pytest.raises(InputError, match="calibration"):
        accelerate(nn.Conv2d(3, 4, 1), torch.ones(1, 3, 8, 8), "int8", calibration=calibration)


def test_real_weights_lose_under_one_and_a_half_points(real_data, tmp_path):
    weights = shutil.copy(real_data / "weights/torchvision_shufflenet_v2_x0_5_fp16.pth", tmp_path)
    flags = ("--data-root", real_data / "imagenet_val500", "--calibration-root", real_data / "imagenette96/train")
    assert (
        scores(["shufflenet_v2_x0.5_imagenet", weights], tmp_path, *flags, "--precision", "int8")["accuracy/top1"]
        >= 60.4 - 1.5
    )
