import hashlib
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import stats

from shufflenet_backbone import Predictor, export, train
from shufflenet_backbone.weights.catalogue import FACE_DETECTORS
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import Gallery, InputError, Model, ModelSpec, Recogniser
from shufflenet_runtime.faces.finding import READ_AT_LEAST, TEMPLATE, Face, FaceFinder, aligned
from shufflenet_runtime.faces.quality import TO_NAME, assess
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.inputs import as_picture
from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.pipeline import Executor, Pipeline
from shufflenet_runtime.results import UnitVector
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


def faces_in(image, yunet):
    return FaceFinder(yunet.read_bytes(), 1)(as_picture(image, None, READ_AT_LEAST), Size(112, 112))


def test_faces_are_those_that_opencv_finds(yunet, scene):
    assert hashlib.sha256(yunet.read_bytes()).hexdigest() in FACE_DETECTORS["yunet_n"][1]
    found = faces_in(picture := scene(0, 1, 2), yunet)
    _, wanted = cv2.FaceDetectorYN.create(str(yunet), "", picture.size, 0.7).detect(np.array(picture)[..., ::-1].copy())
    assert len(wanted) == 3
    np.testing.assert_allclose([face.landmarks.ravel() for face in found], wanted[:, 4:14], atol=0.05)
    np.testing.assert_allclose(
        [face.box for face in found], np.hstack([wanted[:, :2], wanted[:, :2] + wanted[:, 2:4]]), atol=0.05
    )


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
    people = sorted((real_data / "lfw/images").iterdir())
    for person in people[:30]:
        picture = Image.open(min(person.iterdir())).resize((640, 640))
        picture.paste(Image.open(min(people[40].iterdir())).resize((80, 80)))
        assert max(np.ptp(face.landmarks[:, 0]) for face in faces_in(picture, yunet)) > 100, person


def test_aligning_a_folder_keeps_its_names(yunet, scene, tmp_path, capsys):
    for name, numbers in {"ada/1.png": [0], "ada/2.png": [], "bob/1.png": [1, 2]}.items():
        save_image(tmp_path / "photos" / name, scene(*numbers))
    succeed("align", tmp_path / "photos", "--out", tmp_path / "faces", "--face-detector", yunet)
    (crop,) = (tmp_path / "faces").rglob("*.*")
    assert (crop.parent.name, capsys.readouterr().err.count("left out")) == ("ada", 2)
    assert np.abs(faces_in(crop, yunet)[0].landmarks - TEMPLATE).mean() < 3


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


def test_the_docs_lock_runs_without_pytorch_in_200_mb_with_10000_people(exported, yunet, scene, tmp_path):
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
    assert int(peak) < 200_000


def lfw_faces(real_data, count):
    return [Image.open(min(person.iterdir())) for person in sorted((real_data / "lfw/images").iterdir())[:count]]


def framed(face, side=112, size=(256, 256)):
    picture = Image.new("RGB", size, (110, 110, 110))
    picture.paste(face.resize((side, side), Image.Resampling.LANCZOS), (size[0] // 3, size[1] // 3))
    return picture


@pytest.mark.parametrize("seed", range(5))
def test_landmarks_are_fitted_to_the_template_as_arcface_fits_them(seed):
    """By Umeyama's closed form. These landmarks are a turned face's, which no similarity fits well."""
    landmarks = TEMPLATE * (1.2, 2) + 100 + np.random.default_rng(seed).normal(0, 8, (5, 2))
    source, target = landmarks - landmarks.mean(0), TEMPLATE - TEMPLATE.mean(0)
    left, singular, right = np.linalg.svd(target.T @ source)
    turn = left @ right * singular.sum() / (source**2).sum()
    matrix = np.column_stack([turn, TEMPLATE.mean(0) - turn @ landmarks.mean(0)])
    picture = photo(seed, 450)
    found = aligned(Image.fromarray(picture), landmarks, Size(112, 112))
    assert np.abs(found.astype(int) - cv2.warpAffine(picture, matrix, (112, 112))).mean() < 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda face: framed(face.filter(ImageFilter.GaussianBlur(4))), "too blurred"),
        (lambda face: framed(Image.fromarray(cv2.blur(np.array(face), (17, 1)))), "too blurred"),
        (lambda face: framed(face).point(lambda value: value * 0.15), "too dark"),
        (lambda face: framed(face).point(lambda value: value * 0.15 + 150), "too little contrast"),
        (lambda face: framed(face, 28), "pixels across"),
    ],
)
def test_a_poor_face_is_neither_enrolled_nor_named(spoil, cause, exported, yunet, real_data):
    lock = Recogniser(Model(exported), Recogniser.new_gallery(Model(exported), yunet), false_accept_rate=0.5)
    good, *others = lfw_faces(real_data, 8)
    lock.enrol([("Ada", framed(good))])
    visible = [picture for picture in map(spoil, [good, *others]) if lock(picture).names]
    assert len(visible) > 4
    for picture in visible:
        assert lock(picture).to_json()["matches"][0] | dict(box=0) == dict(name=None, cosine=None, box=0)
        with pytest.raises(InputError, match=cause):
            lock.enrol([("Bob", picture)])


