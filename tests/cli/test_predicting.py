"""`predict` keeps what it has done."""

import json
import resource
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone import Predictor
from shufflenet_backbone.predicting import folders as folder_prediction
from shufflenet_backbone.predicting.results_file import ResultsFile
from tests.support import TASKS, photo, run, save_image, succeed


def results(folder):
    return json.loads((folder / "predictions.json").read_text())


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_rerun_finishes_the_job(mishap, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(30):
        save_image(tmp_path / f"{number:02}.png", photo(number))
    command, predicted, call = ("predict", trained["classification"] / "best.pth", "."), [], Predictor.__call__

    def failing_once(self, image):
        if np.array_equal(image.rgb, photo(20)) and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise mishap
        predicted.append(image)
        return call(self, image)

    monkeypatch.setattr(Predictor, "__call__", failing_once)
    assert run(*command) != 0
    assert (len(results(tmp_path / "predictions/1")["images"]), results(tmp_path / "predictions/1")["finished"]) == (
        20,
        False,
    )
    assert run(*command, "--out", "predictions/1", "--no-pictures") == 1  # another job
    predicted.clear()
    succeed(*command)
    assert len(predicted) == 10
    succeed(*command)
    assert results(tmp_path / "predictions/1") == results(tmp_path / "predictions/2")


def test_the_file_stays_whole_when_the_disk_fills(tmp_path):
    file, limits = ResultsFile(tmp_path, "job", ["a"]), resource.getrlimit(resource.RLIMIT_FSIZE)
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
    files, keys, match_key = [tmp_path / f"{number}/a.jpg" for number in range(300)], [], folder_prediction.match_key
    for file in files:
        file.parent.mkdir()
        file.touch()
    monkeypatch.setattr(folder_prediction, "match_key", lambda name: keys.append(name) or match_key(name))
    assert len(set(folder_prediction.list_images(files).values())) == 300
    assert len(keys) < 10 * 300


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
