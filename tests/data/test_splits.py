"""No picture that a model was trained on is scored."""

import hashlib
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw

from shufflenet_backbone.classification.metric import TopAccuracy
from shufflenet_backbone.data import fingerprints, survey
from shufflenet_backbone.data.hold_out import Sightings, choose
from shufflenet_backbone.data.problems import Problems
from shufflenet_backbone.data.repeats import Seen
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.inference.trained import Trained
from shufflenet_backbone.runs.scoring import images_to_score
from shufflenet_backbone.training import Trainer
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from tests.support import (
    TASKS,
    names_in,
    photo,
    run,
    save_image,
    scores,
    splits_of,
    succeed,
    train_arguments,
    write,
    write_yolo_photos,
)


def resaved(pixels, quality=60):
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(content))


def write_classes(root, count=10, first=0):
    for number in range(first, first + 2 * count):
        save_image(root / "ab"[number % 2] / f"{number}.png", photo(number))
    return root


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: pixels,
        resaved,
        lambda pixels: np.asarray(Image.fromarray(pixels).resize((150, 100))),
        np.fliplr,
        np.rot90,
        lambda pixels: pixels + 12,
    ],
)
def test_validation_images_that_repeat_training_ones_are_counted_and_left_out(change, tmp_path):
    write_yolo_photos(
        tmp_path, image=lambda n: change(photo(n - 1000)) if 1000 <= n < 1006 else photo(n), counts=(9, 9)
    )
    _, val = splits_of("detection", tmp_path)
    assert names_in(val) == [f"images/val/{number}.png" for number in (1006, 1007, 1008)]
    assert "6 of 9 images repeat training images" in val.problems[0].cause


def test_a_fixed_camera_and_plain_letters_are_not_one_picture(tmp_path):
    def conveyor(number):
        pixels, (x, y) = photo(0), np.random.default_rng(number).integers(0, 58, 2)
        pixels[y : y + 6, x : x + 6] = 255
        return pixels

    def letter(number):
        picture, corner = Image.new("RGB", (96, 96), "white"), np.random.default_rng(number).integers(20, 36, 2)
        ImageDraw.Draw(picture).text(corner.tolist(), "b", "black", font_size=48)
        return picture

    for image in (conveyor, letter):
        _, val = splits_of("detection", write_yolo_photos(tmp_path / image.__name__, image=image, counts=(80, 20)))
        assert len(val) >= 12
        assert all("/val/" in name for name in names_in(val))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("kind", ["copies", "roboflow", "edited", "numbered", "frames"])
def test_relatives_stay_on_one_side(task, kind, tmp_path):
    random, family = np.random.default_rng(0), {}
    for source, copy in np.ndindex(10, 4):
        name, pixels = f"{random.integers(1 << 40):x}", photo(source, 80)[8:-8, 8:-8]
        if kind == "frames":
            x, y = random.integers(6, 11, 2)
            pixels = photo(source, 80)[y : y + 64, x : x + 64] + random.integers(0, 8, (64, 64, 3), np.uint8)
        elif kind != "copies":  # augmented past all likeness
            name = f"p{source}_jpg.rf.{name:0>32}" if kind == "roboflow" else f"p{source}" + f"_aug{copy}" * (copy > 0)
            name = name.replace("aug", "0_") if kind == "numbered" else name
            pixels = np.roll(pixels, 13 * copy, (0, 1))
        family[name] = source
        folder = "ab"[source % 2] if task == "classification" else "images"
        save_image(tmp_path / folder / f"{name}.png", pixels)
        if task == "segmentation":
            save_image(tmp_path / f"masks/{name}.png", np.tri(64, dtype=np.uint8))
        elif task == "detection":
            write(tmp_path / f"labels/{name}.txt", "0 .5 .5 .5 .5")
    write(tmp_path / "data.yaml", "train: images\nnames: [cat]")
    write(tmp_path / "classes.txt", "a\nb")
    train, val = ([family[name.split("/")[1][:-4]] for name in names_in(data)] for data in splits_of(task, tmp_path))
    assert (len(train), len(val), set(train) & set(val)) == (32, 2 if kind == "copies" else 8, set())


