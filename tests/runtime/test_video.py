import json
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from shufflenet_backbone import Predictor, export
from shufflenet_runtime import Model
from shufflenet_runtime.addresses import without_secrets
from shufflenet_runtime.errors import FileError
from shufflenet_runtime.results import Boxes
from shufflenet_runtime.video import connection as video_connection
from shufflenet_runtime.video import reading as video
from tests.support import photo, run, succeed


def write_video(path, pictures, rotation=0, mirrored=False, pixel_aspect=1, **container):
    with av.open(path, "w", **container) as file:
        stream = file.add_stream("h264", 10, dict(crf="10", preset="ultrafast", g="10"))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.set_display_rotation(rotation, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for picture in pictures:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(stream.encode(None))
    return path


def read_by_opencv(path):
    capture = cv2.VideoCapture(path)
    frames = []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame[..., ::-1])
    return frames


@contextmanager
def camera(connections):
    """Serve MJPEG over HTTP on loopback. Each connection gives frames of so many rising shades, and then breaks."""
    listener = socket.create_server(("127.0.0.1", 0))
    shades = iter(range(256))

    def serve():
        with suppress(OSError), listener:
            for count in connections:
                with listener.accept()[0] as client:
                    client.recv(4096)
                    client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=x\r\n\r\n")
                    for _ in range(count):
                        jpeg = BytesIO()
                        Image.new("RGB", (64, 48), (next(shades),) * 3).save(jpeg, "JPEG")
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
    content = file.read_bytes()
    file.write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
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
    (lines,) = tmp_path.rglob("*.jsonl")
    (drawn,) = tmp_path.rglob("*.mp4")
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
    tracker = ByteTrackTracker()
    people = model.classes.index("person")
    anchor = [supervision.Position.CENTER]
    line = supervision.LineZone(supervision.Point(320, 0), supervision.Point(320, 480), anchor, 5)
    for _, found in model.stream(real_data / "street/street.mp4"):
        tracked = tracker.update(found.take(found.labels == people).to_supervision(model.classes))
        line.trigger(tracked[tracked.tracker_id >= 0])
    truth = np.loadtxt(real_data / "street/gt.txt", delimiter=",")
    crossings = 0
    for person in set(truth[:, 1]):
        rows = truth[truth[:, 1] == person]
        is_on_the_right = rows[:, 2] + rows[:, 4] / 2 > 320
        if is_on_the_right[0] != is_on_the_right[-1]:
            crossings += 1
    assert line.in_count + line.out_count == pytest.approx(crossings, abs=1)


@contextmanager
def web_server(reply, with_length=True):
    """Serve HTTP on loopback, without ranges. ``reply`` gives the bytes for a path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = reply(self.path[1:])
            self.send_response(200)
            if with_length:
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def photos(count):
    return [photo(number) for number in range(count)]


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_a_mirrored_clip_is_turned_and_then_mirrored(tmp_path, rotation):
    (frame,) = video.frames(write_video(tmp_path / "selfie.mp4", [photo(0)[:48]], rotation, mirrored=True))
    assert np.abs(frame.rgb - np.rot90(photo(0)[:48], rotation // 90)[:, ::-1].astype(int)).mean() < 3


def test_pixels_come_out_square(tmp_path):
    (frame,) = video.frames(write_video(tmp_path / "dvd.mp4", photos(1), pixel_aspect=1.5))
    assert np.abs(frame.rgb - cv2.resize(photo(0), (96, 64)).astype(int)).mean() < 3


def test_hdr_comes_out_as_the_picture_that_was_graded(tmp_path):
    """The clip is graded by ITU-R BT.2087's matrix and BT.2100's PQ curve, with white at BT.2408's 203 nits."""
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    power = ((photo(0) / 255) ** 2.4 @ to_2020.T * 203 / 10_000) ** (2610 / 16384)
    signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    picture = av.VideoFrame.from_ndarray((65535 * signal).astype(np.uint16), "rgb48le")
    with av.open(tmp_path / "hdr.mkv", "w") as file:
        stream = file.add_stream("ffv1", 10, width=64, height=64, pix_fmt="yuv444p10le")
        codec = stream.codec_context
        codec.color_trc = 16
        codec.color_primaries = 9
        codec.colorspace = 9
        picture = picture.reformat(format="yuv444p10le", dst_colorspace=9, dst_color_range=1)
        file.mux([*stream.encode(picture), *stream.encode(None)])
    (frame,) = video.frames(tmp_path / "hdr.mkv")
    assert np.abs(frame.rgb - photo(0).astype(int)).mean() < 4 < np.abs(255 * signal - photo(0)).mean() / 4


