import json
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone import Predictor, export
from shufflenet_runtime import Model, video
from shufflenet_runtime.errors import FileError
from shufflenet_runtime.sources import without_secrets
from tests.support import photo, run, succeed


def write_video(path, pictures, rotation=0):
    with av.open(path, "w") as file:
        stream = file.add_stream("h264", 10, dict(crf="10", preset="ultrafast"))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.set_display_rotation(rotation)
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(stream.encode(None))
    return path


def read_by_opencv(path):
    capture, frames = cv2.VideoCapture(path), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames


@contextmanager
def camera(connections):
    """MJPEG over HTTP on loopback. Each connection gives frames of so many rising shades, and then breaks."""
    listener, shades = socket.create_server(("127.0.0.1", 0)), iter(range(256))

    def serve():
        with suppress(OSError), listener:
            for count in connections:
                with listener.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=x\r\n\r\n")
                    for _ in range(count):
                        Image.new("RGB", (64, 48), (next(shades),) * 3).save(jpeg := BytesIO(), "JPEG")
                        head = f"--x\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
                        client.sendall(head.encode() + jpeg.getvalue() + b"\r\n")
                        time.sleep(0.01)

    threading.Thread(target=serve, daemon=True).start()
    with listener:
        yield f"http://admin:hunter2@127.0.0.1:{listener.getsockname()[1]}/video?key=hunter2"


@pytest.fixture(scope="module")
def exported(checkpoints, tmp_path_factory):
    return export(checkpoints["detection"], "onnx", tmp_path_factory.mktemp("video") / "onnx").folder


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_upright_as_in_opencv(tmp_path, rotation):
    file = write_video(tmp_path / "phone.mp4", [photo(number)[:48] for number in range(3)], rotation)
    frames = list(video.frames(file))
    assert [(frame.number, round(frame.time, 3)) for frame in frames] == [(0, 0), (1, 0.1), (2, 0.2)]
    for frame, wanted in zip(frames, read_by_opencv(file), strict=True):
        assert np.abs(frame.rgb - wanted.astype(int)).mean() < 3


def test_tags_need_not_be_utf8(tmp_path):
    file = write_video(tmp_path / "old.avi", [photo(0)])
    file.write_bytes((content := file.read_bytes()).replace(b"Lavf", "Café".encode("latin-1")))
    assert b"Lavf" in content and len(list(video.frames(file))) == 1


def test_predict_writes_a_line_and_a_drawn_frame_for_each(exported, checkpoints, tmp_path):
    file = write_video(tmp_path / "a% b.mp4", [photo(number) for number in range(5)])
    for name, model in dict(export=exported, checkpoint=checkpoints["detection"]).items():
        succeed("predict", model, file, "--out", tmp_path / name, "--score-threshold", 0.05)
        lines = [json.loads(line) for line in (tmp_path / name / "videos/a% b.jsonl").read_text().splitlines()]
        assert [line["time"] for line in lines] == [0, 0.1, 0.2, 0.3, 0.4]
        alone = [Model(exported)(frame.rgb, 0.05).scores[0] for frame in video.frames(file)]
        assert [line["detections"][0]["score"] for line in lines] == pytest.approx(alone, abs=2e-3)
        assert len(read_by_opencv(tmp_path / name / "videos/a% b.mp4")) == 5


@pytest.mark.parametrize("content", [b"", b"not a video", None])
def test_a_bad_video_is_named_and_leaves_no_files(exported, tmp_path, capsys, content):
    if content is not None:
        (tmp_path / "bad.mp4").write_bytes(content)
    assert run("predict", exported, tmp_path / "bad.mp4", "--out", tmp_path / "out") == 1
    assert "bad.mp4" in capsys.readouterr().err and not (tmp_path / "out/videos").exists()


@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_a_file_that_is_cut_short_is_an_error(tmp_path, suffix):
    file = write_video(tmp_path / f"a.{suffix}", [photo(number) for number in range(40)])
    assert len(list(video.frames(file))) == 40
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(FileError, match=r"cut short|past frame"):
        list(video.frames(file))


def test_a_live_source_drops_stale_frames_and_survives_a_break(monkeypatch):
    monkeypatch.setattr(video, "PATIENCE", 1.5)
    shades = []
    with camera([60, 60]) as url, pytest.raises(FileError, match="no frame for"):
        for frame in video.frames(url):
            shades.append(int(frame.rgb.mean()))
            time.sleep(0.1)
    assert shades == sorted(shades) and len(shades) < 100 and shades[0] < 60 < shades[-1]


def test_ctrl_c_leaves_playable_files_and_no_password(exported, tmp_path):
    with camera([250]) as url:
        command = [sys.executable, "-m", "shufflenet_backbone", "predict", exported, url, "--out", tmp_path]
        # A shell makes its background jobs ignore Ctrl-C, and these tests may be one.
        heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, preexec_fn=heeding)
        while process.poll() is None and not any(len(f.read_text().split("\n")) > 5 for f in tmp_path.rglob("*.jsonl")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[0]
    (lines,), (drawn,) = tmp_path.rglob("*.jsonl"), tmp_path.rglob("*.mp4")
    assert process.returncode and b"Traceback" not in said
    assert len(read_by_opencv(drawn)) >= len([json.loads(line) for line in lines.read_text().splitlines()]) - 1 >= 4
    saved = b"".join(bytes(file) + file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"hunter2" not in said + saved


@pytest.mark.parametrize(
    "url, shown",
    [
        ("rtsp://admin:hunter2@10.0.0.2:554/live", "rtsp://10.0.0.2:554/..."),
        ("rtsp://admin:hun@ter2@cam", "rtsp://cam/..."),
        ("rtsp://admin:hunter2/#@cam/live", "rtsp://..."),
        ("rtsp://admin:12/hunter2@cam/live", "rtsp://..."),
        ("rtsp://[::1]/user=admin&password=hunter2", "rtsp://[::1]/..."),
        ("rtsp://admin:hunter2", "rtsp://..."),
    ],
)
def test_a_url_is_shown_without_what_may_be_a_password(url, shown):
    assert without_secrets(url) == shown


def test_tracking_counts_the_people_who_cross_a_street(real_data):
    import supervision
    from trackers import ByteTrackTracker

    model = Predictor(real_data / "weights/nanodet-plus-m_416.param", engine="kernels", score_threshold=0.3)
    tracker, people = ByteTrackTracker(), model.classes.index("person")
    anchor = [supervision.Position.CENTER]
    line = supervision.LineZone(supervision.Point(320, 0), supervision.Point(320, 480), anchor, 5)
    for _, found in model.stream(real_data / "street/street.mp4"):
        tracked = tracker.update(found.take(found.labels == people).to_supervision(model.classes))
        line.trigger(tracked[tracked.tracker_id >= 0])
    truth = np.loadtxt(real_data / "street/gt.txt", delimiter=",")
    sides = [
        (rows[:, 2] + rows[:, 4] / 2 > 320)[[0, -1]] for id in set(truth[:, 1]) for rows in [truth[truth[:, 1] == id]]
    ]
    assert line.in_count + line.out_count == pytest.approx(sum(first != last for first, last in sides), abs=1)
