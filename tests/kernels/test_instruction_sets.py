import random
import re
import subprocess
from dataclasses import replace

import llvmlite.binding as llvm
import pytest
import torch
from torch import nn

from shufflenet_backbone import accelerate
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.exporting.targets import TARGETS
from shufflenet_backbone.graph.graph import Window
from shufflenet_backbone.kernels import accelerated, processor
from shufflenet_backbone.kernels.compiler import kernel_ir, object_code
from shufflenet_backbone.kernels.convolve import Convolve
from shufflenet_backbone.kernels.epilogue import Epilogue
from shufflenet_backbone.kernels.processor import CHOICE_VARIABLE, PROCESSORS, host_processor
from shufflenet_backbone.kernels.stencils import Depthwise
from shufflenet_backbone.kernels.tiling import Machine, choose_tiles, depthwise_tile, unrolling
from tests.kernels.test_int8 import check_against_simulation
from tests.support import assert_near, tools_for, with_statistics

MULTIPLY = {  # in FP32 and in INT8
    "avx512-vbmi": (r"vfmadd.*zmm", r"\tvpdpbusd.*zmm"),
    "avx512-vnni": (r"vfmadd.*zmm", r"\tvpdpbusd.*zmm"),
    "avx512": (r"vfmadd.*zmm", r"vpmaddwd.*zmm"),
    "avx-vnni": (r"vfmadd.*ymm", r"\{vex\} vpdpbusd.*ymm"),
    "avx2": (r"vfmadd.*ymm", r"vpmaddwd.*ymm"),
    "sse2": (r"\tmulps", r"\tpmaddwd"),
    "neon-dot": (r"fmla.*\.s\[", r"sdot"),
    "neon": (r"fmla.*\.s\[", r"sadalp"),
    "armv7": (r"vmla\.f32\tq", r"vpadal"),
}


def disassembly(kernel, name, folder):
    """Each instruction, by its address."""
    architecture = PROCESSORS[name].architecture
    triple = next(target.triple for target in TARGETS.values() if target.architecture == architecture)
    (folder / "kernel.o").write_bytes(object_code(kernel, PROCESSORS[name], "", triple))
    command = [f"{tools_for(architecture)[0]}objdump", "-d", "--no-show-raw-insn", folder / "kernel.o"]
    lines = re.findall(r"^ +(\w+):(.*)", subprocess.check_output(command, text=True), re.MULTILINE)
    return {int(address, 16): text for address, text in lines}


def innermost_loop(code, multiply):
    jumps = {end: int(found[1], 16) for end, text in code.items() if (found := re.search(r"\s(\w+) <conv", text))}
    loops = ["\n".join(text for at, text in code.items() if start <= at <= end) for end, start in jumps.items()]
    return min((loop for loop in loops if re.search(multiply, loop)), key=len)


