import pytest

from shufflenet_backbone import export


@pytest.fixture(scope="session")
def exported(embedder, tmp_path_factory):
    """The embedder's native export."""
    return export(embedder, "native", tmp_path_factory.mktemp("exported"), target="x86-64-avx2").folder
