"""`predict`, as a function and as a command: what it accepts, which engine it takes, and that it keeps its work."""

import inspect
import json
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone import Predictor, export, predict
from shufflenet_backbone.cli import _parse, arguments
from shufflenet_backbone.graph.tracing import UnsupportedOp
from shufflenet_backbone.inference.engines import IMAGES_FOR_KERNELS
from shufflenet_backbone.kernels import accelerated
from shufflenet_backbone.predicting import names
from shufflenet_backbone.predicting.folders import list_images
from shufflenet_backbone.predicting.results_file import ResultsFile
from shufflenet_runtime import InputError
from shufflenet_runtime.video import connection
from tests.support import ROOT, TASKS, photo, python, run, save_image, succeed
from tests.test_layering import imports_in


def results(folder):
    return json.loads((folder / "predictions.json").read_text())


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return export(trained["classification"] / "best.pth", "onnx", tmp_path_factory.mktemp("onnx")).folder


def test_the_function_returns_what_it_did_and_prints_nothing(trained, tmp_path, capsys):
    for number in range(3):
        save_image(tmp_path / f"photos/{number}.png", photo(number))
    (tmp_path / "photos/bad.png").write_bytes(b"broken")
    checkpoint = trained["detection"] / "best.pth"
    out = tmp_path / "out"
    written = []
    capsys.readouterr()

    predicted = predict(
        checkpoint,
        tmp_path / "photos",
        out=str(out),
        score_threshold=0.05,
        labels="coco",
        on_written=lambda *announcement: written.append(announcement),
    )
    assert (predicted.folder, predicted.images, predicted.videos, predicted.draft) == (out, 3, 0, out / "labelled")
    assert [failure.file for failure in predicted.failures] == [str(tmp_path / "photos/bad.png")]
    assert written == [("3 of 4 images done", out / "predictions.json"), ("Model-labelled data", out / "labelled")]
    assert capsys.readouterr().out == ""
    alone = Predictor(checkpoint, engine="torch")
    assert results(out)["images"][0]["detections"] == alone(photo(0), 0.05).records(alone.classes) != []

    # The command takes the function's job for its own, and so finishes it.
    save_image(tmp_path / "photos/bad.png", photo(9))
    succeed("predict", checkpoint, tmp_path / "photos", "--out", out, "--score-threshold", 0.05)
    assert capsys.readouterr().out == f"4 of 4 images done: {out / 'predictions.json'}\n"


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (dict(model=None), "model must be a path"),
        (dict(sources=[]), "sources is empty"),
        (dict(sources=photo(0)), "each of sources must be"),
        (dict(sources=b"\0"), "each of sources must be"),
        (dict(sources=-1), "each of sources must be"),
        (dict(sources="b.png"), "no such file"),
        (dict(sources="rtsp:/admin:hunter2@127.0.0.1/live.mp4"), "a URL is malformed"),
        (dict(out="http://admin:hunter2@127.0.0.1:9/a"), "is a URL"),
        (dict(out=3), "out must be a path"),
        (dict(out="."), "is not empty"),
        (dict(score_threshold=30), "from 0 to 1"),
        (dict(score_threshold="0.5"), "from 0 to 1"),
        (dict(tile="yes"), "tile must be"),
        (dict(no_pictures="no"), "True or False"),
        (dict(labels="csv"), "labels must be one of"),
        (dict(false_accept_rate=0.1), "is for --gallery"),
        (dict(gallery="g", false_accept_rate="low"), "must be a number"),
        (dict(engine="fast"), "engine must be one of"),
        (dict(precision="fp16"), "precision must be one of"),
        (dict(image_size=0), "image_size must be"),
        (dict(config=1), "config must be a path"),
        (dict(cfg_options=["a=1"]), "cfg_options must be a dict"),
        (dict(on_written=True), "must be a function"),
    ],
)
def test_a_bad_argument_of_predict_is_named_and_nothing_is_written(wrong, cause, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_open_video", lambda *arguments, **options: pytest.fail("it was opened"))
    monkeypatch.chdir(tmp_path)
    save_image(tmp_path / "a.png", photo(0))
    with pytest.raises(InputError, match=cause) as refusal:
        predict(**dict(model=trained["detection"] / "best.pth", sources="a.png") | wrong)
    assert "hunter2" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == [tmp_path / "a.png"]


def test_only_a_detectors_results_make_a_draft(exported, tmp_path):
    with pytest.raises(InputError, match="a detector's boxes"):
        predict(exported, save_image(tmp_path / "a.png", photo(0)), out=tmp_path / "out", labels="coco")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (dict(checkpoint=None), "checkpoint must be a path"),
        (dict(format="tflite"), "format must be one of"),
        (dict(out=None), "out must be a path"),
        (dict(precision=8), "precision must be one of"),
        (dict(size="640x480"), "size must be"),
        (dict(target="amiga"), "target must be one of"),
        (dict(name=7), "the name must be"),
        (dict(raw="no"), "True or False"),
        (dict(score_threshold=30), "from 0 to 1"),
        (dict(sample=photo(0)), "sample must be a path"),
        (dict(calibration_root=["a.png"]), "calibration_root must be a path"),
        (dict(config={}), "config must be a path"),
        (dict(cfg_options="a=1"), "cfg_options must be a dict"),
    ],
)
def test_a_bad_argument_of_export_is_named_before_the_checkpoint_is_opened(wrong, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        export(**dict(checkpoint=tmp_path / "absent.pth", format="onnx", out=tmp_path / "out") | wrong)


@pytest.mark.parametrize(
    ("function", "words"), [(predict, "predict model a.png"), (export, "export best.pth --format onnx --out model")]
)
def test_each_flag_is_a_documented_argument(function, words):
    parameters = set(inspect.signature(function).parameters)
    assert set(vars(_parse(words.split()))) - {"command"} == parameters - {"on_written"}
    assert all(f"\n    {name}: " in inspect.getdoc(function) for name in parameters)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("mask_classes=01,traffic light", ["01", "traffic light"]),
        ("classes=true", ["true"]),
        ("classes=None", None),
        ("model.head.num_classes=3", 3),
        ("balance_classes=False", False),
    ],
)
def test_only_lists_of_classes_stay_text(setting, value):
    (parsed,) = arguments.settings(_parse(["inspect-data", "--cfg-options", setting])).values()
    assert parsed == value