@pytest.mark.parametrize("integer", [False, True], ids=["fp32", "int8"])
@pytest.mark.parametrize("name", PROCESSORS)
def test_the_object_code_has_the_instruction_and_no_accumulator_spills(name, integer, tmp_path):
    target, multiply = PROCESSORS[name], MULTIPLY[name][integer]
    machine, epilogue = Machine.of(target, integer), Epilogue(integer, integer, None, None, (False, False))
    for planes, mr in {tile for width in range(1, 17) for tile in choose_tiles(width, 5040, machine)[1]}:
        kernel = Convolve(planes, mr, target.lanes, integer, epilogue, unrolled=unrolling(24, machine))
        loop = innermost_loop(disassembly(kernel, name, tmp_path), multiply)
        assert len(re.findall(multiply, loop)) == planes * mr * kernel.unrolled, loop
        assert not re.search(r"\b(sp|rsp|rbp)\b", loop), loop

    window, word_width = Window((3, 3), (1, 1), (1, 1)), target.word_width(integer)
    (rows, columns), by_weights = depthwise_tile(window, (40, 40), word_width, machine)
    code = disassembly(Depthwise(window, integer, (rows, columns), by_weights, epilogue), name, tmp_path)
    # A tile's first product needs no addition.
    multiplies = re.findall(
        r"(?:vfmadd|mulps|fmla|fmul|vmla|vmul)" if not integer else f"{multiply}|saddlp|vpaddl",
        "\n".join(code.values()),
    )
    assert len(multiplies) == rows * columns * 3 * -(-3 // word_width)


@pytest.mark.parametrize(
    "change",
    [dict(mr=13), dict(planes=4), dict(pixel_step=7), dict(planes=2, remainder_vectors=1)],
    ids=["past the margin", "too many accumulators", "half a word", "a remainder of two planes"],
)
def test_a_kernel_refuses_to_be_generated_against_its_preconditions(change):
    epilogue = Epilogue(integer=True, scaled=True, residual_is_integer=None, function=None, clamped=(False, False))
    kernel = Convolve(planes=1, mr=4, pixel_step=8, integer=True, epilogue=epilogue)
    assert kernel_ir(kernel, PROCESSORS["avx2"], "kernel")
    with pytest.raises(AssertionError):
        kernel_ir(replace(kernel, **change), PROCESSORS["avx2"], "kernel")


@pytest.fixture(params=PROCESSORS)
def any_set(request, monkeypatch):
    """One that this machine lacks has its layouts and tiles tried in portable code. The exports run under qemu."""
    wanted = PROCESSORS[request.param]
    if not wanted.is_here():
        # Under one name, sets whose portable code is the same share their compiled kernels.
        wanted = replace(wanted.portable(), name="portable")
    monkeypatch.setattr(accelerated, "host_processor", lambda: wanted)


@torch.no_grad()
@pytest.mark.parametrize("seed", range(4))
def test_windows_of_any_shape_on_every_instruction_set(any_set, seed):
    choose = random.Random(seed).choice
    kernel, stride = (choose([1, 3, 5, 7]), choose([2, 3, 5, 7])), (choose([1, 2]), choose([1, 1, 2, 3]))
    padding, channels = [choose(range(side // 2 + 2)) for side in kernel], choose([5, 18, 37])
    model = nn.Sequential(
        *(nn.Conv2d(3, channels, 3, 2, 1), nn.BatchNorm2d(channels), nn.LeakyReLU(choose([0.1, 1.5]))),
        nn.MaxPool2d(3, choose([1, 2]), 1),
        *(nn.Conv2d(channels, channels, kernel, stride, padding, groups=channels), nn.BatchNorm2d(channels)),
        nn.Conv2d(channels, 21, 1),
    )
    images = torch.randn(4, 3, choose(range(28, 50)), choose(range(28, 70)))
    assert_near(accelerate(with_statistics(model, images), images, threads=1)(images), model(images))
    check_against_simulation(model, images, 1)


@torch.no_grad()
@pytest.mark.parametrize("seed", range(2))
def test_dilated_windows_on_every_instruction_set(any_set, seed, request):
    choose = random.Random(request.node.name).choice
    dilation, stride = (choose([1, 2, 4]), choose([2, 3, 4, 6])), choose([1, 1, 2])
    model = nn.Sequential(
        *(nn.Conv2d(3, 18, 3, 1, choose([0, 2]), dilation=2), nn.BatchNorm2d(18), nn.ReLU()),
        *(nn.Conv2d(18, 18, 3, stride, dilation, dilation, groups=18), nn.BatchNorm2d(18)),
        nn.Conv2d(18, 7, 3, 1, dilation, dilation),
    )
    images = torch.randn(4, 3, choose(range(9, 40)), choose(range(9, 60)))
    assert_near(accelerate(with_statistics(model, images), images, threads=1)(images), model(images))
    check_against_simulation(model, images, 1)


@torch.no_grad()
def test_the_largest_products_do_not_saturate(any_set):
    """``pmaddubsw`` would: two products of 255 and 127 pass 16 bits."""
    layer = nn.Conv2d(64, 4, 1, bias=False)
    layer.weight.copy_(torch.tensor([1.0, -1, 1, -1]).view(4, 1, 1, 1))
    pixels = torch.tensor([0, 255], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 64, 3, 5).contiguous()
    fast = accelerated.Accelerated(lambda x: layer(x.float()), 1)
    fast.statistics = accelerated.calibrate(fast.graph_for, [pixels])
    torch.testing.assert_close(fast(pixels), layer(pixels.float()), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("", "sse2"),
        ("avx", "sse2"),
        ("avx avx2 fma", "avx2"),  # also a Zen 4 whose virtual machine hides AVX-512
        ("avx avx2 fma avxvnni", "avx-vnni"),  # N100
        ("avx avx2 fma avx512f avx512bw avx512dq avx512vl", "avx512"),  # Skylake-X
        ("avx avx2 fma avx512f avx512bw avx512dq avx512vl avx512vnni", "avx512-vnni"),  # Cascade Lake
        ("avx avx2 fma avx512f avx512bw avx512dq avx512vl avx512vnni avx512vbmi", "avx512-vbmi"),  # Ice Lake
    ],
)
def test_the_feature_bits_choose(features, name, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(processor, "_host_features", lambda: frozenset(features.split()))
    monkeypatch.setattr(processor, "_chosen", processor._chosen.__wrapped__)
    assert host_processor().name == name
    monkeypatch.setenv(CHOICE_VARIABLE, "neon")
    with pytest.raises(InputError, match=f"{CHOICE_VARIABLE}.*{name}"):
        host_processor()