@pytest.mark.parametrize(("side", "size"), [(80, (3840, 2160)), (112, (4000, 3000))])
def test_a_small_face_in_a_large_jpeg_is_found_and_keeps_its_detail(side, size, yunet, real_data, tmp_path):
    for face in lfw_faces(real_data, 4):
        (found,) = faces_in(save_image(tmp_path / "large.jpg", framed(face, side, size), quality=95), yunet)
        (wanted,) = faces_in(framed(face, side), yunet)
        assert cv2.Laplacian(found.crop, cv2.CV_32F).std() > 0.7 * cv2.Laplacian(wanted.crop, cv2.CV_32F).std()
        assert np.abs(found.crop.astype(int) - wanted.crop).mean() < 20


class GivenVectors(Executor):
    """An embedder of 128 dimensions whose next vector the test sets."""

    def run(self, pixels, score_threshold):
        return [self.vector]


def test_a_stranger_gains_nothing_by_waiting_and_a_known_face_is_still_named():
    """Each look is its person's direction and as much noise, so cosines of strangers are normal with a known spread."""
    random, executor, rate = np.random.default_rng(0), GivenVectors(), 0.05
    tail = np.tanh(stats.norm.isf([1e-3, 1e-6]) / 128**0.5).tolist()
    embedder = Pipeline(ModelSpec("embedding", (), Resizing(), None, (), UnitVector("", tail)), executor)
    ada, frame = random.normal(size=128), np.zeros((4, 4, 3), np.uint8)
    gallery = Recogniser.new_gallery(embedder, None)
    gallery.add(["Ada"], [ada / np.linalg.norm(ada)])

    def names_during_visit(person, see, looks=60):
        for _ in range(looks):
            executor.vector = person + random.normal(size=128)
            yield see(frame).names[0]

    def share_let_in(method):
        strangers = random.normal(size=(100, 128))
        return np.mean(
            [any(names_during_visit(each, getattr(Recogniser(embedder, gallery, rate), method))) for each in strangers]
        )

    assert share_let_in("on_frame") <= rate < share_let_in("__call__") / 5
    watch = Recogniser(embedder, gallery, 1e-3).on_frame
    assert not any(names_during_visit(-ada, watch))
    assert all(names_during_visit(ada, watch, 600))
    assert not any(names_during_visit(random.normal(size=128), watch))  # who steps into her place


def test_someone_who_was_removed_meanwhile_stays_removed(exported, enrolled, tmp_path):
    lock, gone = Recogniser(Model(exported), enrolled), tmp_path / "staff/Person_1/Person_1_0001.png"
    lock.enrol([("Ada", photo(9))])
    assert lock(gone).names == ["Person_1"]
    succeed("enrol", exported, enrolled, "--remove", "Person_1")
    succeed("enrol", exported, enrolled, "Bob", save_image(tmp_path / "bob.png", photo(8)))
    assert lock(gone).names != ["Person_1"]
    stale = Gallery.read(enrolled)
    lock.gallery.remove("Person_0")
    lock.gallery.write(enrolled)
    stale.write(enrolled)
    assert sorted(Gallery.read(enrolled).photo_counts()) == ["Ada", "Bob", "Person_2"]


def test_a_killed_write_leaves_no_vectors_behind(enrolled, tmp_path):
    before, code = set(tmp_path.iterdir()), "import os; from shufflenet_runtime import Gallery; os.fsync = os._exit\n"
    killed = subprocess.run([sys.executable, "-c", f"{code}Gallery.read('{enrolled}').write('{enrolled}')"])
    assert killed.returncode and set(tmp_path.iterdir()) == before
    (tmp_path / ".g.123.partial").write_bytes(b"as a disk without nameless files would keep it")
    Gallery.read(enrolled).write(enrolled)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_a_gallery_to_its_owner(exported, enrolled, tmp_path):
    os.chown(enrolled, 1234, 5678)
    succeed("enrol", exported, enrolled, "--remove", "Person_1")
    assert (enrolled.stat().st_uid, enrolled.stat().st_gid, list(tmp_path.glob(".*"))) == (1234, 5678, [])


def test_a_gallery_follows_every_file_that_it_wrote_and_can_take_someone_back(exported, tmp_path):
    lock = Recogniser(Model(exported), Recogniser.new_gallery(Model(exported), None))
    lock.enrol([("Ada", photo(1)), ("Bob", photo(2))])
    for name in ("backup", "people"):
        lock.gallery.write(tmp_path / name)
    succeed("enrol", exported, tmp_path / "people", "--remove", "Ada", "Bob")
    lock.enrol([("Bob", photo(2))])
    lock.gallery.write(tmp_path / "people")
    assert Gallery.read(tmp_path / "people").names == ["Bob"]


def test_grain_is_smoothed_away_and_does_not_pass_for_detail(real_data):
    random, box = np.random.default_rng(0), np.array([0, 0, 80, 100])

    def assessed(pixels, deviation):
        grainy = (pixels + random.normal(0, deviation, (112, 112, 1))).clip(0, 255).astype(np.uint8)
        return assess(Face(box, TEMPLATE, grainy), TO_NAME)

    faces = lfw_faces(real_data, 10)
    assert sum(assessed(np.array(face), 6).fault is None for face in faces) >= 9
    for face in faces:
        crop = assessed(np.array(face), 6).crop
        assert np.abs(np.diff(crop.astype(int), 2, axis=0)).mean() < 3
        assert assessed(np.array(face.filter(ImageFilter.GaussianBlur(3.5))), 4).fault == "is too blurred"
        assert assessed(0.4 * np.array(face), 20).fault


def test_a_close_up_of_48_megapixels_is_one_face(yunet, real_data):
    for face in lfw_faces(real_data, 3):
        assert len(faces_in(framed(face, 3900, (6000, 8000)), yunet)) == 1