def test_versions_of_training_images_are_known_by_their_names(tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "val", count=2, first=100)
    for number, edit in enumerate(["_zoom2", "_rotated_10deg", "-aug_1_x", " - Copy (2)"]):
        save_image(tmp_path / "val" / "ab"[number % 2] / f"{number}{edit}.png", np.roll(photo(number), 20, (0, 1)))
    save_image(tmp_path / "val/a/4.png", photo(200))  # a name alone says nothing
    save_image(tmp_path / "val/a/twice.png", photo(100))
    _, val = splits_of("classification", tmp_path)
    assert names_in(val) == [f"val/{name}.png" for name in ("a/100", "a/102", "a/4", "b/101", "b/103")]


def test_a_rare_class_is_held_out_too(tmp_path):
    for number in range(22):
        save_image(tmp_path / "ab"[number < 2] / f"{number}.png", photo(number))
    assert splits_of("classification", tmp_path)[1].counts().tolist() == [4, 1]


@pytest.mark.parametrize("sizes", [(9, 9, 9, 9), (5,) * 8, (13, 13, 4, 4, 4, 4), (16, 8, 6)])
def test_ten_images_are_held_out_however_the_classes_shares_round(sizes, tmp_path):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    for number, label in enumerate(labels):
        save_image(tmp_path / f"class{label}" / f"{number}.png", photo(number))
    train, val = splits_of("classification", tmp_path)
    assert 10 <= len(val) <= len(labels) / 2
    assert train.counts().all()


def test_a_test_folder_listed_for_validation_stays_a_test_split(tmp_path):
    write(
        write_yolo_photos(tmp_path, counts=(10, 2)) / "data.yaml", "train: images/train\nval: images/test\nnames: [a]"
    )
    for kind in ("images", "labels"):
        (tmp_path / kind / "val").rename(tmp_path / kind / "test")
    assert {name.split("/")[1] for name in names_in(splits_of("detection", tmp_path)[1])} == {"train"}


def test_one_unbroken_clip_holds_out_its_end(tmp_path):
    scene = photo(0, 1024)
    write_yolo_photos(tmp_path, image=lambda number: scene[:512, 2 * number : 2 * number + 512], counts=(120, 0))
    write(tmp_path / "data.yaml", "train: images/train\nnames: [cat]")
    train, val = (
        [int(name.split("/")[-1][:-4]) for name in names_in(data)] for data in splits_of("detection", tmp_path)
    )
    assert max(train) == 95, val
    assert 97 < min(val) < 115  # the frames just after it are too like the last one trained on


def test_a_validation_split_of_copies_gives_way_to_a_hold_out(tmp_path):
    train, val = splits_of("detection", write_yolo_photos(tmp_path, image=lambda n: photo(n % 1000), counts=(10, 10)))
    assert (len(train), len(val), set(names_in(train)) & set(names_in(val))) == (8, 2, set())


def test_copies_are_found_among_very_many():
    random = np.random.default_rng(0)
    images = np.zeros(60_000, survey.SURVEY)
    for field in ("digest", "detail", "layout"):
        images[field] = random.integers(1, 1 << 64, images[field].shape, np.uint64)
    noise = np.packbits(random.random((2000, 256)) < 0.04, 1).view(np.uint64)
    images["detail"][-2000:] = images["detail"][:2000] ^ noise
    covered = Seen.of(images[:-4000], 40).covers(images[-4000:])
    assert (covered[:2000].sum(), covered[2000:].mean() > 0.995) == (0, True)
    rows = np.arange(len(images))
    held_out = choose(rows.astype("S8"), images, Sightings(rows, rows % 2), rows < 0, 40, len(rows) / 5, rows[:0])
    assert held_out.mean() == pytest.approx(0.2, abs=0.001)
    assert (held_out[:2000] == held_out[-2000:]).mean() > 0.995


def test_bits_are_counted_as_python_counts_them():
    first, second = np.random.default_rng(0).integers(0, 1 << 64, (2, 50, 4), np.uint64)
    assert fingerprints.distances(first, second).tolist() == [
        sum(map(int.bit_count, r)) for r in (first ^ second).tolist()
    ]


