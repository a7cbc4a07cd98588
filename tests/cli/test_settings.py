"""A setting is read, or refused."""

import copy
import json
import shutil
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import mmdet
import mmseg
import pytest
import torch
from mmengine.registry import DATASETS, init_default_scope

from shufflenet_backbone import Predictor, evaluate, train
from shufflenet_backbone.classification.dataset import ClassFolders
from shufflenet_backbone.classification.task import ClassificationSettings, ClassificationTask
from shufflenet_backbone.configs.ranges import Range
from shufflenet_backbone.configs.settings import Role, setting
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.runs.planning import fit_to_data, prepare_training
from shufflenet_backbone.runs.splits import read_splits
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_named
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import ModelSpec
from tests.support import (
    CONFIGS,
    SMALL,
    TASKS,
    run,
    scores,
    succeed,
    train_arguments,
    weights_in,
    write,
    write_yolo_photos,
)

RETINANET = '_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"\n'
OURS = '_base_ = "shufflenet::detection/ssdlite_shufflenet_g2_custom.py"\n'


@pytest.mark.parametrize(
    ("key", "nearest"),
    [
        ("imagesize", "image_size"),
        ("lr", "optim_wrapper.optimizer.lr"),
        ("batch_size", "train_dataloader.batch_size"),
        ("test_cfg.score_threshold", "model.test_cfg.score_thr"),
        ("model.test_cfg.max_per_image", "model.test_cfg.max_per_img"),
        ("model.test_cfg.nms.iou_thr", "model.test_cfg.nms.iou_threshold"),
        ("model.bakbone.groups", "model.backbone"),
        ("widen_factor", "model.backbone.widen_factor"),
        ("optim_wrapper.optimizer.momentum", "optim_wrapper.optimizer."),
        ("default_hooks.checkpoint.intervall", "default_hooks.checkpoint.interval"),
        ("train_pipeline.2.flip", "mirror"),
        ("balance_classes", ""),
    ],
)
def test_a_key_that_nothing_reads_gets_the_nearest_real_one(key, nearest):
    with pytest.raises(InputError, match=f"nothing reads the setting .*the nearest real one is .*{nearest}"):
        read_config(TASKS["detection"], {key: 1})


@pytest.mark.parametrize(
    "text",
    [
        OURS + "imagesize = 416",
        OURS + "train_pipeline = []",
        OURS + "lr, batch_size = 0.001, 2",
        OURS + "model = dict(test_cfg=dict(score_threshold=0.5))",
        RETINANET + "lr = 0.001",
    ],
)
def test_so_does_one_in_a_file(text, tmp_path):
    with pytest.raises(InputError, match="nothing reads the setting"):
        read_config(str(write(tmp_path / "config.py", text)))


def test_a_configs_own_variables_work_and_can_be_overridden(tmp_path):
    text = "rate = 0.1\nspare = 3\noptim_wrapper = dict(optimizer=dict(lr=rate / 2))"
    config = read_config(str(write(tmp_path / "a.py", RETINANET + text)), dict(rate=0.5, data_root="mine/"))
    assert (config.optim_wrapper.optimizer.lr, config.val_dataloader.dataset.data_root) == (0.25, "mine/")
    for key in ("spare", "image_size"):
        with pytest.raises(InputError, match=f"reads the setting '{key}'"):
            read_config(str(tmp_path / "a.py"), {key: 64})


@pytest.mark.parametrize(
    ("package", "name"), [(mmdet, "rtmdet/rtmdet_tiny*coco.py"), (mmdet, "yolox/*nano*"), (mmseg, "pspnet/*r18-d8*")]
)
def test_stock_configs_are_not_refused(package, name):
    assert read_config(str(next(Path(package.__file__).parent.glob(f".mim/configs/{name}")))).model.backbone


