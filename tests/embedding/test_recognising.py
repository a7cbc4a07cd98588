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
import onnx
import onnx.parser
import pytest
from PIL import Image, ImageFilter
from scipy import stats

from shufflenet_backbone import Predictor, export, train
from shufflenet_backbone.weights.catalogue import FACE_DETECTORS
from shufflenet_backbone.weights.files import read_checkpoint, write_checkpoint
from shufflenet_runtime import Gallery, InputError, Model, ModelSpec, Recogniser
from shufflenet_runtime.export_folder import DESCRIPTION, FORMAT_VERSION, checksum
from shufflenet_runtime.faces.finding import READ_AT_LEAST, TEMPLATE, Face, FaceFinder, aligned
from shufflenet_runtime.faces.quality import TO_NAME, assess
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.inputs import as_picture
from shufflenet_runtime.images.resizing import Resizing, Squash
from shufflenet_runtime.pipeline import Executor, Pipeline
from shufflenet_runtime.results import UnitVector, fisher_z
from tests.runtime.test_video import write_video
from tests.support import ROOT, photo, python, run, save_image, succeed, view_of, write_identities

# An embedder that trains in a few seconds knows only the very photo that it enrolled. So the tests of who gets named
# use two that tell identities apart: MobileFaceNet for LFW's faces, and a thumbnail for generated pictures.
THUMBNAIL = """
<ir_version: 8, opset_import: ["": 18]>
thumbnail (float[1, 3, 64, 64] input0) => (float[1, 3, 8, 8] output0) {
    blocks = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(input0)
    mean_colour = GlobalAveragePool(input0)
    output0 = Sub(blocks, mean_colour)
}
"""
NORMALISATION = """
<ir_version: 8, opset_import: ["": 18]>
normalisation (uint8[1, {side}, {side}, 3] pixels) => (float[1, 3, {side}, {side}] planes)
<float[3] imagenet_mean = {{123.675, 116.28, 103.53}}, float[3] imagenet_std = {{58.395, 57.12, 57.375}}> {{
    floats = Cast<to = 1>(pixels)
    centred = Sub(floats, imagenet_mean)
    scaled = Div(centred, imagenet_std)
    planes = Transpose<perm = [0, 3, 1, 2]>(scaled)
}}
"""


def write_embedder(folder, network, strangers):
    """Write an ONNX network as an export, with thresholds that are measured on one image each of some strangers."""
    side = network.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    output_shape = [axis.dim_value for axis in network.graph.output[0].type.tensor_type.shape.dim]
    normalisation = onnx.parser.parse_model(NORMALISATION.format(side=side))
    onnx.save(onnx.compose.merge_models(normalisation, network, [("planes", "input0")]), folder / "model.onnx")

    def describe(tail):
        size = Size(side, side)
        spec = ModelSpec("embedding", (), Squash(size), None, ("output0",), UnitVector(network.graph.name, tail))
        content = dict(format_version=FORMAT_VERSION, format="onnx", **spec.to_json(size))
        content["outputs"]["output0"].update(shape=output_shape, dtype="float32")
        content["checksum"] = checksum(content)
        (folder / DESCRIPTION).write_text(json.dumps(content))

    describe(tail=())
    vectors = np.array([result.vector for result in Model(folder, threads=1)(strangers)])
    z = fisher_z((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)])
    describe(tail=np.tanh(stats.norm.isf([1e-3, 1e-6], z.mean(), z.std())).tolist())
    return folder


@pytest.fixture(scope="module")
def thumbnail_embedder(tmp_path_factory):
    strangers = [view_of(identity, 0) for identity in range(500, 560)]
    return write_embedder(tmp_path_factory.mktemp("thumbnail"), onnx.parser.parse_model(THUMBNAIL), strangers)


@pytest.fixture(scope="module")
def face_embedder(real_data, tmp_path_factory):
    network = onnx.load(real_data / "weights/mobilefacenet.onnx")
    return write_embedder(tmp_path_factory.mktemp("mobilefacenet"), network, lfw_faces(real_data, 100)[40:])


@pytest.fixture
def yunet(real_data):
    return real_data / "weights/yunet_n_dynamic.onnx"


@pytest.fixture
def scene(real_data):
    """Give a function that makes a picture of some of LFW's people, by their numbers."""

    def make(*numbers, zoom=1):
        faces = lfw_faces(real_data, 3)
        return side_by_side([faces[number] for number in numbers], zoom)

    return make


@pytest.fixture
def enrolled(exported, tmp_path):
    return enrol_staff(exported, tmp_path)


def enrol_staff(model, folder):
    """Return a gallery with views 0 and 1 of identities 0 to 2."""
    staff = write_identities(folder / "staff", 3, views=2)
    succeed("enrol", model, folder / "g", "--whole-images", "--folders", staff)
    return folder / "g"


