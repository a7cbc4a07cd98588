import pytest

from shufflenet_backbone.kernels.processor import CHOICE_VARIABLE, PROCESSORS, host_processor

# Where AVX2 is the best that the host has, a second run would repeat the first exactly.
INSTRUCTION_SETS = ["host"] if host_processor().name == "avx2" else ["host", "avx2"]


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request, monkeypatch):
    if request.param != "host":
        if not PROCESSORS[request.param].is_here():
            pytest.skip(f"needs {request.param}")
        monkeypatch.setenv(CHOICE_VARIABLE, request.param)
