import pytest

from shufflenet_backbone.kernels.processor import CHOICE_VARIABLE, PROCESSORS


@pytest.fixture(params=["host", "avx2"])
def instruction_set(request, monkeypatch):
    if request.param != "host":
        if not PROCESSORS[request.param].is_here():
            pytest.skip(f"needs {request.param}")
        monkeypatch.setenv(CHOICE_VARIABLE, request.param)