@pytest.mark.parametrize(
    "option",
    [
        {"image_size": 0},
        {"model.test_cfg.score_thr": 30},
        {"mirror": "no"},
        {"model.test_cfg.nms": 0.5},
        {"default_hooks.checkpoint.max_keep_ckpts": "x"},
    ],
)
def test_values_have_ranges(option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        read_config(TASKS["detection"], option)


@pytest.mark.parametrize("flags", [["predict", "a", "b", "--score-threshold", 30], ["train", "a", "--lr", "nan"]])
def test_so_have_flags(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(*flags)
    assert "must be" in capsys.readouterr().err


def test_a_further_hook_and_a_variable_like_a_setting_are_not_refused(tiny_data, tmp_path):
    text = "imagesize = 64\nimage_size = imagesize\ndefault_hooks = dict(more=dict(type='EmptyCacheHook'))"
    flags = train_arguments("detection", tiny_data["detection"], tmp_path, options=["model.test_cfg.max_per_img=1"])[2:]
    succeed("train", write(tmp_path / "a.py", OURS + text), *flags)
    assert Predictor(tmp_path / "best.pth").spec.decoder.most_boxes == 1


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--version")
    assert capsys.readouterr().out == f"shufflenet {version('shufflenet-backbone')}\n"


@pytest.mark.parametrize("classes", [["7"], ["01", "true"], ["traffic light", "7"]])
def test_class_names_stay_as_typed(classes, tmp_path, capsys):
    labels = "\n".join(f"{label} .5 .5 .5 .5" for label in range(4))
    data = write_yolo_photos(tmp_path, labels, "names: [7, 01, true, traffic light]")
    flags = "--data-root", data, "--work-dir", data, "--json", "--cfg-options", f"classes={','.join(classes)}"
    succeed("inspect-data", TASKS["detection"], *flags)
    assert list(json.loads(capsys.readouterr().out)["train"]["counts"]) == classes


def test_a_threshold_among_the_options_is_used(trained, tiny_data):
    predictor = Predictor(trained["detection"] / "best.pth", cfg_options={"model.test_cfg.score_thr": 0.001})
    assert predictor(tiny_data["detection"] / "images/val/val0.png").scores.min() < 0.3


@pytest.fixture(scope="module")
def flagged(tiny_data, tmp_path_factory):
    """A run of two epochs from a config of the user's own, with many flags."""
    folder = tmp_path_factory.mktemp("flagged")
    config = write(folder / "mine.py", OURS + "model = dict(backbone=dict(widen_factor=0.25))")
    flags = (
        "--lr",
        0.003,
        "--batch-size",
        8,
        "--image-size",
        "96x64",
        "--epochs",
        2,
        "--data-root",
        tiny_data["detection"],
    )
    succeed("train", config, *flags, "--work-dir", folder / "run", "--cfg-options", "model.backbone.groups=3")
    return folder, flags


def test_the_flags_set_what_they_say(flagged):
    checkpoint = read_checkpoint(flagged[0] / "run/epoch_2.pth")
    assert {group["initial_lr"] for group in checkpoint["optimizer"]["param_groups"]} == {0.003}
    assert checkpoint["meta"]["steps_per_epoch"] == 3
    assert Predictor(flagged[0] / "run/best.pth").spec.resizing.size == (96, 64)


@pytest.mark.parametrize("repeated", ["nothing", "config", "everything", "trained_config"])
def test_resuming_needs_no_flag_repeated(repeated, flagged, tmp_path):
    folder, flags = flagged
    (shutil.copytree(folder / "run", tmp_path / "run") / "epoch_2.pth").unlink()
    config = tmp_path / "run/trained_config.py" if repeated == "trained_config" else folder / "mine.py"
    if repeated == "nothing":
        succeed("train", "--resume", tmp_path / "run")
    else:
        succeed("train", config, *flags * (repeated == "everything"), "--work-dir", tmp_path / "run", "--resume")
    torch.testing.assert_close(*(weights_in(each / "run/epoch_2.pth") for each in (tmp_path, folder)), rtol=0, atol=0)
    assert read_config(str(tmp_path / "run/trained_config.py")).resume is False


@pytest.mark.parametrize(
    "change",
    [
        ["--image-size", 320],
        ["--epochs", 30],
        ["--lr", 0.006],
        ["--qat"],
        ["--cfg-options", "model.backbone.groups=2"],
        "\nfitted_anchors = 4",
    ],
)
def test_resuming_refuses_a_conflict(change, flagged, tmp_path, capsys):
    flags, edit = ([], change) if isinstance(change, str) else (change, "")
    config = write(tmp_path / "mine.py", (flagged[0] / "mine.py").read_text() + edit)
    assert run("train", config, "--resume", flagged[0] / "run/epoch_1.pth", "--work-dir", tmp_path, *flags) == 1
    assert "Cannot resume" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda config, marker: config.update(custom_hooks=[dict(type="os.mkdir", path=marker)]),
        lambda config, marker: config["optim_wrapper"].update(constructor="os.mkdir"),
        lambda config, marker: config.update(custom_hooks=[[("type", "os.mkdir"), ("path", marker)]]),
    ],
)
def test_resuming_runs_no_code_from_the_checkpoint(change, flagged, tmp_path, capsys):
    checkpoint = read_checkpoint(flagged[0] / "run/epoch_1.pth")
    change(checkpoint["meta"]["config"], str(tmp_path / "ran"))
    write_checkpoint(tmp_path / "bad.pth", checkpoint)
    assert run("train", "--resume", tmp_path / "bad.pth", "--work-dir", tmp_path) == 1
    assert "which a checkpoint may not" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_shipped_config_scores_a_checkpoint_at_its_own_size(trained, tiny_data, tmp_path):
    checkpoint, narrow = trained["classification"] / "best.pth", ["--cfg-options", "model.backbone.widen_factor=0.25"]
    flags = "--data-root", tiny_data["classification"], *narrow
    assert scores([TASKS["classification"], checkpoint], tmp_path, *flags) == scores(checkpoint, tmp_path)