def test_the_function_imports_no_torch_for_an_export(exported, tmp_path):
    save_image(tmp_path / "a.png", photo(0))
    code = f"""
import sys
from shufflenet_backbone import predict
print(predict({str(exported)!r}, "a.png").images, "torch" in sys.modules)"""
    assert python("-c", code, cwd=tmp_path).split() == ["1", "False"]


def test_predicting_imports_nothing_that_needs_torch_even_lazily():
    barred = "torch", "mmengine", "shufflenet_backbone.inference", "shufflenet_backbone.weights"
    for file in (ROOT / "shufflenet_backbone/predicting").glob("*.py"):
        assert not [name for name in imports_in(file) if name.startswith(barred)], file


@pytest.fixture
def lowered(monkeypatch):
    """The input's size, each time that a network is lowered for the kernels."""
    sizes = []
    lower = accelerated.lower

    def recording(graph, *rest):
        sizes.append(tuple(graph.input.output.size))
        return lower(graph, *rest)

    monkeypatch.setattr(accelerated, "lower", recording)
    return sizes


def blank(side):
    return np.zeros((side, side, 3), np.uint8)


def test_auto_starts_a_long_job_on_the_kernels_and_keeps_a_short_one_off_them(trained, lowered):
    for expected_images, moved in ((IMAGES_FOR_KERNELS - 1, 0), (IMAGES_FOR_KERNELS, 1)):
        predictor = Predictor(trained["segmentation"] / "best.pth", expected_images=expected_images)
        predictor(blank(64))
        assert len(lowered) == moved
        for side in (64, 50, 40):  # sizes met once stay on PyTorch
            predictor(blank(side))
        assert len(lowered) == moved


def test_auto_moves_any_shape_that_keeps_coming(trained, lowered):
    predictor = Predictor(trained["segmentation"] / "best.pth", expected_images=1)
    for _ in range(IMAGES_FOR_KERNELS - 1):
        predictor(blank(64))
    assert not lowered
    predictor(blank(64))
    assert len(lowered) == 1


def test_auto_lowers_each_shape_once_however_many_take_turns(trained, lowered, monkeypatch):
    monkeypatch.setattr(accelerated, "PLANS_KEPT", 4)
    predictor = Predictor(trained["segmentation"] / "best.pth")
    for side in [*range(32, 41)] * (IMAGES_FOR_KERNELS + 2):
        predictor(blank(side))
    assert len(lowered) == len(set(lowered)) == 2


def test_auto_leaves_what_the_kernels_cannot_take_to_pytorch(trained, monkeypatch):
    attempts = []

    def refusing(*arguments):
        attempts.append(arguments)
        raise UnsupportedOp("an op")

    monkeypatch.setattr(accelerated, "trace", refusing)
    checkpoint = trained["classification"] / "best.pth"
    assert Predictor(checkpoint)([photo(0)] * 2) == [Predictor(checkpoint, engine="torch")(photo(0))] * 2
    assert len(attempts) == 1


