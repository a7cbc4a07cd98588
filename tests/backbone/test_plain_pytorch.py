"""The backbone outside OpenMMLab: its geometry, and PyTorch's converters."""

import io
import re

import pytest
import timm
import torch
from torchvision.models.feature_extraction import create_feature_extractor

from shufflenet_backbone import ShuffleNet, accelerate
from shufflenet_backbone.errors import InputError
from tests.support import ROOT, assert_near, with_statistics

D8 = dict(strides=(2, 1, 1), dilations=(1, 2, 4))
VARIANTS = [dict(groups=3, widen_factor=0.25, with_se=True, **D8), dict(arch="v2", widen_factor=0.5, with_cp=True)]


@torch.no_grad()
@pytest.mark.parametrize("arch", ["v1", "v2"])
@pytest.mark.parametrize("geometry", [D8, dict(strides=(2, 2, 1), dilations=(1, 1, 2))])
def test_dilation_gives_the_usual_maps_more_densely(arch, geometry):
    usual = with_statistics(ShuffleNet(arch, widen_factor=0.5))
    dense = ShuffleNet(arch, widen_factor=0.5, **geometry)
    dense.eval().load_state_dict(usual.state_dict())
    images = torch.randn(1, 3, 97, 130)
    steps = [coarse // fine for coarse, fine in zip(usual.out_strides, dense.out_strides, strict=True)]
    assert steps[-1] == geometry["dilations"][-1]
    assert_near([output[..., ::step, ::step] for output, step in zip(dense(images), steps, strict=True)], usual(images))


@torch.no_grad()
@pytest.mark.parametrize(("arch", "channels"), [("v1", 1), ("v2", 6)])
def test_dilation_and_other_channel_counts_run_on_the_kernels(arch, channels):
    images = torch.randn(4, channels, 70, 90)
    backbone = with_statistics(ShuffleNet(arch, widen_factor=0.5, in_channels=channels, **D8), images)
    assert_near(accelerate(backbone, images)(images), backbone(images))


@pytest.mark.parametrize("option", [dict(strides=(1, 2, 1, 1)), dict(strides=2), dict(dilations=(0, 1, 1))])
def test_a_resnets_geometry_is_refused(option):
    with pytest.raises(InputError, match="three whole numbers"):
        ShuffleNet(**option)


def test_feature_info_answers_as_timms_does():
    theirs = timm.create_model("resnet10t", features_only=True, out_indices=(2, 3, 4), output_stride=8).feature_info
    backbone = ShuffleNet("v2", channels=(24, 128, 256, 512), **D8)
    for question in ("channels", "reduction"):
        for index in (None, -3, -1):
            assert getattr(backbone.feature_info, question)(index) == getattr(theirs, question)(index)
    assert [output.shape[1:3] for output in backbone(torch.randn(2, 3, 64, 64))] == [(128, 8), (256, 8), (512, 8)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("variant", VARIANTS)
def test_torchscript_fx_and_export_compute_the_same(variant):
    backbone = with_statistics(ShuffleNet(**variant))
    images = torch.randn(3, 3, 97, 130)
    sizes = dict(x=dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC))
    converted = [
        torch.fx.symbolic_trace(backbone),
        torch.export.export(backbone, (torch.randn(2, 3, 128, 96),), dynamic_shapes=sizes).module(),
    ]
    if hasattr(torch.jit, "script"):  # the latest PyTorch has removed it
        saved = io.BytesIO()
        torch.jit.save(torch.jit.script(backbone), saved)
        converted.append(torch.jit.load(io.BytesIO(saved.getvalue())))
    for model in converted:
        assert_near(model(images), backbone(images))
    extractor = create_feature_extractor(backbone, backbone.feature_info.module_name())
    for training in (False, True):
        assert_near(list(extractor.train(training)(images).values()), backbone.train(training)(images), 1e-3)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_examples_in_the_docs_run(tmp_path):
    from torchvision.models import shufflenet_v2_x0_5

    file = tmp_path / "weights.pth"
    torch.save(shufflenet_v2_x0_5().state_dict(), file)
    section = (ROOT / "docs/backbone.md").read_text().split("## In plain PyTorch")[1].split("\n## ")[0]
    code = "".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL))
    names = {}
    exec(code.replace('"torchvision_v2_x0.5"', repr(str(file))), names)
    assert [level.shape[1:] for level in names["pyramid"].values()] == [(96, side, side) for side in (28, 14, 7, 4)]
