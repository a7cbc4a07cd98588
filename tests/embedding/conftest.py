import pytest

from shufflenet_backbone import export
from tests.support import succeed, train_arguments


@pytest.fixture(scope="session")
def embedder(tiny_data, tmp_path_factory):
    """A checkpoint."""
    folder = tmp_path_factory.mktemp("embedder")
    succeed(*train_arguments("embedding", tiny_data["embedding"], folder, "--lr", 0.003, epochs=12))
    return folder / "best.pth"


@pytest.fixture(scope="session")
def exported(embedder, tmp_path_factory):
    """Its native export."""
    return export(embedder, "native", tmp_path_factory.mktemp("exported"), target="x86-64-avx2").folder
