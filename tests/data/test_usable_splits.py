"""Validation has enough images, of every class, and says how far its score can be trusted."""

import shutil

import numpy as np
import pytest
import torch

from shufflenet_backbone import evaluate, train
from shufflenet_backbone.data import hold_out
from shufflenet_backbone.data.formats.annotations import BOX
from shufflenet_backbone.data.survey import SURVEY
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.segmentation import cityscapes
from shufflenet_backbone.segmentation.metric import MaskMetric
from shufflenet_backbone.training.runner import Trainer
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_runtime import InputError
from tests.support import (
    TASKS,
    names_in,
    photo,
    run,
    save_image,
    splits_of,
    succeed,
    train_arguments,
    weights_in,
    write,
    write_identities,
    write_yolo_photos,
)


def write_classes(root, **counts):
    """Each keyword is a split and a class, as in train_cat=5."""
    seeds = iter(range(1000))
    for folder, count in counts.items():
        for _ in range(count):
            seed = next(seeds)
            save_image(root / folder.replace("_", "/") / f"{seed}.png", photo(seed))
    return root


def images_tested(checkpoint, monkeypatch, **options):
    counts, test = [], Trainer.test
    monkeypatch.setattr(Trainer, "test", lambda self: counts.append(len(self.test_dataloader.dataset)) or test(self))
    evaluate(checkpoint, engine="torch", **options)
    return counts[-1]


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_two_validation_images_are_joined_by_training_ones(task, tmp_path):
    write_yolo_photos(tmp_path, "0 0.2 0.2 0.8 0.2 0.5 0.8", counts=(60, 2))
    training, val = splits_of(task, tmp_path)
    assert (len(training), len(val)) == (50, 12)
    assert not set(names_in(training)) & set(names_in(val))
    assert val.counts()[-1] == 12 * training.counts()[-1] / 50
    assert val[11]["data_samples"].img_path.endswith(names_in(val)[11])