def lfw_faces(real_data, count):
    """Return the first photo of each of LFW's first people."""
    people = sorted((real_data / "lfw/images").iterdir())[:count]
    return [Image.open(min(person.iterdir())) for person in people]


def lfw_photos_of(real_data, name):
    return [Image.open(file) for file in sorted((real_data / "lfw/images" / name).iterdir())]


def side_by_side(faces, zoom=1):
    picture = Image.new("RGB", (640, 480), "grey")
    for place, face in enumerate(faces):
        tilted = face.rotate(10, Image.Resampling.BICUBIC, fillcolor="grey")
        picture.paste(tilted, (60 + 200 * place, 150))
    return picture.resize((640 * zoom, 480 * zoom))


def names_from_left(matches):
    return [match["name"] for match in sorted(matches, key=lambda match: match["box"])]


def faces_in(image, yunet):
    return FaceFinder(yunet.read_bytes(), 1)(as_picture(image, None, READ_AT_LEAST), Size(112, 112))


def test_faces_are_those_that_opencv_finds(yunet, scene):
    assert hashlib.sha256(yunet.read_bytes()).hexdigest() in FACE_DETECTORS["yunet_n"][1]
    picture = scene(0, 1, 2)
    found = faces_in(picture, yunet)
    _, wanted = cv2.FaceDetectorYN.create(str(yunet), "", picture.size, 0.7).detect(np.array(picture)[..., ::-1].copy())
    assert len(wanted) == 3
    np.testing.assert_allclose([face.landmarks.ravel() for face in found], wanted[:, 4:14], atol=0.05)
    np.testing.assert_allclose(
        [face.box for face in found], np.hstack([wanted[:, :2], wanted[:, :2] + wanted[:, 2:4]]), atol=0.05
    )


@pytest.mark.parametrize(("zoom", "angle"), [(1, 0), (0.9, -25), (3.3, 40), (6, 170)])
def test_aligning_undoes_a_turn_and_a_zoom(zoom, angle):
    face = photo(0, 112)
    moving = cv2.getRotationMatrix2D((56, 56), angle, zoom) + np.array([0, 0, 450])
    picture = Image.fromarray(cv2.warpAffine(face, moving, (1000, 1000), borderMode=cv2.BORDER_REPLICATE))
    found = aligned(picture, cv2.transform(TEMPLATE[None], moving)[0], Size(112, 112))
    assert np.abs(found.astype(int) - face).mean() < 1


def test_from_photos_to_names(face_embedder, real_data, yunet, tmp_path, capsys):
    portrait, another_day, *_ = lfw_photos_of(real_data, "Aaron_Peirsol")
    stranger = lfw_photos_of(real_data, "Aaron_Sorkin")[0]
    gallery = tmp_path / "people"
    enrolled_photo = save_image(tmp_path / "portrait.png", side_by_side([portrait]))
    succeed("enrol", face_embedder, gallery, "Zoë  <b>", enrolled_photo, "--face-detector", yunet)

    nobody = save_image(tmp_path / "nobody.png", side_by_side([]))
    both = save_image(tmp_path / "both.png", side_by_side([another_day, stranger]))
    before = gallery.read_bytes()
    for file, cause in [(nobody, "nobody.png: has no faces"), (both, "both.png: has 2 faces")]:
        assert run("enrol", face_embedder, gallery, "Ada", enrolled_photo, file) == 1
        assert cause in capsys.readouterr().err
    assert gallery.read_bytes() == before

    pictures = [np.array(side_by_side(faces)) for faces in ([another_day], [], [stranger])]
    video = write_video(tmp_path / "door.mp4", pictures)
    large = save_image(tmp_path / "large.jpg", side_by_side([another_day], zoom=5))
    succeed("predict", face_embedder, both, large, video, "--gallery", gallery, "--out", tmp_path / "out")
    images = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    in_both, in_large = (image["matches"] for image in images)
    assert names_from_left(in_both) == ["Zoë <b>", None]
    assert names_from_left(in_large) == ["Zoë <b>"]
    assert all(match["cosine"] < 0.9 for match in in_both)  # both faces are clear, and neither is the enrolled photo
    left_box = min(match["box"] for match in in_both)
    np.testing.assert_allclose(in_large[0]["box"], 5 * np.array(left_box), atol=25)
    lines = (tmp_path / "out/videos/door.jsonl").read_text().splitlines()
    assert [names_from_left(json.loads(line)["matches"]) for line in lines] == [["Zoë <b>"], [], [None]]