def test_a_survey_is_kept_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "_WORTH_KEEPING", -1)
    files, read, decode = [str(save_image(tmp_path / f"{n}.png", photo(n))) for n in range(3)], [], survey.decode
    monkeypatch.setattr(survey, "decode", lambda path, **options: read.append(path) or decode(path, **options))
    first = survey.survey(files, Problems(), str(tmp_path))
    save_image(tmp_path / "1.png", photo(1, 32))
    second = survey.survey(files, Problems(), str(tmp_path))
    assert (read[3:], second["size"][:, 0].tolist()) == ([files[1]], [64, 32, 64])
    assert first[::2].tobytes() == second[::2].tobytes()


@pytest.fixture
def watched(monkeypatch):
    """The contents of the images that were last trained on, and scored."""
    images, build, process = dict(trained=set(), scored=set()), Trainer.build, TopAccuracy.process

    def contents(path):
        return np.asarray(Image.open(path)).tobytes()

    def watching_build(config, datasets, plan=None):
        images["scored"] = set()
        if "train_dataloader" in datasets:
            images["trained"] = set(map(contents, datasets["train_dataloader"].paths.tolist()))
        return build(config, datasets, plan)

    def watching_process(self, batch, samples):
        images["scored"] |= {contents(sample["img_path"]) for sample in samples}
        process(self, batch, samples)

    monkeypatch.setattr(Trainer, "build", watching_build)
    monkeypatch.setattr(TopAccuracy, "process", watching_process)
    return images


def disturb(data, target):
    """A moved copy with every file renamed and saved anew, and ten new images."""
    for file in data.rglob("*.png"):
        save_image(target / file.parent.name / f"{hashlib.md5(file.name.encode()).hexdigest()}.bmp", Image.open(file))
    return write_classes(target, count=5, first=100)


def test_no_change_to_the_data_gets_a_training_image_scored(watched, tmp_path):
    data = write_classes(tmp_path / "data")
    succeed(*train_arguments("classification", data, tmp_path / "run", epochs=2))
    trained, held_out, best = watched["trained"], watched["scored"], tmp_path / "run/best.pth"
    assert (len(trained), len(held_out), trained & held_out) == (16, 4, set())
    problems = images_to_score(Trained.read(best), None, score_seen=False, needs_labels=True).problems
    assert [problem.cause for problem in problems] == [
        "has no validation split, so the 4 images that were not trained on are used"
    ]

    moved = disturb(data, tmp_path / "moved")
    succeed("prune", best, "--out", tmp_path / "pruned.pth")
    for checkpoint in (best, tmp_path / "pruned.pth"):
        scores(checkpoint, tmp_path, "--data-root", moved)
        assert (len(watched["scored"]), watched["scored"] & trained) == (14, set())
    scores(best, tmp_path, "--data-root", moved, "--score-seen")
    assert len(watched["scored"]) == 30

    save_image(data / "a/00.png", photo(50))
    next(file for file in data.rglob("*.png") if np.asarray(Image.open(file)).tobytes() in trained).unlink()
    succeed("train", "--resume", tmp_path / "run/epoch_1.pth", "--work-dir", tmp_path / "resumed")
    assert watched["trained"] < trained and watched["scored"] == held_out

    for flag in ("--load-from", "--pretrained"):
        succeed(*train_arguments("classification", moved, tmp_path / flag, flag, best))
        assert (len(watched["scored"]), watched["scored"] & (trained | watched["trained"])) == (10, set())
    # What the first run saw is remembered through a second on other data.
    succeed(
        *train_arguments("classification", write_classes(tmp_path / "new", first=200), tmp_path, "--load-from", best)
    )
    scores(tmp_path / "best.pth", tmp_path, "--data-root", data)
    assert (len(watched["scored"]), watched["scored"] & trained) == (5, set())


