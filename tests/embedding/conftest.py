import shutil

import pytest

from shufflenet_backbone import export
from tests.support import succeed, train_arguments, write_identities


@pytest.fixture(scope="session")
def embedder(tiny_data, tmp_path_factory):
    """A checkpoint."""
    folder = tmp_path_factory.mktemp("embedder")
    data = shutil.copytree(tiny_data["embedding"], tmp_path_factory.mktemp("identities"), dirs_exist_ok=True)
    write_identities(data / "train", 50, first=11)
    succeed(*train_arguments("embedding", data, folder, "--lr", 0.003, "--batch-size", 16, epochs=6))
    return folder / "best.pth"


@pytest.fixture(scope="session")
def exported(embedder, tmp_path_factory):
    """Its native export."""
    return export(embedder, "native", tmp_path_factory.mktemp("exported"), target="x86-64-avx2").folder
