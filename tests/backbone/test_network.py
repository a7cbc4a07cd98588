import copy
import itertools
import math

import pytest
import torch
import torch.utils.flop_counter
from mmengine.registry import MODELS, DefaultScope

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.backbone import channel_shuffle
from shufflenet_backbone.classification.model import ShuffleClassifier
from shufflenet_backbone.graph.tracing import trace
from tests.support import with_statistics


def classifier(**backbone):
    return ShuffleClassifier(dict(type="ShuffleNet", **backbone), dict(num_classes=1000)).eval()


def million_multiply_adds(model):
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        model.network(torch.zeros(1, 3, 224, 224))
    return counter.get_total_flops() / 2e6


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_shuffle_deals_the_groups_out_in_turn(layout):
    letters = torch.tensor(list(b"ABCDEF")).view(1, 6, 1, 1).expand(2, 6, 3, 3).contiguous(memory_format=layout)
    shuffled = channel_shuffle(letters, 3)
    assert bytes(shuffled[1, :, 2, 1].tolist()) == b"ACEBDF"
    assert shuffled.is_contiguous(memory_format=layout)


@pytest.mark.parametrize(
    ("groups", "first_stage", "multiply_adds", "parameters"),
    [
        (1, 144, 143, 1531936),
        (2, 200, 140, 1733848),
        (3, 240, 137, 1865728),
        (4, 272, 133, 1968344),
        (8, 384, 137, 2434768),
    ],
)
def test_the_papers_table(groups, first_stage, multiply_adds, parameters):
    model = classifier(groups=groups)
    assert model.backbone.channels == (24, first_stage, 2 * first_stage, 4 * first_stage)
    assert million_multiply_adds(model) == pytest.approx(multiply_adds, abs=1.5)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters


@pytest.mark.parametrize(
    ("options", "multiply_adds"),
    [(dict(widen_factor=1.5), 292), (dict(widen_factor=2), 524), (dict(widen_factor=2, with_se=True), 527)],
)
def test_the_papers_wider_networks(options, multiply_adds):
    assert million_multiply_adds(classifier(groups=3, **options)) == pytest.approx(multiply_adds, rel=0.015)


def test_every_variant_reports_its_outputs_at_odd_sizes():
    for groups, widen_factor in itertools.product((1, 2, 3, 4, 8), (0.25, 0.33, 0.5, 1, 1.5, 2)):
        model = ShuffleNet(groups=groups, widen_factor=widen_factor, out_indices=(0, 1, 2, 3)).eval()
        height, width = torch.randint(17, 70, (2,)).tolist()
        outputs = model(torch.randn(1, 3, height, width))
        expected = [
            (1, channels, math.ceil(height / stride), math.ceil(width / stride))
            for channels, stride in zip(model.out_channels, (4, 8, 16, 32), strict=True)
        ]
        assert [output.shape for output in outputs] == expected
        assert model.out_strides == (4, 8, 16, 32)


@pytest.mark.parametrize(("shuffle", "groups_reached"), [(True, 3), (False, 1)])
def test_only_shuffle_lets_groups_mix(shuffle, groups_reached):
    unit = ShuffleNet(groups=3, shuffle=shuffle).eval().stages[1][1]
    x = torch.rand(1, 240, 4, 4, requires_grad=True)
    unit(x)[:, :80].sum().backward()
    assert x.grad.view(3, -1).any(1).sum() == groups_reached


@pytest.mark.parametrize("arch", ["v1", "v2"])
@pytest.mark.parametrize("frozen", [-1, 0, 2, 3])
def test_freezing_holds_weights_and_statistics_from_construction(arch, frozen):
    model = ShuffleNet(arch, widen_factor=0.5, frozen_stages=frozen)
    before = copy.deepcopy(model.state_dict())
    model(torch.randn(2, 3, 64, 64))
    model.eval().train()(torch.randn(2, 3, 64, 64))
    moved = {int(key.split(".")[1]) for key, value in model.state_dict().items() if not value.equal(before[key])}
    trained = {int(key.split(".")[1]) for key, value in model.named_parameters() if value.requires_grad}
    assert moved == trained == set(range(frozen + 1, 4))


