import dataclasses
import functools
import hashlib
import http.server
import threading
import zipfile

import pytest
import torch
import torchvision
import yaml
from pytorchcv.model_provider import get_model
from pytorchcv.models.common.model_store import get_model_metainfo_dict

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.weights.catalogue import CATALOGUE, locate
from tests.support import ROOT

NAME = "pytorchcv_v1_g1_x0.25"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a zipped checkpoint on loopback, under a catalogue name."""
    torch.save(get_model("shufflenet_g1_wd4").state_dict(), tmp_path / "w.pth")
    with zipfile.ZipFile(tmp_path / "w.pth.zip", "w") as archive:
        archive.write(tmp_path / "w.pth", "w.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as served:
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{served.server_port}/w.pth.zip"
        sha1 = hashlib.sha1((tmp_path / "w.pth").read_bytes()).hexdigest()
        monkeypatch.setitem(CATALOGUE, NAME, dataclasses.replace(CATALOGUE[NAME], url=url, digest=f"sha1:{sha1}"))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        served.shutdown()


def test_a_name_downloads_once_through_hubconf(server, tmp_path):
    model = torch.hub.load(str(ROOT), "shufflenet", source="local", weights=NAME)
    published_filters = torch.load(tmp_path / "w.pth")["features.init_block.conv.weight"]
    assert model.stages[0].conv.conv.weight.equal(published_filters.flip(0))
    (tmp_path / "w.pth.zip").unlink()
    assert locate(NAME).read_bytes() == (tmp_path / "w.pth").read_bytes()


@pytest.mark.parametrize("fault", ["hash", "download failed"])
def test_a_failed_download_leaves_nothing(server, tmp_path, fault):
    if fault == "hash":
        CATALOGUE[NAME] = dataclasses.replace(CATALOGUE[NAME], digest="sha1:0000")
    else:
        server.shutdown()
        server.server_close()
    with pytest.raises(InputError, match=fault):
        locate(NAME)
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


def test_a_misspelt_name_lists_the_real_ones():
    with pytest.raises(InputError, match=r"pytorchcv_v1_g2_x1\.0"):
        locate("pytorchcv_g2")


def test_entries_agree_with_their_publishers():
    published = get_model_metainfo_dict()
    for entry in CATALOGUE.values():
        if entry.name.startswith("torchvision"):
            name = entry.name.replace("torchvision", "shufflenet").replace(".", "_")
            weights = torchvision.models.get_model_weights(name).DEFAULT
            assert (entry.url, entry.top1) == (weights.url, weights.meta["_metrics"]["ImageNet-1K"]["acc@1"])
            assert [entry.resize] == weights.transforms().resize_size
        elif entry.name.startswith("pytorchcv"):
            name, error, _ = entry.url.rpartition("/")[2].split("-")
            assert {error, entry.digest.removeprefix("sha1:"), entry.url.split("/")[-2]} <= set(published[name])


def test_the_model_index_agrees_with_the_catalogue_and_the_configs():
    for model in yaml.safe_load((ROOT / "model-index.yml").read_text())["Models"]:
        entry = CATALOGUE[model["Name"]]
        metrics = model["Results"][0]["Metrics"]
        assert model["Weights"] == entry.url
        assert metrics.get("Top 1 Accuracy") == entry.top1
        assert metrics["Top 5 Accuracy"] == entry.top5
        backbone = read_config(str(ROOT / model["Config"])).model.backbone
        backbone.pop("type")
        assert ShuffleNet(**backbone).channels == ShuffleNet(**entry.backbone).channels


def test_a_download_that_was_cut_off_is_fetched_again(server, tmp_path):
    whole = (tmp_path / "w.pth").read_bytes()
    url = CATALOGUE[NAME].url.removesuffix(".zip") + "?token=hunter2"
    (tmp_path / "w.pth").write_bytes(whole[:1000])
    with pytest.raises(InputError, match="cut off") as refusal:
        locate(url)
    assert "hunter2" not in str(refusal.value)
    (tmp_path / "w.pth").write_bytes(whole)
    locate(url).write_bytes(whole[:1000])  # as an earlier release would have kept it
    assert locate(url).read_bytes() == whole