def test_people_are_named_from_other_photos_and_strangers_are_not(face_embedder, real_data, yunet):
    people = [person.name for person in sorted((real_data / "lfw/images").iterdir())[100:250]]
    photos = {name: lfw_photos_of(real_data, name) for name in people}
    staff = [name for name in people if len(photos[name]) > 1][:10]
    strangers = [name for name in people if name not in staff][:10]
    model = Model(face_embedder)
    lock = Recogniser(model, Recogniser.new_gallery(model, yunet))
    lock.enrol((name, framed(photos[name][0])) for name in staff)

    given_names = {name: lock(framed(photos[name][1])).names for name in staff}
    assert all(names in ([name], [None]) for name, names in given_names.items())
    assert sum(names == [name] for name, names in given_names.items()) >= 8
    for name in strangers:
        matches = lock(framed(photos[name][0]))
        assert matches.names == [None]
        assert np.isfinite(matches.cosines).all()  # the face was compared, and not refused as poor


def test_a_new_view_gets_its_own_name_and_a_stranger_none(thumbnail_embedder, tmp_path):
    lock = Recogniser(Model(thumbnail_embedder), enrol_staff(thumbnail_embedder, tmp_path))
    for identity in range(3):
        matches = lock(view_of(identity, 2))
        assert matches.names == [f"Person_{identity}"]
        assert matches.cosines[0] < 0.99  # it is not an enrolled view
    for identity in range(3, 23):
        assert lock(view_of(identity, 2)).names == [None]


def test_a_face_enrolled_with_a_checkpoint_has_the_same_vector_in_its_export(real_data, yunet, scene, tmp_path):
    for person in sorted((real_data / "lfw/images").iterdir())[10:310]:
        shutil.copytree(person, tmp_path / "faces" / person.name)
    checkpoint = train(
        "arcface_shufflenet_v2_custom",
        data_root=tmp_path / "faces",
        pretrained=real_data / "weights/torchvision_shufflenet_v2_x0_5_fp16.pth",
        work_dir=tmp_path / "run",
        epochs=2,
        seed=0,
    ).best.checkpoint
    exported = export(checkpoint, "onnx", tmp_path / "model").folder
    portrait = save_image(tmp_path / "ada.png", scene(0))
    succeed("enrol", checkpoint, tmp_path / "people", "Ada", portrait, "--face-detector", yunet)
    matches = Recogniser(Model(exported), tmp_path / "people")(scene(0, 1))
    assert names_from_left(matches.to_json()["matches"]) == ["Ada", None]
    assert matches.cosines.max() == pytest.approx(1, abs=1e-3)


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
    image = save_image(tmp_path / "new.png", photo(9))
    before = enrolled.read_bytes()
    assert run("enrol", exported, image, "Ada", image) == 1
    monkeypatch.setattr(os, "fsync", lambda file: os.close(-1))
    assert run("enrol", exported, enrolled, "Ada", image) == 1
    assert enrolled.read_bytes() == before
    assert Image.open(image).size == (64, 64)
    assert not list(tmp_path.glob(".*partial"))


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
    content = enrolled.read_bytes()
    whole = Gallery.read(enrolled)
    refused = 0
    for place in range(0, len(content), 5):
        with_a_bit_flipped = bytearray(content)
        with_a_bit_flipped[place] ^= 1 << (place % 8)
        for damaged in (content[:place], with_a_bit_flipped):
            enrolled.write_bytes(damaged)
            try:
                read = Gallery.read(enrolled)
            except InputError:
                refused += 1
            else:
                assert (read.names, read.vectors.tolist()) == (whole.names, whole.vectors.tolist())
    assert refused > len(content) / 5


def test_only_the_same_weights_may_use_it(embedder, exported, checkpoints, enrolled, tmp_path):
    with_checkpoint = Recogniser(Predictor(embedder), enrolled)
    with_export = Recogniser(Model(exported), enrolled)
    assert with_checkpoint(view_of(2, 0)).names == ["Person_2"]  # which the export enrolled
    for unseen in (view_of(2, 2), view_of(7, 0)):
        assert with_checkpoint(unseen).cosines == pytest.approx(with_export(unseen).cosines, abs=1e-3)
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


def run_the_docs_lock(model, gallery, folder):
    """Run the docs' example where PyTorch and OpenCV are missing. Return its last line, and its peak memory in kB."""
    gallery.write(folder / "people.gallery")
    (folder / "model").symlink_to(model)
    code = "import sys; sys.modules.update(torch=None, cv2=None)\n"
    code += re.search(r"```python\n(.*?)```", (ROOT / "docs/faces.md").read_text(), re.DOTALL)[1]
    code += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    *printed, peak = python("-c", code, cwd=folder).splitlines()
    return printed[-1], int(peak)


