import hashlib
import json
import os
import re
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone import Predictor, export, train
from shufflenet_backbone.weights.catalogue import FACE_DETECTORS
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import Gallery, InputError, Model, Recogniser
from shufflenet_runtime.faces import TEMPLATE, FaceFinder, aligned
from shufflenet_runtime.geometry import Size
from tests.runtime.test_video import write_video
from tests.support import ROOT, photo, python, run, save_image, succeed, write_identities


@pytest.fixture
def yunet(real_data):
    return real_data / "weights/yunet_n_dynamic.onnx"


@pytest.fixture
def scene(real_data):
    """Makes a picture of some of LFW's faces, side by side and tilted."""

    def make(*numbers, zoom=1):
        picture = Image.new("RGB", (640, 480), "grey")
        for place, number in enumerate(numbers):
            face = Image.open(min(sorted((real_data / "lfw/images").iterdir())[number].iterdir()))
            picture.paste(face.rotate(10, Image.Resampling.BICUBIC, fillcolor="grey"), (60 + 200 * place, 150))
        return picture.resize((640 * zoom, 480 * zoom))

    return make


@pytest.fixture
def enrolled(exported, tmp_path):
    succeed(
        "enrol", exported, tmp_path / "g", "--whole-images", "--folders", write_identities(tmp_path / "staff", 3, 2)
    )
    return tmp_path / "g"


def test_faces_are_those_that_opencv_finds(yunet, scene):
    assert hashlib.sha256(yunet.read_bytes()).hexdigest() in FACE_DETECTORS["yunet_n"][1]
    found = FaceFinder(yunet.read_bytes(), 1)(picture := scene(0, 1, 2))
    _, wanted = cv2.FaceDetectorYN.create(str(yunet), "", picture.size, 0.7).detect(np.array(picture)[..., ::-1].copy())
    assert len(wanted) == 3
    np.testing.assert_allclose(found.landmarks.reshape(3, 10), wanted[:, 4:14], atol=0.05)
    np.testing.assert_allclose(found.boxes, np.hstack([wanted[:, :2], wanted[:, :2] + wanted[:, 2:4]]), atol=0.05)


@pytest.mark.parametrize(("zoom", "angle"), [(1, 0), (0.9, -25), (3.3, 40), (6, 170)])
def test_aligning_undoes_a_turn_and_a_zoom(zoom, angle):
    face, moving = photo(0, 112), cv2.getRotationMatrix2D((56, 56), angle, zoom) + np.array([0, 0, 450])
    picture = Image.fromarray(cv2.warpAffine(face, moving, (1000, 1000), borderMode=cv2.BORDER_REPLICATE))
    found = aligned(picture, cv2.transform(TEMPLATE[None], moving)[0], Size(112, 112))
    assert np.abs(found.astype(int) - face).mean() < 1


def test_from_photos_to_names(real_data, yunet, scene, tmp_path, capsys):
    for person in sorted((real_data / "lfw/images").iterdir())[10:310]:
        shutil.copytree(person, tmp_path / "faces" / person.name)
    embedder = train(
        "arcface_shufflenet_v2_custom",
        data_root=tmp_path / "faces",
        pretrained=real_data / "weights/torchvision_shufflenet_v2_x0_5_fp16.pth",
        work_dir=tmp_path / "run",
        epochs=2,
        seed=0,
    ).best.checkpoint
    exported = export(embedder, "onnx", tmp_path / "model").folder
    gallery, files = tmp_path / "people", {n: save_image(tmp_path / f"{n}.png", scene(*range(n))) for n in range(3)}
    succeed("enrol", embedder, gallery, "Zoë  <b>", files[1], "--face-detector", yunet)
    before = gallery.read_bytes()
    for count, cause in [(0, "0.png: has no faces"), (2, "2.png: has 2 faces")]:
        assert run("enrol", exported, gallery, "Ada", files[1], files[count]) == 1
        assert cause in capsys.readouterr().err
    assert gallery.read_bytes() == before

    write_video(video := tmp_path / "door.mp4", [np.array(scene(0)), np.array(scene())])
    large = save_image(tmp_path / "large.jpg", scene(0, zoom=5))
    succeed("predict", exported, files[2], large, video, "--gallery", gallery, "--out", tmp_path / "out")
    two, (one,) = (each["matches"] for each in json.loads((tmp_path / "out/predictions.json").read_text())["images"])
    assert [each["name"] for each in sorted(two, key=lambda each: each["box"])] == ["Zoë <b>", None]
    np.testing.assert_allclose(one["box"], 5 * np.array(min(each["box"] for each in two)), atol=25)
    frames = (tmp_path / "out/videos/door.jsonl").read_text().splitlines()
    assert [len(json.loads(line)["matches"]) for line in frames] == [1, 0]


def test_a_face_that_fills_the_photo_is_found_beside_a_small_one(yunet, real_data):
    finder, people = FaceFinder(yunet.read_bytes(), 1), sorted((real_data / "lfw/images").iterdir())
    for person in people[:30]:
        picture = Image.open(min(person.iterdir())).resize((640, 640))
        picture.paste(Image.open(min(people[40].iterdir())).resize((80, 80)))
        assert np.ptp(finder(picture).landmarks[..., 0], axis=1).max() > 100, person


