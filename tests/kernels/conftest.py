import platform

import pytest


@pytest.fixture(params=["host", "x86-64-linux-sse41-avx-avx2-fma-f16c"], ids=["host", "avx2"])
def instruction_set(request, monkeypatch):
    if request.param != "host" and platform.machine() != "x86_64":
        pytest.skip("needs an x86 processor")
    monkeypatch.setenv("HL_JIT_TARGET", request.param)
