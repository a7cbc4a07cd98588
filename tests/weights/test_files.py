import hashlib
import json
import os
import pathlib
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from mmengine import Config
from mmengine.registry import MODELS, init_default_scope

from shufflenet_backbone import Predictor, ShuffleNet
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.tasks.registry import task_of
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from tests.support import assert_near, run, succeed, train_arguments


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_loading_runs_no_code(zipped, tmp_path):
    save = partial(torch.save, _use_new_zipfile_serialization=zipped)
    save(dict(a=torch.ones(1)), tmp_path / "good.pth")
    assert read_checkpoint(tmp_path / "good.pth")["state_dict"]["a"] == 1
    marker = tmp_path / "ran"
    for payload in (Calls(os.mkdir, (str(marker),)), Calls(getattr, (torch.Tensor, "__init__"))):
        save(dict(state_dict=dict(a=torch.ones(1)), meta=payload), tmp_path / "bad.pth")
        with pytest.raises(InputError, match=r"bad\.pth: damaged, or not a checkpoint"):
            read_checkpoint(tmp_path / "bad.pth")
    assert not marker.exists()


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config["model"]["backbone"].update(type="subprocess.run"),
        lambda config: config["test_dataloader"]["dataset"]["pipeline"].insert(1, dict(type="os.system")),
        lambda config: config["model"].update(neck=[("type", "numpy.savez"), ("extra_channels", [8])]),
        lambda config: config.update(default_scope="antigravity"),
    ],
)
def test_a_stored_config_may_name_only_listed_types(trained, tmp_path, change):
    checkpoint = read_checkpoint(trained["detection"] / "best.pth")
    change(checkpoint["meta"]["config"])
    write_checkpoint(tmp_path / "bad.pth", checkpoint)
    with pytest.raises(InputError, match="If you trust it"):
        Predictor(tmp_path / "bad.pth")


def test_a_stored_config_imports_and_loads_nothing(trained, tmp_path):
    checkpoint = read_checkpoint(trained["detection"] / "best.pth")
    config = checkpoint["meta"]["config"]
    config["custom_imports"] = dict(imports=["no_such_module"])
    config["model"]["backbone"].update(
        _scope_="no_such_module", init_cfg=dict(type="Pretrained", checkpoint="gone.pth")
    )
    write_checkpoint(tmp_path / "odd.pth", checkpoint)
    assert Predictor(tmp_path / "odd.pth").classes == ["disc", "square", "triangle"]


def test_fine_tuning_builds_nothing_unlisted_from_the_checkpoint(trained, tiny_data, tmp_path):
    checkpoint = read_checkpoint(trained["detection"] / "best.pth")
    anchors = checkpoint["meta"]["config"]["model"]["bbox_head"]["anchor_generator"]
    anchors.update(type="numpy.savez", file=str(tmp_path / "ran.npz"), sizes=0)
    write_checkpoint(tmp_path / "bad.pth", checkpoint)
    succeed(*train_arguments("detection", tiny_data["detection"], tmp_path, "--load-from", tmp_path / "bad.pth"))
    assert not (tmp_path / "ran.npz").exists()


def test_version_1_checkpoints_still_open(tmp_path):
    """The file has the stored configs, and a digest of the tensors' names and shapes, as version 1 wrote them."""
    for stored in json.loads(pathlib.Path(__file__).with_name("format_1.json").read_text()):
        init_default_scope(stored["meta"]["config"]["default_scope"])
        task_of(stored["meta"]["config"])
        model = Config(stored["meta"]["config"]).model
        model.pop("distillation", None)  # its layers serve only training
        state = MODELS.build(model).state_dict()
        names = str([(key, list(value.shape)) for key, value in state.items()])
        assert hashlib.sha256(names.encode()).hexdigest() == stored["tensors"]
        torch.save(dict(format_version=1, meta=stored["meta"], state_dict=state), tmp_path / "old.pth")
        predictor = Predictor(tmp_path / "old.pth", score_threshold=0)
        assert len(predictor(np.zeros((40, 50, 3), np.uint8)).labels)
        assert predictor.classes == stored["meta"]["dataset_meta"]["classes"]


