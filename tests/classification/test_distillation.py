import pytest
import timm
import torch
from mmengine.structures import BaseDataElement

from shufflenet_backbone import Predictor
from shufflenet_backbone.classification.distillation import Teacher, map_loss, score_loss
from shufflenet_backbone.classification.model import ShuffleClassifier
from tests.support import run, succeed, train_arguments, weights_in


@pytest.fixture
def teachers(monkeypatch):
    """Those that were made. They have random weights, so nothing is downloaded."""
    create, made = timm.create_model, []

    def untrained(name, pretrained):
        made.append(create(name))
        return made[-1]

    monkeypatch.setattr(timm, "create_model", untrained)
    return made


@pytest.fixture
def distil(teachers, tiny_data, tmp_path):
    def arguments(*flags, **settings):
        data = tiny_data["classification"]
        return train_arguments("classification", data, tmp_path, "--teacher", "test_efficientnet", *flags, **settings)

    return arguments


@pytest.mark.parametrize("name", ["tf_mobilenetv3_small_075.in1k", "test_resnet", "test_vit", "test_mambaout"])
def test_the_teacher_answers_as_timm_does_after_its_own_preprocessing(name, teachers):
    logits, maps = Teacher(name, levels=3)(torch.full((1, 3, 32, 32), 200, dtype=torch.uint8))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(teachers[0]))
    torch.testing.assert_close(logits, teachers[0](prepare(torch.full((3, 32, 32), 200 / 255))[None]))
    assert [level.shape[2] == level.shape[3] for level in maps] == [True] * 3  # channels first, whatever the model


def test_the_score_loss_is_hintons():
    # 2 squared, times 0.8 ln(0.8 / 0.5) + 0.2 ln(0.2 / 0.5)
    loss = score_loss(torch.zeros(1, 2), 2 * torch.tensor([[0.8, 0.2]]).log(), temperature=2)
    assert loss.item() == pytest.approx(0.77098, abs=1e-4)


def test_the_map_loss_ignores_the_teachers_size_and_scale():
    halves = torch.tensor([[[[-1.0, 1.0]]]])
    teachers_map = 50 + 9 * halves.repeat_interleave(3, 3).expand(1, 1, 4, 6)
    losses = [map_loss(guess, teachers_map).item() for guess in (halves, 0 * halves, -halves)]
    assert losses == pytest.approx([0, 1, 4], abs=1e-4)


def test_the_checkpoint_neither_holds_nor_needs_the_teacher(distil, teachers, trained, tiny_data, tmp_path):
    succeed(*distil())
    added = weights_in(tmp_path / "best.pth").keys() - weights_in(trained["classification"] / "best.pth").keys()
    assert {key.split(".")[1] for key in added} == {"fc", "projections"}
    Predictor(tmp_path / "best.pth")(next(tiny_data["classification"].rglob("*.png")))
    assert len(teachers) == 1


def test_a_run_that_learnt_only_scores_resumes_so(distil, tmp_path):
    succeed(*distil(epochs=2, options=["model.distillation.map_weight=0"]))
    unbroken = weights_in(tmp_path / "epoch_2.pth")
    (tmp_path / "epoch_2.pth").unlink()
    succeed(*distil("--resume", epochs=2))
    torch.testing.assert_close(weights_in(tmp_path / "epoch_2.pth"), unbroken)


def test_each_level_teaches_the_stages_up_to_its_own(teachers):
    model = ShuffleClassifier(
        dict(type="ShuffleNet", widen_factor=0.25), dict(num_classes=2), distillation=dict(teacher="test_resnet")
    )
    samples = [BaseDataElement(metainfo=dict(label=label)) for label in (0, 1)]
    losses = model.loss(torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8), samples)
    weights = [stage[-1].expand.conv.weight for stage in model.backbone.stages[1:]]
    reached = {
        name: sum(grad is not None for grad in torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True))
        for name, loss in losses.items()
    }
    assert reached == dict(loss_label=3, loss_teacher=3, loss_map0=1, loss_map1=2, loss_map2=3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--teacher", "resnet51"], "cannot load the teacher 'resnet51'"),
        (["--teacher", "test_vit"], "cannot run at size 100"),
        (["--qat", "--load-from", "any.pth"], "--qat cannot learn from a teacher"),
    ],
)
def test_what_cannot_be_distilled_is_refused(flags, message, distil, capsys):
    assert run(*distil(*flags, options=["model.distillation.size=100"])) != 0
    assert message in capsys.readouterr().err
