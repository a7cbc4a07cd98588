"""Each publisher's own network is the judge of what its weights mean."""

import zipfile
from pathlib import Path

import mmpretrain
import pytest
import torch
import torchvision
from mmengine import Config
from mmengine.registry import init_default_scope
from mmpretrain.models import ShuffleNetV1, ShuffleNetV2
from pytorchcv.model_provider import get_model
from torch import nn

from shufflenet_backbone import Predictor, ShuffleNet, load_backbone
from shufflenet_backbone.classification.model import ShuffleClassifier
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.tasks.pixel_model import Normalize
from tests.support import assert_near, python, scores, succeed, with_statistics

PIXELS = torch.randint(0, 256, (3, 3, 224, 224), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
NORMALISED = Normalize({})(PIXELS)


def pretrained(file, **options):
    return dict(type="Pretrained", checkpoint=str(file), **options)


def loaded_classifier(content, folder, **backbone):
    torch.save(content, folder / "file.pth")
    model = ShuffleClassifier(
        dict(type="ShuffleNet", **backbone), dict(num_classes=1000), init_cfg=pretrained(folder / "file.pth")
    )
    model.init_weights()
    return model.eval()


class MegviiStyle(nn.Module):
    """Megvii's tensor names and wiring, with its shuffle as an explicit list of channels."""

    def __init__(self, groups, channels):
        super().__init__()

        def layer(inputs, outputs, kernel=1, stride=1, groups=1):
            conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
            return conv, nn.BatchNorm2d(outputs)

        self.groups = groups
        self.features = nn.ModuleList()
        self.first_conv = nn.Sequential(*layer(3, channels[0], 3, 2))
        before = channels[0]
        for width in [channels[1]] * 4 + [channels[2]] * 8 + [channels[3]] * 4:
            widens = width != before
            bottleneck = width // 4
            reduce = layer(before, bottleneck, groups=groups if len(self.features) else 1)
            depthwise = layer(bottleneck, bottleneck, 3, stride=2 if widens else 1, groups=bottleneck)
            expand = layer(bottleneck, width - before if widens else width, groups=groups)
            unit = nn.Module()
            unit.branch_main_1 = nn.Sequential(*reduce, nn.ReLU(), *depthwise)
            unit.branch_main_2 = nn.Sequential(*expand)
            self.features.append(unit)
            before = width
        self.classifier = nn.Sequential(nn.Linear(before, 1000, bias=False))

    def forward(self, x):
        x = torch.max_pool2d(self.first_conv(x).relu(), 3, 2, 1)
        for unit in self.features:
            branch = unit.branch_main_1(x)
            order = sorted(range(branch.shape[1]), key=lambda channel: channel % self.groups)
            branch = unit.branch_main_2(branch[:, order])
            if x.shape == branch.shape:
                x = (x + branch).relu()
            else:
                x = torch.cat([nn.AvgPool2d(3, 2, 1)(x), branch.relu()], 1)
        return self.classifier(x.mean((2, 3)))


@pytest.mark.parametrize(
    ("name", "groups", "width"), [("g1_wd4", 1, 0.25), ("g2_w1", 2, 1), ("g3_w3d4", 3, 0.75), ("g8_w1", 8, 1)]
)
def test_pytorchcv(tmp_path, name, groups, width):
    theirs = with_statistics(get_model(f"shufflenet_{name}"), NORMALISED)
    ours = loaded_classifier(theirs.state_dict(), tmp_path, groups=groups, widen_factor=width)
    assert_near(ours(PIXELS), theirs(NORMALISED))


@pytest.mark.parametrize("backbone", [dict(groups=3), dict(groups=8), dict(arch="v2")])
def test_mmpretrain(tmp_path, backbone):
    v1 = "groups" in backbone
    body = ShuffleNetV1(out_indices=(0, 1, 2), **backbone) if v1 else ShuffleNetV2(out_indices=(0, 1, 2, 3))
    theirs = nn.ModuleDict(dict(backbone=body))
    with_statistics(nn.Sequential(body), NORMALISED)
    features = body(NORMALISED)
    theirs["head"] = nn.ModuleDict(dict(fc=nn.Linear(features[-1].shape[1], 1000)))
    ours = loaded_classifier(dict(state_dict=theirs.state_dict()), tmp_path, **backbone)
    assert_near(ours(PIXELS), theirs["head"]["fc"](features[-1].mean((2, 3))))
    alone = ShuffleNet(**backbone, init_cfg=pretrained(tmp_path / "file.pth"))
    alone.init_weights()
    assert_near(alone.eval()(NORMALISED), features[:3])


@pytest.mark.parametrize("width", [0.5, 2.0])
def test_torchvision(tmp_path, width):
    theirs = with_statistics(torchvision.models.get_model(f"shufflenet_v2_x{width}".replace(".", "_")), NORMALISED)
    ours = loaded_classifier(theirs.state_dict(), tmp_path, arch="v2", widen_factor=width)
    assert_near(ours(PIXELS), theirs(NORMALISED))


@pytest.mark.parametrize(("groups", "channels"), [(3, (24, 360, 720, 1440)), (8, (16, 192, 384, 768))])
def test_megvii_takes_raw_bgr_and_survives_saving(tmp_path, groups, channels):
    raw = PIXELS.flip(1).float()
    theirs = with_statistics(MegviiStyle(groups, channels), raw)
    content = dict(state_dict={f"module.{key}": value for key, value in theirs.state_dict().items()})
    ours = loaded_classifier(content, tmp_path, groups=groups, channels=channels)
    assert_near(ours(PIXELS), theirs(raw))
    reloaded = ShuffleClassifier(dict(type="ShuffleNet", groups=groups, channels=channels), dict(num_classes=1000))
    reloaded.load_state_dict(ours.state_dict())
    assert_near(reloaded.eval()(PIXELS), theirs(raw))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (dict(groups=3, widen_factor=0.5), r"arch='v1', groups=3, widen_factor=0.5\)"),
        (dict(arch="v2"), "arch='v2', widen_factor=1.0"),
        (dict(out_indices=(1, 2)), r"out_indices=\(0, 1, 2\)"),
        (dict(with_se=True), "with_se=True"),
        (dict(shuffle=False), "shuffle=False"),
        (dict(channels=(16, 200, 400, 800)), r"channels=\(16, 200, 400, 800\)"),
    ],
)
def test_another_variant_is_an_error_that_names_it(tmp_path, saved, message):
    torch.save(ShuffleNet(**saved).state_dict(), tmp_path / "file.pth")
    with pytest.raises(InputError, match=message):
        ShuffleNet(init_cfg=pretrained(tmp_path / "file.pth")).init_weights()


