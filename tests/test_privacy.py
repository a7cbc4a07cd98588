"""Nothing is sent, stored or shown that the user did not ask for."""

import os
import socket
import subprocess

import pytest

from shufflenet_backbone import Predictor, evaluate, export, train
from shufflenet_runtime import Gallery, InputError
from shufflenet_runtime.addresses import without_secrets
from shufflenet_runtime.video import connection
from tests.support import ROOT, photo, python, run, save_image, train_arguments
from tests.test_layering import imports_in

# Stands in for the C library's calls, so it also sees compiled code. It lets nothing through.
WATCHER = """
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
static void note(const char *call) {
    FILE *log = fopen(getenv("CALLS"), "a");
    fprintf(log, "%s\\n", call);
    fclose(log);
}
int connect(int socket, const struct sockaddr *address, socklen_t length) {
    if (address->sa_family != AF_UNIX) note("connect");
    errno = ENETUNREACH;
    return -1;
}
int getaddrinfo(const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    note("getaddrinfo");
    return EAI_FAIL;
}
"""
SESSION = """
import os, socket, sys

def guard(event, arguments):  # ONNX Runtime never starts here unless the product has turned its telemetry off
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(3)

sys.addaudithook(guard)
del os.environ["ORT_DISABLE_TELEMETRY"]
from shufflenet_backbone.cli import main
for command in {commands!r}:
    assert main(command) == 0, command
from shufflenet_runtime import Model
Model("onnx")("a.jpg")
assert "onnxruntime" in sys.modules and not os.path.exists("calls")
socket.socket().connect_ex(("127.0.0.1", {port}))  # which the watcher must notice
"""


@pytest.fixture
def refusing_port():
    """Give a loopback port that this test holds and does not listen on, so that connecting to it reaches nobody."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_no_command_opens_a_connection_or_stores_a_device_id(tiny_data, refusing_port, tmp_path):
    compile_watcher = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "watcher.so"]
    subprocess.run(compile_watcher, input=WATCHER, text=True, check=True)
    save_image(tmp_path / "a.jpg", photo(0))
    commands = [
        ["inspect-data", tiny_data["classification"]],
        train_arguments("classification", tiny_data["classification"], "run"),
        ["test", "run/best.pth"],
        ["export", "run/best.pth", "--format", "onnx", "--out", "onnx"],
        ["predict", "onnx", "a.jpg"],
        ["prune", "run/best.pth", "--macs", 0.9],
        ["info", "onnx"],
    ]
    home = tmp_path / "home"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment |= dict(HOME=str(home), LD_PRELOAD=str(tmp_path / "watcher.so"), CALLS=str(tmp_path / "calls"))
    code = SESSION.format(commands=[list(map(str, command)) for command in commands], port=refusing_port)
    python("-c", code, cwd=tmp_path, env=environment)
    assert (tmp_path / "calls").read_text() == "connect\n"
    assert not list(home.rglob("deviceid*"))


def test_onnx_runtime_is_imported_in_one_place():
    files = [*(ROOT / "shufflenet_backbone").rglob("*.py"), *(ROOT / "shufflenet_runtime").rglob("*.py")]
    importers = [file.name for file in files if any(name.startswith("onnxruntime") for name in imports_in(file))]
    assert importers == ["quiet_onnxruntime.py"]


MALFORMED = [
    "rtsp:/admin:hunter2@127.0.0.1/live",
    "rtsp//admin:hunter2@127.0.0.1/live",
    "rtsp:admin:hunter2@127.0.0.1/live.mp4",
    "rtsp:\\\\admin:hunter2@127.0.0.1\\live",
    " rtsp://admin:hunter2@127.0.0.1/live",
    "'rtsp://admin:hun ter2 hunter2@127.0.0.1'",
    "admin:hunter2@127.0.0.1:554/live",
    "http:/127.0.0.1/video.cgi?user=admin&pwd=hunter2",
    "127.0.0.1/video.cgi?user=admin&pwd=hunter2",
    "127.0.0.1:554/user=admin_password=hunter2_channel=1",
]


@pytest.mark.parametrize("url", ["rtsp://admin:hunter2@127.0.0.1:{port}/live", *MALFORMED])
def test_no_message_or_file_repeats_a_password(url, refusing_port, checkpoints, tmp_path, monkeypatch, capsys):
    if url in MALFORMED:
        monkeypatch.setattr(connection, "_open_video", lambda *arguments, **options: pytest.fail("it was opened"))
    url = url.format(port=refusing_port)
    monkeypatch.chdir(tmp_path)
    model = checkpoints["detection"]
    image = save_image(tmp_path / "a.jpg", photo(0))
    commands = [
        ["predict", model, url],
        ["predict", url, image],
        ["predict", model, image, "--tile", url],
        ["predict", model, image, f"--out={url}"],
        ["predict", model, image, f"--source={url}"],
        ["predict", model, image, "--engine", url],
        ["predict", model, image, "--cfg-options", f"source={url}"],
        ["enrol", model, "gallery", "Ada", url],
        ["inspect-data", url],
        [url],
    ]
    for command in commands:
        try:
            status = run(*command)
        except SystemExit as refusal:
            status = refusal.code
        assert status and "hunter2" not in "".join(capsys.readouterr()), command
    for path in tmp_path.rglob("*"):
        assert "hunter2" not in str(path)
        if path.is_file():
            assert b"hunter2" not in path.read_bytes()
    with pytest.raises(InputError) as refusal:
        Predictor(model, engine="torch")(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "name", ["photos/a@2x.png", "C:\\photos\\ann@work.jpg", "data//train", "12:30.jpg", "run-12:30@lab"]
)
def test_an_ordinary_path_is_shown_whole(name):
    assert without_secrets(name) == name


def test_no_function_repeats_a_password(refusing_port, checkpoints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.getaddrinfo", lambda *arguments: pytest.fail("a login was looked up"))
    model = checkpoints["detection"]
    url = f"http://admin:hunter2@127.0.0.1:{refusing_port}/a"
    for call in [
        lambda: train("shufflenet_g2_custom", url),
        lambda: train("shufflenet_g2_custom", tmp_path, load_from=url),
        lambda: Predictor(url),
        lambda: Predictor(model, config=url),
        lambda: evaluate(model, work_dir=url),
        lambda: export(model, "onnx", url),
        lambda: Gallery("", b"").write(url),
    ]:
        with pytest.raises(InputError) as refusal:
            call()
        assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())