def test_norm_eval_holds_statistics_alone():
    model = ShuffleNet(widen_factor=0.25, norm_eval=True).train()
    model(torch.randn(2, 3, 64, 64))[-1].sum().backward()
    norm = model.stages[2][0].reduce.norm
    assert not norm.running_mean.any()
    assert norm.weight.grad.any()


def values_saved_in_a_step(model, images):
    """Run both passes, and return how many values the forward pass kept for the backward one."""
    sizes = []

    def record(tensor):
        sizes.append(tensor.numel())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        loss = sum(output.square().mean() for output in model(images))
    loss.backward()
    return sum(sizes)


@pytest.mark.parametrize("options", [dict(frozen_stages=0), dict(arch="v2", with_se=True)])
def test_with_cp_changes_neither_gradients_nor_statistics(options):
    plain = ShuffleNet(widen_factor=0.5, **options)
    recomputed = ShuffleNet(widen_factor=0.5, with_cp=True, **options)
    recomputed.load_state_dict(plain.state_dict())
    images = torch.randn(2, 3, 64, 64)
    plain_count = values_saved_in_a_step(plain, images)
    recomputed_count = values_saved_in_a_step(recomputed, images)
    torch.testing.assert_close(recomputed.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in recomputed.parameters()], [p.grad for p in plain.parameters()])
    assert recomputed_count < plain_count / 2


@pytest.mark.parametrize(
    ("options", "layer"),
    [
        (dict(norm_cfg=dict(type="SyncBN")), torch.nn.SyncBatchNorm),
        (dict(norm_cfg=dict(type="GN", num_groups=32)), torch.nn.GroupNorm),
        (dict(act_cfg=dict(type="HSwish")), torch.nn.Hardswish),
    ],
)
def test_norm_and_activation_configs_reach_every_layer(options, layer):
    model = ShuffleNet(**options).eval()
    kinds = {type(module) for module in model.modules()}
    assert layer in kinds
    assert (torch.nn.ReLU if "act_cfg" in options else torch.nn.BatchNorm2d) not in kinds
    assert model(torch.randn(1, 3, 32, 32))[-1].isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(groups=5), "1, 2, 3, 4, 8"),
        (dict(arch="v3"), "'v1', 'v2'"),
        (dict(widen_factor=3), "0.25 to 2"),
        (dict(arch="v2", widen_factor=0.75), "0.5, 1.0, 1.5, 2.0"),
        (dict(out_indices=(2, 4)), "0, 1, 2, 3"),
        (dict(out_indices=(3, 1)), "rising"),
        (dict(frozen_stages=4), "-1, 0, 1, 2, 3"),
        (dict(norm_cfg=dict(type="LN")), "'SyncBN', 'GN'"),
        (dict(act_cfg=dict(type="relu")), "'ReLU'"),
        (dict(channels=(24, 100, 200, 400)), "multiples"),
    ],
)
def test_bad_arguments_list_the_valid_values(options, message):
    with pytest.raises(ValueError, match=message):
        ShuffleNet(**options)


@pytest.mark.parametrize("scope", ["mmdet", "mmseg", "mmpretrain"])
def test_the_bare_name_builds_under_each_scope(scope):
    registry = pytest.importorskip(f"{scope}.registry").MODELS
    with DefaultScope.overwrite_default_scope(scope):
        assert type(registry.build(dict(type="ShuffleNet"))) is ShuffleNet
        assert type(MODELS.build(dict(type="ShuffleNet"))) is ShuffleNet


@pytest.mark.parametrize("options", [{}, dict(arch="v2", with_se=True)])
def test_torch_compile_takes_it_as_one_graph(options):
    model = with_statistics(ShuffleNet(widen_factor=0.5, out_indices=(1,), **options)).train()
    images = torch.randn(2, 3, 128, 128).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(
        torch.compile(model, fullgraph=True, backend="eager")(images), model(images), rtol=1e-3, atol=1e-3
    )


def test_the_traced_count_of_multiply_adds_agrees_with_pytorchs():
    model = classifier(arch="v2")
    assert trace(model.network, (3, 224, 224)).multiply_adds / 1e6 == pytest.approx(million_multiply_adds(model))