def test_any_prefix_is_found_and_loading_comes_last_in_a_list(tmp_path):
    source = ShuffleNet(widen_factor=0.25)
    torch.save(source.state_dict(prefix="student.encoder."), tmp_path / "file.pth")
    steps = [pretrained(tmp_path / "file.pth", prefix="wrong."), dict(type="Constant", layer="Conv2d", val=1)]
    model = ShuffleNet(widen_factor=0.25, init_cfg=steps)
    model.init_weights()
    torch.testing.assert_close(model.state_dict(), source.state_dict())


def test_one_of_two_backbones_must_be_named(tmp_path):
    both = torch.nn.ModuleDict({name: ShuffleNet(widen_factor=0.25) for name in ("teacher", "student")})
    torch.save(both.state_dict(), tmp_path / "file.pth")
    with pytest.raises(InputError, match=r"several backbones.*student\."):
        ShuffleNet(widen_factor=0.25, init_cfg=pretrained(tmp_path / "file.pth", prefix="studnet.")).init_weights()
    model = ShuffleNet(widen_factor=0.25, init_cfg=pretrained(tmp_path / "file.pth", prefix="student."))
    model.init_weights()
    torch.testing.assert_close(model.state_dict(), both["student"].state_dict())


def test_another_network_is_refused(tmp_path):
    torch.save(torchvision.models.squeezenet1_1().state_dict(), tmp_path / "file.pth")
    with pytest.raises(InputError, match="holds no ShuffleNet"):
        ShuffleNet(init_cfg=pretrained(tmp_path / "file.pth")).init_weights()