def test_damaged_foreign_and_newer_files_are_named(tmp_path):
    write_checkpoint(tmp_path / "whole.pth", dict(state_dict=dict(a=torch.ones(99))))
    (tmp_path / "cut.pth").write_bytes((tmp_path / "whole.pth").read_bytes()[:-100])
    torch.save([1, 2], tmp_path / "list.pth")
    torch.save(dict(state_dict={}, format_version=2), tmp_path / "newer.pth")
    for name, cause in dict(cut="damaged", list="no model weights", newer="upgrade", absent="no such").items():
        with pytest.raises(InputError, match=f"{name}.pth: .*{cause}"):
            read_checkpoint(tmp_path / f"{name}.pth")


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    write_checkpoint(tmp_path / "best.pth", dict(state_dict=dict(a=torch.ones(1))))
    real_open = os.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda *_: real_open("/dev/full", os.O_WRONLY))
        with pytest.raises(OSError, match=r"No space left.*best\.pth"):
            write_checkpoint(tmp_path / "best.pth", dict(state_dict=dict(a=torch.zeros(1))))
    assert read_checkpoint(tmp_path / "best.pth")["state_dict"]["a"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["best.pth"]


def test_noise_inside_a_checkpoint_is_noticed(tmp_path):
    file = tmp_path / "best.pth"
    write_checkpoint(file, dict(state_dict=dict(a=torch.ones(9999))))
    content = file.read_bytes()
    file.write_bytes(content[:9000] + np.random.bytes(4096) + content[13096:])
    assert torch.load(file)["state_dict"]["a"].ne(1).any()  # PyTorch itself does not
    with pytest.raises(InputError, match="damaged"):
        read_checkpoint(file)


def test_a_checkpoint_with_another_activation_is_refused(tiny_data, tmp_path, capsys):
    leaky = ["model.backbone.act_cfg.type=LeakyReLU"]
    succeed(*train_arguments("classification", tiny_data["classification"], tmp_path, options=leaky))
    for flag in ("--pretrained", "--load-from"):
        arguments = train_arguments(
            "classification", tiny_data["classification"], tmp_path / flag, flag, tmp_path / "best.pth"
        )
        assert run(*arguments) == 1
        assert f"add --cfg-options {leaky[0]}" in capsys.readouterr().err


@torch.no_grad()
def test_nanodets_backbone_is_wired_as_at_home(real_data, tmp_path):
    def loaded(file, **options):
        backbone = ShuffleNet("v2", init_cfg=dict(type="Pretrained", checkpoint=str(file)), **options)
        backbone.init_weights()
        return backbone.eval()

    file = real_data / "weights/nanodet_m.pth"
    leaky = dict(type="LeakyReLU", negative_slope=0.1)
    state = read_checkpoint(file)["state_dict"]
    bare = {key.removeprefix("backbone."): tensor for key, tensor in state.items() if "backbone." in key}
    torch.save(bare, tmp_path / "bare.pth")
    for source, message in ((file, "act_cfg.type=LeakyReLU"), (tmp_path / "bare.pth", "not trained with ReLU")):
        with pytest.raises(InputError, match=message):
            loaded(source)

    theirs = torchvision.models.shufflenet_v2_x1_0().eval()
    theirs.load_state_dict(bare, strict=False)
    for parent in list(theirs.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, torch.nn.ReLU):
                setattr(parent, name, torch.nn.LeakyReLU(0.1))
    rgb = torch.randn(1, 3, 64, 64)
    assert_near(loaded(file, act_cfg=leaky)(rgb)[-1], torch.nn.Sequential(*list(theirs.children())[:5])(rgb.flip(1)))