def test_the_docs_lock_knows_ada_on_another_day_and_not_the_stranger_beside_her(
    face_embedder, real_data, yunet, tmp_path
):
    portrait, another_day, *_ = lfw_photos_of(real_data, "Aaron_Peirsol")
    stranger = lfw_photos_of(real_data, "Aaron_Sorkin")[0]
    save_image(tmp_path / "ada.jpg", side_by_side([portrait]))
    save_image(tmp_path / "door.jpg", side_by_side([another_day, stranger]))
    names, _ = run_the_docs_lock(face_embedder, Recogniser.new_gallery(Model(face_embedder), yunet), tmp_path)
    assert sorted(names.split()) == ["Ada", "None"]


def test_the_docs_lock_runs_without_pytorch_in_200_mb_with_10000_people(exported, yunet, scene, tmp_path):
    gallery = Recogniser.new_gallery(Model(exported), yunet)
    gallery.add([f"person {number // 3}" for number in range(30_000)], np.random.randn(30_000, 128) / 12)
    for name in ("ada.jpg", "door.jpg"):  # one photo, since this measures a native export that has barely trained
        save_image(tmp_path / name, scene(0, zoom=6))
    names, peak = run_the_docs_lock(exported, gallery, tmp_path)
    assert names.startswith("Ada")
    assert peak < 200_000


def framed(face, side=112, size=(256, 256)):
    picture = Image.new("RGB", size, (110, 110, 110))
    picture.paste(face.resize((side, side), Image.Resampling.LANCZOS), (size[0] // 3, size[1] // 3))
    return picture


@pytest.mark.parametrize("seed", range(5))
def test_landmarks_are_fitted_to_the_template_as_arcface_fits_them(seed):
    """That is Umeyama's closed form. These landmarks are a turned face's, which no similarity fits well."""
    landmarks = TEMPLATE * (1.2, 2) + 100 + np.random.default_rng(seed).normal(0, 8, (5, 2))
    source = landmarks - landmarks.mean(0)
    target = TEMPLATE - TEMPLATE.mean(0)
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
        match = lock(picture).to_json()["matches"][0]
        assert match | dict(box=0) == dict(name=None, cosine=None, box=0)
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
    random = np.random.default_rng(0)
    executor = GivenVectors()
    rate = 0.05
    tail = np.tanh(stats.norm.isf([1e-3, 1e-6]) / 128**0.5).tolist()
    embedder = Pipeline(ModelSpec("embedding", (), Resizing(), None, (), UnitVector("", tail)), executor)
    ada = random.normal(size=128)
    frame = np.zeros((4, 4, 3), np.uint8)
    gallery = Recogniser.new_gallery(embedder, None)
    gallery.add(["Ada"], [ada / np.linalg.norm(ada)])

    def names_during_visit(person, see, looks=60):
        for _ in range(looks):
            executor.vector = person + random.normal(size=128)
            yield see(frame).names[0]

    def share_let_in(method):
        strangers = random.normal(size=(100, 128))
        are_let_in = []
        for stranger in strangers:
            see = getattr(Recogniser(embedder, gallery, rate), method)
            are_let_in.append(any(names_during_visit(stranger, see)))
        return np.mean(are_let_in)

    assert share_let_in("on_frame") <= rate < share_let_in("__call__") / 5
    watch = Recogniser(embedder, gallery, 1e-3).on_frame
    assert not any(names_during_visit(-ada, watch))
    assert all(names_during_visit(ada, watch, 600))
    assert not any(names_during_visit(random.normal(size=128), watch))  # who steps into her place


def test_someone_who_was_removed_meanwhile_stays_removed(thumbnail_embedder, tmp_path):
    enrolled = enrol_staff(thumbnail_embedder, tmp_path)
    lock = Recogniser(Model(thumbnail_embedder), enrolled)
    new_view = view_of(1, 2)
    lock.enrol([("Ada", photo(9))])
    assert lock(new_view).names == ["Person_1"]
    succeed("enrol", thumbnail_embedder, enrolled, "--remove", "Person_1")
    succeed("enrol", thumbnail_embedder, enrolled, "Bob", save_image(tmp_path / "bob.png", photo(8)))
    assert lock(new_view).names == [None]
    stale = Gallery.read(enrolled)
    lock.gallery.remove("Person_0")
    lock.gallery.write(enrolled)
    stale.write(enrolled)
    assert sorted(Gallery.read(enrolled).photo_counts()) == ["Ada", "Bob", "Person_2"]


def test_a_killed_write_leaves_no_vectors_behind(enrolled, tmp_path):
    before = set(tmp_path.iterdir())
    code = "import os; from shufflenet_runtime import Gallery; os.fsync = os._exit\n"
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
    random = np.random.default_rng(0)
    box = np.array([0, 0, 80, 100])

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
