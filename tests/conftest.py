import gc
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.shared_folders import SharedFolders
from tests.support import CONFIGS, TASKS, succeed, train_arguments, write_identities, write_tiny_data
from tests.tiers import is_slow

NARROW_V2 = ["model.backbone.arch=v2", "model.backbone.widen_factor=0.5"]
NARROW_NECK = ["model.neck.channels=16", "custom_hooks=[]"]
OTHER_DETECTORS = {
    "v2": (TASKS["detection"], NARROW_V2),
    "anchorfree": ("anchorfree_shufflenet_g2_custom", NARROW_NECK),
    "nanodet": (
        "nanodet_shufflenet_v2_custom",
        [*NARROW_V2, *NARROW_NECK, "load_from=None", "optim_wrapper.optimizer.lr=0.03"],
    ),
}


@pytest.hookimpl(tryfirst=True)  # before -m selects by the marks
def pytest_collection_modifyitems(items):
    for test in filter(is_slow, items):
        test.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keep the garbage collector from walking the libraries' objects again and again, here and in every fork."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session")
def shared_folders(tmp_path_factory):
    """The folders that all workers share."""
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent
    (base / "shared").mkdir(exist_ok=True)
    return SharedFolders(base / "shared")


@pytest.fixture(autouse=True)
def shared_folders_stay_as_they_are(request, shared_folders):
    yield
    if {"tiny_data", "trained", "checkpoints", "embedder"} & set(request.fixturenames):
        changed = shared_folders.changed_files()
        assert not changed, f"This test, or one on another worker, wrote to {changed}. Work on a copy."


@pytest.fixture(scope="session", autouse=True)
def private_caches(shared_folders, tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(shared_folders.root / "cache")  # so that each kernel is compiled once
    os.environ["TORCH_HOME"] = str(tmp_path_factory.mktemp("torch"))


@pytest.fixture(scope="session", autouse=True)
def unformatted_configs():
    """Laying out its config is a fifth of a tiny run. Runs in another process still do it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmengine.config.config.FormatCode", lambda text, **options: (text, False))
        yield


@pytest.fixture(autouse=True)
def blank_pictures(request):
    """Turning curves.png and predictions.png into pixels is a quarter of a tiny run, so that last step is left out.

    The plots and predictions are still made. The shared runs, and tests marked ``pictures``, draw them in full.
    """
    if request.node.get_closest_marker("pictures"):
        yield
        return
    blank = Image.new("RGB", (32, 32))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda figure, file, **options: blank.save(file, "png"))
        patch.setattr("shufflenet_backbone.reports.sheets.contact_sheet", lambda pictures: blank)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "SHUFFLENET_DATA" not in os.environ:
        pytest.skip("needs real data: set SHUFFLENET_DATA (see docs/development.md)")
    return Path(os.environ["SHUFFLENET_DATA"])


@pytest.fixture(scope="session")
def tiny_data(shared_folders):
    """A few generated images for each task."""
    return shared_folders.get({task: partial(write_tiny_data, task) for task in CONFIGS}, "data")


@pytest.fixture(scope="session")
def trained(shared_folders, tiny_data):
    """A work folder for each task, after a few epochs."""

    def train(task, folder):
        succeed(*train_arguments(task, tiny_data[task], folder, epochs=8))

    return shared_folders.get({task: partial(train, task) for task in TASKS}, "run")


@pytest.fixture(scope="session")
def checkpoints(shared_folders, trained, tiny_data):
    """Each task's V1 model, a V2 SSDLite, an anchor-free detector and a NanoDet."""

    def train(name, folder):
        config, options = OTHER_DETECTORS[name]
        flags = train_arguments("detection", tiny_data["detection"], folder, epochs=8, options=options)[2:]
        succeed("train", config, *flags)

    def copy_alone(task, folder):
        shutil.copy(trained[task] / "best.pth", folder / f"{task}.pth")

    copies = shared_folders.get({task: partial(copy_alone, task) for task in TASKS}, "checkpoint")
    runs = shared_folders.get({name: partial(train, name) for name in OTHER_DETECTORS}, "run")
    files = {task: folder / f"{task}.pth" for task, folder in copies.items()}
    return files | {name: folder / "best.pth" for name, folder in runs.items()}


@pytest.fixture(scope="session")
def embedder(shared_folders, tiny_data):
    """An embedder's checkpoint."""

    def train(folder):
        data = shutil.copytree(tiny_data["embedding"], folder / "identities")
        write_identities(data / "train", 50, first=11)
        succeed(*train_arguments("embedding", data, folder / "run", "--lr", 0.003, "--batch-size", 16, epochs=6))

    return shared_folders.get({"embedding": train}, "run")["embedding"] / "run/best.pth"