def test_a_class_that_validation_lacks_is_scored_in_training_testing_and_resuming(tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", train_cat=12, train_dog=12, val_cat=10)
    assert splits_of("classification", data)[1].counts().tolist() == [10, 1]
    succeed(*train_arguments("classification", data, tmp_path / "run", epochs=2))
    succeed("train", "--resume", tmp_path / "run/epoch_1.pth", "--work-dir", tmp_path / "resumed")
    assert "val: 11 images" in next((tmp_path / "resumed").rglob("*.log")).read_text()
    for split, count in ((None, 11), ("val", 10), ("train", 23)):
        assert images_tested(tmp_path / "run/best.pth", monkeypatch, split=split) == count


@pytest.mark.parametrize("seed", range(10))
def test_every_class_can_be_learnt_and_scored(seed):
    random = np.random.default_rng(seed)
    images = np.zeros(200, SURVEY)
    for field in ("digest", "detail", "layout"):
        images[field] = random.integers(1, 2**63, images[field].shape) * 2 ** random.integers(2, dtype=np.uint64)
    shown = random.random((200, 30)) < np.geomspace(0.5, 0.004, 30)
    sightings, nothing = hold_out.Sightings(*np.nonzero(shown)), np.zeros(0, int)
    held = hold_out.choose(np.arange(200).astype("S8"), images, sightings, np.zeros(200, bool), 0, 40, nothing)
    assert shown[~held].any(0).tolist() == shown.any(0).tolist()
    assert shown[held].any(0)[shown.sum(0) >= 3].all() and 30 <= held.sum() <= 60


def test_a_small_set_of_identities_holds_out_enough_for_thresholds(tmp_path):
    training, val = splits_of("embedding", write_identities(tmp_path, 110))
    assert (len(training), len(val)) == (180, 150)


def write_recording(root, task, classes, cameras=1, frames=1000, side=12, shuffled=False):
    """A new object crosses the view every 50 frames. Each file's name ends in its frame's number."""
    random = np.random.default_rng(0)
    for number in range(frames):
        if number % 50 == 0:
            scene, thing = photo(5000 + number * cameras // frames, 96), photo(number + 1, side)
            label, (top, first) = random.integers(classes), random.integers(0, 70 - side, 2)
        frame, left = (scene + random.normal(0, 2, scene.shape)).clip(0, 255).astype("u1"), first + number % 50 // 2
        frame[top : top + side, left : left + side] = thing
        name = f"{random.integers(1 << 40) * shuffled:x}x{number}"
        save_image(root / (str(label) if task == "classification" else "images") / f"{name}.jpg", frame)
        if task == "detection":
            box = np.array([left + side / 2, top + side / 2, side, side]) / 96
            write(root / f"labels/{name}.txt", " ".join(map(str, [label, *box])))
    return root


def objects_in(data):
    return [int(name[:-4].rpartition("x")[2]) // 50 for name in names_in(data)]


@pytest.mark.parametrize(
    ("task", "classes", "cameras"),
    [("detection", 1, 1), ("detection", 1, 2), ("detection", 5, 1), ("classification", 4, 1)],
)
def test_no_object_of_a_long_recording_is_on_both_sides(task, classes, cameras, tmp_path):
    training, val = splits_of(task, write_recording(tmp_path, task, classes, cameras))
    assert len(training) >= 700 and len(val) >= 150 and training.counts().all()
    assert not {*objects_in(training)} & {*objects_in(val)}


def test_a_short_recording_keeps_its_end_if_a_class_is_seen_only_there(tmp_path):
    write_recording(tmp_path, "detection", 1, frames=40, side=28)
    for number in range(34, 40):
        (file := tmp_path / f"labels/0x{number}.txt").write_text(file.read_text() + "\n1 0.9 0.9 0.1 0.1")
    training, val = splits_of("detection", tmp_path)
    assert (training.counts().tolist(), val.counts()[1]) == ([27, 6], 0) and len(val) >= 10


def test_scores_on_other_images_do_not_compete_and_nothing_is_lost(tmp_path):
    data, folder = write_classes(tmp_path / "data", train_a=4, train_b=4, val_a=5, val_b=5), tmp_path / "run"
    succeed(*train_arguments("classification", data, folder, epochs=3, options=["train_cfg.val_interval=1"]))
    (folder / "epoch_3.pth").unlink()
    earlier = (folder / "best.pth").read_bytes()
    save_image(data / "val/a/new.png", photo(500))
    assert train(resume=folder).best.step == 6
    assert (folder / "best_on_earlier_images.pth").read_bytes() == earlier


def test_a_run_that_dies_just_after_going_back_can_be_resumed(trained, tmp_path, monkeypatch):
    folder = shutil.copytree(trained["classification"], tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "save", lambda *arguments: 1 / 0)
        patch.setattr(Trainer, "saved_meanwhile", lambda *arguments, **options: 1 / 0)
        train(resume=folder / "epoch_7.pth")
    assert train(resume=folder).best.checkpoint.exists()


def test_frames_whose_names_have_lost_their_order_are_kept_together_by_likeness(tmp_path):
    training, val = splits_of("detection", write_recording(tmp_path, "detection", 1, side=28, shuffled=True))
    assert np.isin(objects_in(val), objects_in(training)).mean() < 0.3


def test_a_resumed_run_and_test_keep_to_the_images_that_were_held_out(tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", train_cat=20, train_dog=20, val_cat=1, val_dog=1)
    succeed(*train_arguments("classification", data, tmp_path / "run", epochs=2))
    for seed in range(500, 560):
        save_image(data / f"train/cat/{seed}.png", photo(seed))
    succeed("train", "--resume", tmp_path / "run/epoch_1.pth", "--work-dir", tmp_path / "resumed")
    log = next((tmp_path / "resumed").rglob("*.log")).read_text()
    assert "val: 10 images" in log and "60 images came after" in log
    for split, count in ((None, 10), ("train", 32)):
        assert images_tested(tmp_path / "resumed/best.pth", monkeypatch, split=split) == count


def test_a_resumed_run_takes_its_best_weights_along_or_does_without(trained, tiny_data, tmp_path, monkeypatch):
    record = Trainer.record_validation
    monkeypatch.setattr(
        Trainer, "record_validation", lambda run, found: record(run, found | {"accuracy/top1": 80 - run.iter})
    )
    start, first = trained["classification"] / "best.pth", tmp_path / "first"
    succeed(*train_arguments("classification", tiny_data["classification"], first, "--load-from", start, epochs=2))
    assert train(resume=first / "epoch_1.pth", work_dir=tmp_path / "elsewhere").best.step == 0
    assert (tmp_path / "elsewhere/best.pth").read_bytes() == (first / "best.pth").read_bytes()
    (alone := tmp_path / "alone").mkdir()
    shutil.copy(first / "epoch_1.pth", alone)
    resumed = train(resume=alone)
    assert read_checkpoint(resumed.best.checkpoint)["meta"]["iter"] == resumed.steps


def test_a_benchmarks_own_validation_split_stays_whole(tmp_path):
    labels = np.resize(np.array(list(cityscapes.LABEL_IDS.values()), np.uint8), (64, 64))
    for split, seeds in dict(train=range(8), val=[0, 20, 20, 21, 22, 23]).items():
        for number, seed in enumerate(seeds):
            save_image(tmp_path / f"leftImg8bit/{split}/a/{split}{number}_leftImg8bit.png", photo(seed))
            save_image(tmp_path / f"gtFine/{split}/a/{split}{number}_gtFine_labelIds.png", labels)
    val = splits_of("segmentation", tmp_path)[1]
    assert len(val) == 6 and "scored all the same" in val.problems[-1].cause


def test_too_few_validation_images_choose_neither_the_weights_nor_the_threshold(tiny_data, tmp_path, monkeypatch):
    falling = iter([0.9, 0.1])
    scored = BoxMetric.compute_metrics
    monkeypatch.setattr(BoxMetric, "compute_metrics", lambda *given: scored(*given) | dict(mAP=next(falling)))
    data = write_yolo_photos(tmp_path / "data", counts=(8, 3))
    succeed(*train_arguments("detection", data, tmp_path / "run", epochs=2, options=["train_cfg.val_interval=1"]))
    meta = read_checkpoint(tmp_path / "run/best.pth")["meta"]
    assert (meta["epoch"], "coco/score_threshold" in meta["metrics"]) == (2, False)


@pytest.mark.parametrize("val_images", [3, 10])
def test_training_never_ends_below_its_starting_weights(val_images, trained, tiny_data, tmp_path, monkeypatch, capsys):
    data = shutil.copytree(tiny_data["classification"], tmp_path / "data")
    for file in sorted(data.glob("val/*/*"), key=lambda file: file.name)[val_images:]:
        file.unlink()
    figures = iter([80, 90 if val_images < 10 else 70, 60])
    record = Trainer.record_validation
    monkeypatch.setattr(
        Trainer, "record_validation", lambda run, found: record(run, found | {"accuracy/top1": next(figures)})
    )
    start, every_epoch = trained["classification"] / "best.pth", ["train_cfg.val_interval=1"]
    succeed(*train_arguments("classification", data, tmp_path, "--load-from", start, epochs=2, options=every_epoch))
    assert "80.000 +/- " in capsys.readouterr().out.partition("Best validation")[2]
    torch.testing.assert_close(weights_in(tmp_path / "best.pth"), weights_in(start), rtol=0, atol=0)


@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_the_standard_error_is_the_spread_over_other_samples_of_images(task):
    random = np.random.default_rng(0)

    def image():
        if task == "segmentation":
            true = random.integers(100, 1000, 3)
            return np.stack([(true * random.beta(4, 2)).astype(int), true, true])
        count, box = random.integers(1, 5), np.array([0, 0, 40, 40.0])
        corners = box + 100 * np.arange(count)[:, None]
        truth = np.array([(0, random.integers(3), each, 1600, False) for each in corners], BOX)
        return (
            truth,
            corners + random.normal(0, random.uniform(1, 6), corners.shape),
            random.random(count),
            truth["label"],
        )

    metric, name = (BoxMetric(), "mAP") if task == "detection" else (MaskMetric(), "mIoU")
    metric.dataset_meta = dict(classes="abc")
    samples = [metric.compute_metrics([image() for _ in range(60)]) for _ in range(60)]
    spread = np.std([each[name] for each in samples])
    assert np.mean([each[f"{name}_stderr"] for each in samples]) == pytest.approx(spread, rel=0.25)


def test_a_run_resumes_whatever_text_its_data_settings_have(tiny_data, tmp_path):
    options = ["label_format=coco", "unlabelled=skip"]
    first = train_arguments(
        "detection", tiny_data["detection"], tmp_path, "--ignore", "old/*", epochs=2, options=options
    )
    succeed(*first)
    succeed("train", "--resume", tmp_path / "epoch_1.pth", "--work-dir", tmp_path / "resumed")
    succeed(*first, "--resume")


@pytest.mark.parametrize("name", ["epochs", "batch_size", "image_size"])
def test_a_zero_from_python_is_refused(name, tiny_data, tmp_path):
    with pytest.raises(InputError, match=name):
        train(TASKS["classification"], tiny_data["classification"], work_dir=tmp_path, **{name: 0})


def test_a_mistyped_path_or_a_flag_for_another_task_is_refused(trained, tiny_data, tmp_path, capsys):
    classifier, image = trained["classification"] / "best.pth", save_image(tmp_path / "a.png", photo(0))
    for command, cause in [
        (["train", f"my_confgs/{TASKS['detection']}.py", "--demo"], "no such file"),
        (["test", classifier, "--ignore", "trian"], "has no 'trian' to ignore"),
        (train_arguments("detection", tiny_data["detection"], tmp_path, "--ignore", "olf"), "has no 'olf' to ignore"),
        (["predict", classifier, image, "--score-threshold", 0.9], "is for a detector"),
        (
            ["export", classifier, "--format", "onnx", "--out", tmp_path / "m", "--score-threshold", 0.9],
            "is for a detector",
        ),
    ]:
        assert run(*command) == 1
        assert cause in capsys.readouterr().err