def test_aligning_a_folder_keeps_its_names(yunet, scene, tmp_path, capsys):
    for name, numbers in {"ada/1.png": [0], "ada/2.png": [], "bob/1.png": [1, 2]}.items():
        save_image(tmp_path / "photos" / name, scene(*numbers))
    succeed("align", tmp_path / "photos", "--out", tmp_path / "faces", "--face-detector", yunet)
    (crop,) = (tmp_path / "faces").rglob("*.*")
    assert (crop.parent.name, capsys.readouterr().err.count("left out")) == ("ada", 2)
    assert np.abs(FaceFinder(yunet.read_bytes(), 1)(Image.open(crop)).landmarks[0] - TEMPLATE).mean() < 3


def test_a_gallery_is_private_and_forgets_whoever_is_removed(exported, enrolled, capsys):
    assert stat.S_IMODE(enrolled.stat().st_mode) == 0o600
    assert enrolled.stat().st_size < 6 * 256 + 2000  # no room for a picture
    vector = Gallery.read(enrolled).vectors[2].astype(np.float16).tobytes()
    assert vector in enrolled.read_bytes()
    assert run("enrol", exported, enrolled, "--remove", "Person_1", "nobody") == 1
    succeed("enrol", exported, enrolled, "--remove", "Person_1")
    assert not any(trace in enrolled.read_bytes() for trace in (vector, b"Person_1"))
    capsys.readouterr()
    succeed("enrol", exported, enrolled)
    assert capsys.readouterr().out.split()[:4] == ["2", "Person_0", "2", "Person_2"]


def test_a_failed_write_or_another_file_loses_nothing(exported, enrolled, tmp_path, monkeypatch):
    image, before = save_image(tmp_path / "new.png", photo(9)), enrolled.read_bytes()
    assert run("enrol", exported, image, "Ada", image) == 1
    monkeypatch.setattr(os, "fsync", lambda file: os.close(-1))
    assert run("enrol", exported, enrolled, "Ada", image) == 1
    assert (enrolled.read_bytes(), Image.open(image).size, list(tmp_path.glob(".*partial"))) == (before, (64, 64), [])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("g new.png new.png", "where the name should"),
        ("Ada new.png new.png --whole-images", "where the name should"),
        ("g Ada staff", "several folders"),
        ("g Ada staff/Person_1", "the same photo"),
        ("g --folders staff", "nobody: holds no images"),
        ("staff Ada new.png", "is a folder"),
    ],
)
def test_a_slip_enrols_no_one(words, cause, exported, enrolled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "new.png", photo(9))
    (tmp_path / "staff/nobody").mkdir()
    before = enrolled.read_bytes()
    assert run("enrol", exported, *words.split()) == 1
    assert cause in capsys.readouterr().err
    assert enrolled.read_bytes() == before


def test_a_flag_may_come_before_the_name(exported, tmp_path):
    succeed("enrol", exported, tmp_path / "g", "--whole-images", "Mug", save_image(tmp_path / "mug.png", photo(9)))
    assert Gallery.read(tmp_path / "g").names == ["Mug"]


def test_enrolments_at_the_same_time_all_count(exported, enrolled, tmp_path):
    images = {name: save_image(tmp_path / f"{name}.png", photo(ord(name))) for name in "ABCD"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: succeed("enrol", exported, enrolled, name, images[name]), "ABCDAB"))
    assert len(Gallery.read(enrolled).names) == 6 + 4


def test_damage_anywhere_is_refused_or_harmless(enrolled):
    content, whole, refused = enrolled.read_bytes(), Gallery.read(enrolled), 0
    for at in range(0, len(content), 5):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]):
            enrolled.write_bytes(damaged)
            try:
                read = Gallery.read(enrolled)
            except InputError:
                refused += 1
            else:
                assert (read.names, read.vectors.tolist()) == (whole.names, whole.vectors.tolist())
    assert refused > len(content) / 5


def test_only_the_same_weights_may_use_it(embedder, checkpoints, enrolled, tmp_path):
    image = tmp_path / "staff/Person_2/Person_2_0001.png"
    assert Recogniser(Predictor(embedder), enrolled)(image).names == ["Person_2"]
    other = read_checkpoint(embedder)
    other["state_dict"]["head.1.weight"][0] += 1
    write_checkpoint(tmp_path / "other.pth", other)
    for model, cause in [
        (tmp_path / "other.pth", "another model"),
        (checkpoints["classification"], "needs an embedding"),
    ]:
        with pytest.raises(InputError, match=cause):
            Recogniser(Predictor(model), enrolled)


def test_ten_times_the_gallery_is_as_strict_as_a_tenth_of_the_rate(exported, enrolled):
    small, strict, large = (Recogniser(Model(exported), enrolled, rate) for rate in (0.1, 0.01, 0.1))
    large.gallery.add(list(map(str, range(54))), np.random.randn(54, 128))
    assert small.threshold < large.threshold == pytest.approx(strict.threshold)


def test_the_docs_lock_runs_without_pytorch_in_150_mb_with_10000_people(exported, yunet, scene, tmp_path):
    gallery = Recogniser.new_gallery(Model(exported), yunet)
    gallery.add([f"person {number // 3}" for number in range(30_000)], np.random.randn(30_000, 128) / 12)
    gallery.write(tmp_path / "people.gallery")
    (tmp_path / "model").symlink_to(exported)
    for name in ("ada.jpg", "door.jpg"):
        save_image(tmp_path / name, scene(0, zoom=6))
    code = "import sys; sys.modules.update(torch=None, cv2=None)\n"
    code += re.search(r"```python\n(.*?)```", (ROOT / "docs/faces.md").read_text(), re.DOTALL)[1]
    code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    *printed, peak = python("-c", code, cwd=tmp_path).splitlines()
    assert printed[-1].startswith("Ada")
    assert int(peak) < 150_000
