import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import CONFIGS, TASKS, succeed, train_arguments, write_tiny_data


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    of_all_workers = folder.parents[1] / "cache" if "PYTEST_XDIST_WORKER" in os.environ else folder  # to compile once
    os.environ.update(XDG_CACHE_HOME=str(of_all_workers), TORCH_HOME=str(folder / "torch"))


@pytest.fixture(scope="session", autouse=True)
def unformatted_configs():
    """Laying out its config is a fifth of a tiny run. Runs in another process still do it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmengine.config.config.FormatCode", lambda text, **options: (text, False))
        yield


@pytest.fixture(scope="session")
def real_data():
    if "SHUFFLENET_DATA" not in os.environ:
        pytest.skip("needs real data: set SHUFFLENET_DATA (see docs/development.md)")
    return Path(os.environ["SHUFFLENET_DATA"])


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """A few generated images for each task."""
    return {task: write_tiny_data(task, tmp_path_factory.mktemp(task)) for task in CONFIGS}


@pytest.fixture(scope="session")
def checkpoints(trained, tiny_data, tmp_path_factory):
    """Each task's V1 model, a V2 SSDLite, an anchor-free detector and a NanoDet."""
    folder = tmp_path_factory.mktemp("checkpoints")
    files = {task: shutil.copy(trained[task] / "best.pth", folder / f"{task}.pth") for task in TASKS}
    narrow_v2 = ["model.backbone.arch=v2", "model.backbone.widen_factor=0.5"]
    for name, config, options in [
        ("v2", TASKS["detection"], narrow_v2),
        ("anchorfree", "anchorfree_shufflenet_g2_custom", ["model.neck.channels=16", "custom_hooks=[]"]),
        (
            "nanodet",
            "nanodet_shufflenet_v2_custom",
            [
                *narrow_v2,
                "model.neck.channels=16",
                "custom_hooks=[]",
                "load_from=None",
                "optim_wrapper.optimizer.lr=0.03",
            ],
        ),
    ]:
        flags = train_arguments("detection", tiny_data["detection"], folder / name, epochs=8, options=options)[2:]
        succeed("train", config, *flags)
        files[name] = folder / name / "best.pth"
    return files


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny_data):
    """A work folder for each task, after a few epochs."""
    folders = {task: tmp_path_factory.mktemp(f"{task}_run") for task in TASKS}
    for task, folder in folders.items():
        succeed(*train_arguments(task, tiny_data[task], folder, epochs=8))
    return folders
