"""The cycles that our 1x1 convolution's inner loop takes on Arm's cores, as llvm-mca models them."""

import re
import subprocess

from shufflenet_backbone.exporting.targets import TARGETS
from shufflenet_backbone.kernels.compiler import assembly_from_ir, kernel_ir
from shufflenet_backbone.kernels.convolve import Convolve
from shufflenet_backbone.kernels.epilogue import Epilogue
from shufflenet_backbone.kernels.processor import PROCESSORS
from shufflenet_backbone.kernels.tiling import Machine, choose_tiles, unrolling

from ..tables import print_header, print_row

# A small core and a large one for each instruction set.
CORES = {"neon-dot": ("cortex-a55", "cortex-a76"), "neon": ("cortex-a53", "cortex-a72")}
# Each loop's name in the table, its instruction set, and whether it is 8-bit.
LOOPS = (
    ("INT8, dot product", "neon-dot", True),
    ("INT8", "neon", True),
    ("FP32", "neon", False),
)
LAYER_CHANNELS = 96
LAYER_PIXELS = 52 * 8
ITERATIONS = 100

_MULTIPLICATION = re.compile(r"\s(sdot|fmla|smull|smlal2|sadalp)\s")
# This matches a label, and then instructions with no label among them, up to a branch back to the first label.
_INNERMOST_LOOP = re.compile(r"^(?P<label>\.LBB\w+):\n(?P<body>(?:\t.*\n)*?\tb\.\w+\t)(?P=label)$", re.MULTILINE)


def print_loop_cycles(mca: str) -> None:
    """Print a table of each loop's cycles on each core, beside the cycles of its multiplications alone.

    Args:
        mca: The name or the path of the llvm-mca program.
    """
    print_header("The 1x1 loop", "Core", "Instructions", "Cycles", "Its multiplications alone", "Of that peak")
    for name, instruction_set, integer in LOOPS:
        loop = _inner_loop(instruction_set, integer)
        multiplications = [line for line in loop if _MULTIPLICATION.search(line)]
        for core in CORES[instruction_set]:
            cycles = _cycles(mca, loop, core)
            least_cycles = _cycles(mca, multiplications, core)
            print_row(name, core, len(loop), f"{cycles:.0f}", f"{least_cycles:.0f}", f"{least_cycles / cycles:.0%}")


def _inner_loop(instruction_set: str, integer: bool) -> list[str]:
    """Return the instructions of the inner loop, in the first tile that a layer of ``LAYER_CHANNELS`` gets."""
    processor = PROCESSORS[instruction_set]
    machine = Machine.of(processor, integer)
    _, tiles = choose_tiles(LAYER_CHANNELS // processor.lanes, LAYER_PIXELS, machine)
    source_words = LAYER_CHANNELS // processor.word_width(integer)
    kernel = Convolve(
        planes=tiles[0].planes,
        mr=tiles[0].mr,
        pixel_step=processor.lanes,
        integer=integer,
        epilogue=Epilogue(integer, scaled=integer, residual_is_integer=None, function=None, clamped=(False, False)),
        unrolled=unrolling(source_words, machine),
    )
    assembly = assembly_from_ir(kernel_ir(kernel, processor, "kernel"), TARGETS["arm64"].triple, processor.features)

    bodies = [loop["body"] for loop in _INNERMOST_LOOP.finditer(assembly)]
    busiest = max(bodies, key=lambda body: len(_MULTIPLICATION.findall(body)))
    lines = f"{busiest}0".splitlines()  # the branch has lost its label, and any target will do for llvm-mca
    return [line for line in lines if "APP" not in line]  # //APP and //NO_APP only mark inline assembly


def _cycles(mca: str, instructions: list[str], core: str) -> float:
    """Return the cycles that one pass through the instructions takes on a core, when they repeat."""
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    finished = subprocess.run(command, input="\n".join(instructions), check=True, capture_output=True, text=True)
    (total,) = re.findall(r"Total Cycles: +(\d+)", finished.stdout)
    return int(total) / ITERATIONS