@pytest.mark.parametrize("task", CONFIGS)
def test_deciding_and_applying_leave_the_recipe_alone(task, tiny_data):
    kind, asked = task_named(task), read_config(CONFIGS[task], dict(image_size=64))
    recipe = kind.with_data(asked, str(tiny_data[task]))
    before = copy.deepcopy([asked.to_dict(), recipe.to_dict()])
    settings = kind.settings.read(recipe)
    settings = fit_to_data(kind, recipe, settings, read_splits(kind, recipe, settings), {})
    config = kind.apply(recipe, settings)
    assert [asked.to_dict(), recipe.to_dict()] == before
    assert config.to_dict() != recipe.to_dict()
    assert kind.apply(config, kind.settings.read(config)).to_dict() == config.to_dict()


def test_a_new_setting_needs_only_its_own_line(tiny_data, tmp_path, monkeypatch, capsys):
    @dataclass(frozen=True)
    class WithFlavour(ClassificationSettings):
        flavour: str | None = setting(Range("sweet or sour", lambda value: value in ("sweet", "sour")), Role.FITTED)

    monkeypatch.setattr(ClassificationTask, "settings", WithFlavour)
    arguments = train_arguments("classification", tiny_data["classification"], tmp_path, epochs=2)
    for option, cause in (("flavour=salty", "must be sweet or sour"), ("flavor=sour", "nearest real one is flavour")):
        assert run(*arguments, option) == 1
        assert cause in capsys.readouterr().err
    succeed(*arguments, "flavour=sour")
    assert Predictor(tmp_path / "best.pth").trained.settings.flavour == "sour"
    resuming = "train", "--resume", tmp_path / "epoch_1.pth", "--work-dir", tmp_path / "resumed"
    assert run(*resuming, "--cfg-options", "flavour=sweet") == 1
    succeed(*resuming)


@pytest.mark.parametrize("option", [dict(lr=0), dict(lr="0.1"), dict(epochs=2.5), dict(seed=-1), dict(amp="no")])
def test_python_checks_its_options_as_the_flags_are(option, tmp_path):
    with pytest.raises(InputError, match=f"^{next(iter(option))} must be"):
        train(TASKS["classification"], tmp_path, **option)


@pytest.mark.parametrize("task", CONFIGS)
def test_a_checkpoint_stores_the_spec_that_it_runs_by(task, trained, embedder, tmp_path):
    file = embedder if task == "embedding" else trained[task] / "best.pth"
    checkpoint, spec = read_checkpoint(file), Predictor(file, engine="torch").spec
    assert json.dumps(asdict(ModelSpec.from_json(checkpoint["meta"]["spec"]))) == json.dumps(asdict(spec))
    for left_out in ("spec", "metrics"):  # an older checkpoint has its thresholds among its figures
        meta = {key: value for key, value in checkpoint["meta"].items() if key != left_out}
        write_checkpoint(tmp_path / "other.pth", dict(checkpoint, meta=meta))
        assert Predictor(tmp_path / "other.pth", engine="torch").spec == spec