def test_real_weights_score_as_in_torchvision(real_data, tmp_path):
    model = ["shufflenet_v2_x0.5_imagenet", real_data / "weights/torchvision_shufflenet_v2_x0_5_fp16.pth"]
    found = scores(model, tmp_path, "--data-root", real_data / "imagenet_val500")
    assert found.pop("accuracy/top1_stderr") == pytest.approx((60.4 * 39.6 / 500) ** 0.5, rel=0.01)
    assert found == pytest.approx({"accuracy/top1": 60.4, "accuracy/top5": 83.2})


def test_a_checkpoint_of_mmpretrains_works_wherever_ours_do(tiny_data, tmp_path):
    config = Config.fromfile(
        Path(mmpretrain.__file__).with_name(".mim") / "configs/shufflenet_v2/shufflenet-v2-1x_16xb64_in1k.py"
    )
    config.model.head.num_classes = 3
    config.model.backbone.widen_factor = 0.5
    init_default_scope("mmpretrain")
    theirs = mmpretrain.registry.MODELS.build(config.model)
    with_statistics(nn.Sequential(theirs.backbone), NORMALISED)
    meta = dict(cfg=config.pretty_text, dataset_meta=dict(classes=["square", "disc", "triangle"]))
    file = tmp_path / "epoch_300.pth"
    torch.save(dict(state_dict=theirs.eval().state_dict(), meta=meta), file)

    ours = Predictor(file, "shufflenet_v2_x0.5_imagenet", engine="torch")
    assert_near(ours.model(PIXELS), theirs(NORMALISED))
    assert ours.classes == meta["dataset_meta"]["classes"]
    assert scores(["shufflenet_v2_x0.5_imagenet", file], tmp_path, "--data-root", tiny_data["classification"])
    flags = (
        "--data-root",
        tiny_data["classification"],
        "--work-dir",
        tmp_path / "run",
        "--epochs",
        1,
        "--image-size",
        32,
    )
    succeed("train", "shufflenet_v2_x0.5_custom", "--load-from", file, *flags)


def test_a_bare_classifier_takes_the_configs_classes(tmp_path):
    torch.save(torchvision.models.shufflenet_v2_x0_5(num_classes=2).state_dict(), tmp_path / "file.pth")
    options = dict(classes=["cat", "dog"])
    predictor = Predictor(tmp_path / "file.pth", "shufflenet_v2_x0.5_imagenet", cfg_options=options)
    assert predictor.classes == ["cat", "dog"]


@torch.no_grad()
@pytest.mark.parametrize("channels", [1, 2, 5])
def test_one_call_loads_a_zip_and_adapts_its_stem(channels, tmp_path):
    theirs = with_statistics(get_model("shufflenet_g3_wd4"), NORMALISED)
    torch.save(theirs.state_dict(), tmp_path / "w.pth")
    with zipfile.ZipFile(tmp_path / "w.pth.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "w.pth", "w.pth")
    grey = NORMALISED[:, :1]
    found = load_backbone(tmp_path / "w.pth.zip", in_channels=channels)(grey.expand(-1, channels, -1, -1))
    assert_near(found[-1].flip(1), theirs.features[:-1](grey.expand(-1, 3, -1, -1)))


def test_loading_logs_one_line(tmp_path):
    torch.save(torchvision.models.shufflenet_v2_x0_5().state_dict(), tmp_path / "w.pth")
    (line,) = python("-c", "import shufflenet_backbone as s; s.load_backbone('w.pth')", cwd=tmp_path).splitlines()
    assert line.endswith("Loaded pretrained weights from w.pth")