@pytest.mark.filterwarnings("error")
def test_times_follow_a_raw_streams_rate_and_go_on_across_a_splice(tmp_path):
    part = write_video(tmp_path / "part.ts", photos(5)).read_bytes()
    (tmp_path / "joined.ts").write_bytes(2 * part)
    for file in (write_video(tmp_path / "pi.264", photos(10), format="h264"), tmp_path / "joined.ts"):
        assert [frame.time for frame in video.frames(file)] == pytest.approx(np.arange(10) / 10)


def test_a_damaged_frame_is_named_and_the_rest_are_done(exported, tmp_path, capsys):
    file = write_video(tmp_path / "dashcam.mp4", photos(30))
    with av.open(file) as opened:
        start = [packet.pos for packet in opened.demux(video=0)][15]
    content = bytearray(file.read_bytes())
    content[start : start + 16] = bytes(16)
    file.write_bytes(content)
    assert run("predict", exported, file, "--out", tmp_path / "out") == 1
    lines = (tmp_path / "out/videos/dashcam.jsonl").read_text().splitlines()
    assert [json.loads(line)["frame"] for line in lines] == [*range(15), *range(16, 30)]
    assert "dashcam.mp4: has 1 damaged or missing frames: 15" in capsys.readouterr().err
    assert run("predict", exported, file, "--out", tmp_path / "out") == 1
    assert (tmp_path / "out/videos/dashcam.jsonl").read_text().splitlines() == lines


@pytest.mark.parametrize("with_length", [True, False])
@pytest.mark.parametrize(("name", "options"), [("a.mkv", dict(live="1")), ("b.mkv", {}), ("c.ts", {}), ("d.h264", {})])
def test_a_file_by_url_is_read_once(tmp_path, name, options, with_length):
    content = write_video(tmp_path / name, photos(20), options=options).read_bytes()
    with web_server(lambda path: content, with_length) as url:
        found = list(islice(video.frames(f"{url}/{name}"), 50))
    assert [frame.time for frame in found] == pytest.approx(np.arange(20) / 10)


def test_live_hls_loses_no_frame(tmp_path):
    write_video(tmp_path / "s.m3u8", photos(30), format="hls", options=dict(hls_time="1", hls_list_size="0"))
    asked = []

    def reply(path):
        if path != "live.m3u8":
            return (tmp_path / path).read_bytes()
        asked.append(path)
        segments = [f"#EXTINF:1.0,\ns{number}.ts\n" for number in range(min(len(asked), 3))]
        end = "#EXT-X-ENDLIST\n" if len(asked) > 2 else ""
        return "".join(["#EXTM3U\n#EXT-X-TARGETDURATION:1\n", *segments, end]).encode()

    with web_server(reply) as url:
        times = [frame.time for frame in islice(video.frames(f"{url}/live.m3u8"), 50)]
    assert times == pytest.approx(np.arange(30) / 10)