def test_a_killed_job_leaves_whole_json_and_the_same_command_finishes_it(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        save_image(tmp_path / f"photos/{number}.png", photo(number))
    code = f"""
import os, signal
from shufflenet_backbone import predict
from shufflenet_backbone.predicting.results_file import ResultsFile
add = ResultsFile.add
ResultsFile.add = lambda file, record: add(file, record) if file.count < 5 else os.kill(os.getpid(), signal.SIGKILL)
predict({str(exported)!r}, "photos")"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert len(results(tmp_path / "predictions/1")["images"]) == 5
    for _ in range(2):
        succeed("predict", exported, "photos")
    assert results(tmp_path / "predictions/1") == results(tmp_path / "predictions/2")


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_rerun_finishes_the_job(mishap, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(30):
        save_image(tmp_path / f"{number:02}.png", photo(number))
    command = "predict", trained["classification"] / "best.pth", "."
    predicted = []
    call = Predictor.__call__

    def failing_once(self, image):
        if np.array_equal(image.rgb, photo(20)) and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise mishap
        predicted.append(image)
        return call(self, image)

    monkeypatch.setattr(Predictor, "__call__", failing_once)
    assert run(*command) != 0
    stopped = results(tmp_path / "predictions/1")
    assert (len(stopped["images"]), stopped["finished"]) == (20, False)
    assert run(*command, "--out", "predictions/1", "--no-pictures") == 1  # another job
    predicted.clear()
    succeed(*command)
    assert len(predicted) == 10
    succeed(*command)
    assert results(tmp_path / "predictions/1") == results(tmp_path / "predictions/2")


def test_the_file_stays_whole_when_the_disk_fills(tmp_path):
    file = ResultsFile(tmp_path, "job", ["a"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    before = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"predictions\.json"):
            for _ in range(100):
                file.add(dict(image="x" * 100))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, before)
    assert len(results(tmp_path)["images"]) == file.count > 5


@pytest.mark.parametrize("task", TASKS)
def test_long_strips_and_stacks(task, trained, tmp_path):
    for name, shape in dict(tall=(70_000, 16), wide=(1, 200)).items():
        save_image(tmp_path / f"in/{name}.png", np.zeros(shape, np.uint8))
    first, *others = (Image.fromarray(photo(page)) for page in range(3))
    first.save(tmp_path / "in/stack.tif", save_all=True, append_images=others)
    succeed("predict", trained[task] / "best.pth", tmp_path / "in", "--out", tmp_path / "out")
    images = results(tmp_path / "out")["images"]
    assert [image.get("page") for image in images] == [0, 1, 2, None, None]
    assert len({(tmp_path / "out" / image["picture"]).read_bytes() for image in images}) == 5


def test_naming_files_of_one_name_takes_linear_work(tmp_path, monkeypatch):
    files = [tmp_path / f"{number}/a.jpg" for number in range(300)]
    keys = []
    match_key = names.match_key
    for file in files:
        file.parent.mkdir()
        file.touch()
    monkeypatch.setattr(names, "match_key", lambda name: keys.append(name) or match_key(name))
    assert len(set(list_images(files).values())) == 300
    assert len(keys) < 10 * 300


def test_a_name_that_is_taken_gets_the_first_free_number():
    unique = names.UniqueNames()
    unique.reserve(["b", "A_3"])
    assert [unique.claim(stem) for stem in ("a", "A", "a", "a_2", "b")] == ["a", "A_2", "a_4", "a_2_2", "b_2"]


def test_a_bad_photo_costs_only_its_own_labels_and_a_rerun_spares_corrections(checkpoints, tmp_path):
    for name in "abc":
        save_image(tmp_path / f"photos/{name}.png", photo(ord(name)))
    for name in "de":
        (tmp_path / f"photos/{name}.png").write_bytes(b"broken")
    command = "predict", checkpoints["detection"], tmp_path / "photos", "--labels", "yolo", "--out", tmp_path / "out"

    def drafted(folder):
        return "".join(sorted(file.stem for file in (tmp_path / "out" / folder).glob("labels/*")))

    assert (run(*command), drafted("labelled")) == (1, "abc")
    save_image(tmp_path / "photos/d.png", photo(4))
    assert (run(*command), drafted("labelled")) == (1, "abcd")
    (tmp_path / "out/labelled/labels/a.txt").write_text("corrected")
    save_image(tmp_path / "photos/e.png", photo(5))
    assert (run(*command), drafted("labelled_2")) == (0, "abcde")
    assert (tmp_path / "out/labelled/labels/a.txt").read_text() == "corrected"


def test_a_job_that_stopped_before_its_labels_is_finished(checkpoints, tmp_path, monkeypatch):
    image = save_image(tmp_path / "a.png", photo(0))
    command = "predict", checkpoints["detection"], image, "--labels", "voc", "--out", tmp_path / "out"
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "copyfile", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        assert run(*command) == 130
    assert run(*command) == 0
    assert (tmp_path / "out/labelled/Annotations/a.xml").exists()