def test_a_segmenter_is_scored_in_tiles_whatever_ran_before(trained):
    init_default_scope("mmengine")
    tiled, whole = (evaluate(trained["segmentation"] / "best.pth", engine="torch", tile=tile) for tile in (512, False))
    assert tiled == pytest.approx(whole)


def test_a_group_of_overrides_counts_as_its_dotted_keys(checkpoints):
    for options in ({"model.test_cfg": dict(max_per_img=5)}, {"model.test_cfg.max_per_img": 5}):
        assert Predictor(checkpoints["detection"], cfg_options=options).spec.decoder.most_boxes == 5


def test_a_run_from_a_trained_config_takes_no_decision_twice(checkpoints, tiny_data, tmp_path):
    options = {"model.backbone.widen_factor": 0.5, "model.neck.channels": 16, "custom_hooks": [], "tile": 32}
    asked = read_config("nanodet_shufflenet_v2_custom", options | dict(load_from=str(checkpoints["nanodet"])))
    asked.work_dir = str(tmp_path)
    first = prepare_training(asked, str(tiny_data["detection"])).cfg
    assert first.optim_wrapper.optimizer.lr < asked.optim_wrapper.optimizer.lr
    assert first.default_hooks.checkpoint.interval > asked.default_hooks.checkpoint.interval
    first.dump(tmp_path / "trained_config.py")
    second = prepare_training(read_config(str(tmp_path / "trained_config.py"))).cfg
    for part in ("optim_wrapper", "param_scheduler", "train_cfg", "default_hooks"):
        assert second[part] == first[part]


@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_resuming_leaves_the_top_level_settings_as_they_were(task, tiny_data, tmp_path):
    class UnknownFolders(ClassFolders):
        """Training knows nothing of this type, so it decides no classes for it."""

    DATASETS.register_module(module=UnknownFolders, force=True)
    if task == "classification":
        options = [*SMALL, "model.head.num_classes=3"]
        for split in ("train", "val", "test"):
            dataset = f"{split}_dataloader.dataset"
            options += [f"{dataset}.type=UnknownFolders", f"{dataset}.data_root={tiny_data[task]}"]
        arguments = ["train", CONFIGS[task], "--work-dir", tmp_path, "--epochs", 2, "--cfg-options", *options]
    else:
        arguments = train_arguments(task, tiny_data[task], tmp_path, epochs=2)
    succeed(*arguments)
    before = read_checkpoint(tmp_path / "epoch_2.pth")["meta"]["config"]
    (tmp_path / "epoch_2.pth").unlink()
    succeed(*arguments, "--resume")
    after = read_checkpoint(tmp_path / "epoch_2.pth")["meta"]["config"]
    for name in task_named(task).settings.declarations():
        assert after.get(name) == before.get(name)


def test_weights_are_saved_even_if_no_spec_can_describe_the_model(tiny_data, tmp_path):
    asked = read_config(CONFIGS["embedding"], {"model.backbone.widen_factor": 0.25, "image_size": 64})
    asked.test_dataloader.dataset.pipeline.insert(1, dict(type="LimitSize", max_side=100))
    asked.work_dir = str(tmp_path)
    asked.train_cfg.max_epochs = 1
    prepare_training(asked, str(tiny_data["embedding"])).train()
    assert read_checkpoint(tmp_path / "best.pth")["meta"]["spec"] is None
    with pytest.raises(InputError, match="a test pipeline that resizes once"):
        Predictor(tmp_path / "best.pth")


@pytest.mark.parametrize("name", ["config", "data_root", "work_dir", "ignore"])
def test_an_argument_of_the_wrong_type_is_named(name):
    with pytest.raises(InputError, match=f"{name} must be a path"):
        train(**{name: 5})
    with pytest.raises(InputError, match=f"{name} must be a path"):
        evaluate("best.pth", **{name: 5})
