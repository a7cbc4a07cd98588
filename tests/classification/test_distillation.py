import pytest
import timm
import torch

from shufflenet_backbone import Predictor
from shufflenet_backbone.classification.distillation import Distillation
from tests.support import run, train_arguments, weights_in


@pytest.fixture
def seen(monkeypatch):
    """What the teacher is shown. It has random weights, so nothing is downloaded."""
    create, inputs = timm.create_model, []

    def untrained(name, pretrained):
        model = create(name)
        model.register_forward_pre_hook(lambda module, arguments: inputs.append(arguments[0]))
        return model

    monkeypatch.setattr(timm, "create_model", untrained)
    return inputs


def test_the_teacher_gets_its_own_preprocessing(seen):
    pixels = torch.full((2, 3, 32, 32), 255, dtype=torch.uint8)
    Distillation(8, "tf_mobilenetv3_small_075.in1k")(torch.randn(2, 8), pixels)
    torch.testing.assert_close(seen[0], torch.ones(2, 3, 224, 224))  # its mean and std are both 0.5


def test_the_loss_is_hintons():
    distillation = Distillation(2, "any", outputs=2, temperature=2)
    distillation.fc, distillation._teacher = torch.nn.Identity(), lambda pixels: 2 * torch.tensor([[0.8, 0.2]]).log()
    # 2 squared, times 0.8 ln(0.8 / 0.5) + 0.2 ln(0.2 / 0.5)
    assert distillation(torch.zeros(1, 2), None).item() == pytest.approx(0.77098, abs=1e-4)


def test_the_checkpoint_has_no_teacher(seen, trained, tiny_data, tmp_path):
    assert (
        run(*train_arguments("classification", tiny_data["classification"], tmp_path, "--teacher", "test_efficientnet"))
        == 0
    )
    assert len(seen) == 6
    added = weights_in(tmp_path / "best.pth").keys() - weights_in(trained["classification"] / "best.pth").keys()
    assert added == {"distillation.fc.weight", "distillation.fc.bias"}
    Predictor(tmp_path / "best.pth")(next(tiny_data["classification"].rglob("*.png")))
    assert len(seen) == 6
