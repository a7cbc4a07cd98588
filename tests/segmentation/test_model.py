import math

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from mmseg.models.losses import OhemCrossEntropy

from shufflenet_backbone.configs.files import shipped_configs
from shufflenet_backbone.graph.tracing import trace
from shufflenet_backbone.segmentation.loss import HardPixelLoss
from shufflenet_backbone.tasks.reading import read_config


@pytest.mark.parametrize("name", [name for name in shipped_configs() if name.startswith("lite")])
def test_the_decoder_is_under_a_quarter_of_the_encoder(name):
    init_default_scope("mmseg")
    model = MODELS.build(read_config(name).model).eval()
    whole = trace(model.network, (3, 512, 1024)).multiply_adds
    encoder = trace(model.backbone, (3, 512, 1024)).multiply_adds
    assert whole - encoder < encoder / 4


@pytest.mark.parametrize("size", [(1, 1), (33, 95)])
def test_the_head_takes_any_backbone_and_size(size):
    init_default_scope("mmseg")
    features = MODELS.build(dict(type="ResNet", depth=18, base_channels=8, stem_channels=8))
    features.eval()
    head = MODELS.build(dict(type="LiteHead", in_channels=(8, 16, 64), in_index=(0, 1, 3), num_classes=5)).eval()
    height, width = size
    logits = head(features(torch.randn(1, 3, height, width)))
    assert logits.shape == (1, 5, math.ceil(height / 4), math.ceil(width / 4))


@pytest.mark.parametrize("confidence", [2, 9])
def test_hard_pixel_loss_agrees_with_mmsegs(confidence):
    labels = torch.randint(0, 4, (2, 32, 32))
    logits = torch.randn(2, 4, 32, 32) + confidence * torch.nn.functional.one_hot(labels).permute(0, 3, 1, 2)
    labels[:, :4] = 255
    expected = OhemCrossEntropy(thres=0.7, min_kept=labels.numel() // 16)(logits, labels)
    assert HardPixelLoss()(logits, labels).item() == pytest.approx(expected.item(), rel=1e-4)
    assert HardPixelLoss()(logits, torch.full_like(labels, 255)) == 0