def test_a_checkpoint_that_recorded_no_split_is_scored_only_on_other_images(watched, tmp_path, capsys):
    data = write_classes(tmp_path / "data")
    succeed(*train_arguments("classification", data, tmp_path, epochs=2))
    old = read_checkpoint(tmp_path / "epoch_1.pth")
    old["meta"]["config"]["train_dataloader"]["dataset"]["hold_out"] = "0123456789abcdef"
    del old["meta"]["seen"], old["meta"]["request"], old["meta"]["spec"]
    write_checkpoint(tmp_path / "old.pth", old)

    assert run("train", "--resume", tmp_path / "old.pth", "--work-dir", tmp_path / "resumed") == 1
    assert "does not record which images it held out" in capsys.readouterr().err
    for folder in (data, shutil.copytree(data, tmp_path / "moved")):
        assert run("test", tmp_path / "old.pth", "--data-root", folder) == 1
        assert "has no fingerprints of its images" in capsys.readouterr().err

    shutil.copytree(data, tmp_path / "split/train")
    write_classes(tmp_path / "split/val", count=5, first=100)
    save_image(tmp_path / "split/val/a/again.png", photo(0))
    unseen = {photo(number).tobytes() for number in range(100, 110)}
    scores(tmp_path / "old.pth", tmp_path, "--data-root", tmp_path / "split")
    assert watched["scored"] == unseen
    succeed(
        *train_arguments("classification", tmp_path / "split", tmp_path / "on", "--load-from", tmp_path / "old.pth")
    )
    assert watched["scored"] == unseen


def test_such_a_checkpoint_is_not_scored_on_its_moved_training_folder(trained, tiny_data, tmp_path, capsys):
    old = read_checkpoint(trained["classification"] / "best.pth")
    old["meta"]["config"]["train_dataloader"]["dataset"]["data_root"] = "gone"
    del old["meta"]["seen"]
    write_checkpoint(tmp_path / "old.pth", old)
    assert run("test", tmp_path / "old.pth", "--data-root", tiny_data["classification"] / "train") == 1
    assert "has no fingerprints of its images" in capsys.readouterr().err
    succeed("test", tmp_path / "old.pth", "--data-root", tiny_data["classification"])


def test_a_test_split_is_scored_but_never_picks_the_best(watched, tmp_path):
    for split, first in dict(train=0, test=100).items():
        write_classes(tmp_path / "data" / split, first=first)
    succeed(*train_arguments("classification", tmp_path / "data", tmp_path))
    tests = {photo(number).tobytes() for number in range(100, 120)}
    assert (len(watched["scored"]), watched["scored"] & tests) == (4, set())
    scores(tmp_path / "best.pth", tmp_path)
    assert watched["scored"] == tests


def test_an_unlabelled_test_split_is_not_scored(tiny_data, tmp_path, capsys):
    data = shutil.copytree(tiny_data["detection"], tmp_path / "data")
    content = json.loads((data / "val.json").read_text())
    write(data / "val.json", json.dumps(dict(content, annotations=[])))
    with pytest.raises(InputError, match="no labels, so there is nothing to score"):
        splits_of("detection", data)
    for path in (data / "val.json", data / "images/val"):
        path.rename(path.with_stem("test"))
    succeed(*train_arguments("detection", data, tmp_path))
    assert scores(tmp_path / "best.pth", tmp_path).get("coco/mAP") >= 0
    assert run("test", tmp_path / "best.pth", "--split", "test") == 1
    assert "nothing to score" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/cat", "val/cat"], "only the class 'cat'"),
        (["JPEGImages", "SegmentationClass"], "use a detection or a segmentation config"),
    ],
)
def test_one_class_stops_the_run(folders, message, tmp_path):
    for number in range(5 * len(folders)):
        save_image(tmp_path / folders[number // 5] / f"{number}.png", photo(number))
    with pytest.raises(InputError, match=message):
        splits_of("classification", tmp_path)


def test_training_images_alone_give_nothing_to_score(trained, tiny_data, capsys):
    assert (
        run("test", trained["classification"] / "best.pth", "--data-root", tiny_data["classification"] / "train") == 1
    )
    assert "nothing to score" in capsys.readouterr().err