def test_a_camera_whose_driver_blocks_is_given_up(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(video_connection, "_open", lambda source: released.wait())
    monkeypatch.setattr(video, "PATIENCE", 0)
    monkeypatch.setattr(video, "STALL", -1)
    with pytest.raises(FileError, match="camera 7: has given no frame"):
        list(video.frames(7))
    released.set()


def test_two_cameras_run_side_by_side(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(video, "PATIENCE", 0)
    both_open = threading.Barrier(2)
    open_source = video_connection._open

    def open_with_the_other(source):
        both_open.wait(20)
        return open_source(source)

    monkeypatch.setattr(video_connection, "_open", open_with_the_other)
    with camera([80]) as first, camera([80]) as second:
        run("predict", exported, first, second, "--out", tmp_path)
    assert [bool(file.read_text()) for file in tmp_path.glob("videos/*.jsonl")] == [True, True]


def test_a_stopped_video_is_finished_by_the_same_command(exported, tmp_path, monkeypatch):
    files = [write_video(tmp_path / f"{name}.mp4", photos(12)) for name in "ab"]
    succeed("predict", exported, *files, "--out", tmp_path / "unbroken")
    drawn = []
    draw = Boxes.draw

    def draw_until_the_disk_fills(*arguments):
        drawn.append(None)
        if len(drawn) == 18:
            raise OSError("No space left on device")
        return draw(*arguments)

    monkeypatch.setattr(Boxes, "draw", draw_until_the_disk_fills)
    assert run("predict", exported, *files, "--out", tmp_path / "out") == 1
    succeed("predict", exported, *files, "--out", tmp_path / "out")
    assert len(drawn) == 24 + 1
    assert sorted(file.name for file in (tmp_path / "out/videos").iterdir()) == ["a.jsonl", "a.mp4", "b.jsonl", "b.mp4"]
    assert (tmp_path / "out/videos/b.jsonl").read_text() == (tmp_path / "unbroken/videos/b.jsonl").read_text()
    found, wanted = (np.array(read_by_opencv(tmp_path / out / "videos/b.mp4"), int) for out in ("out", "unbroken"))
    assert np.abs(found - wanted).mean() < 5


def test_rtsp_falls_back_to_udp(tmp_path):
    content = write_video(tmp_path / "a.ts", photos(60)).read_bytes()
    description = "v=0\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:track\r\n"
    transports = []

    def answer(request):
        if request.startswith("DESCRIBE"):
            return f"200 OK\r\nContent-Length: {len(description)}", description
        if request.startswith("SETUP"):
            transports.append(re.search(r"Transport: (\S+)", request)[1])
            is_tcp = "TCP" in transports[-1]
            return "461 Unsupported Transport" if is_tcp else f"200 OK\r\nSession: 1\r\nTransport: {transports[-1]}", ""
        return "200 OK", ""

    def serve():
        with suppress(OSError), listener.accept()[0] as client, socket.socket(type=socket.SOCK_DGRAM) as sender:
            while request := client.recv(4096).decode():
                head, body = answer(request)
                sequence = re.search(r"CSeq: \d+", request)[0]
                client.sendall(f"RTSP/1.0 {head}\r\n{sequence}\r\n\r\n{body}".encode())
                if not request.startswith("PLAY"):
                    continue
                for number, start in enumerate(range(0, len(content), 1316)):
                    port = int(re.search(r"client_port=(\d+)", transports[-1])[1])
                    header = struct.pack(">BBHII", 0x80, 33, number, 900 * number, 1)
                    sender.sendto(header + content[start : start + 1316], ("127.0.0.1", port))
                    time.sleep(0.002)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with closing(video.frames(f"rtsp://127.0.0.1:{listener.getsockname()[1]}/live")) as frames:
            assert next(frames).rgb.shape == (64, 64, 3)
    assert ["TCP" in transport for transport in transports] == [True, False]


@pytest.mark.parametrize("suffix", ["mkv", "ts"])
def test_frames_that_a_hole_in_the_file_takes_are_counted(tmp_path, suffix):
    file = write_video(tmp_path / f"a.{suffix}", photos(100))
    content = bytearray(file.read_bytes())
    middle = len(content) // 2
    hole = len(content) // 14
    content[middle : middle + hole] = bytes(hole)
    file.write_bytes(content)
    with pytest.warns(UserWarning, match="damaged or missing"):
        frames = list(video.frames(file))
    assert len(frames) < 100
    assert [frame.time for frame in frames] == pytest.approx([frame.number / 10 for frame in frames])
