"""Model the cycles of our 1x1 loop with llvm-mca, and count the detector's instructions under qemu beside ncnn's."""

import argparse
import tempfile
from pathlib import Path

from .cycles import print_loop_cycles
from .instructions import print_instruction_counts


def main() -> None:
    """Print the table of cycles and the table of instructions."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("photos", type=Path, help="to calibrate on")
    parser.add_argument("arm_python", type=Path, help="an aarch64 Python that can import ncnn")
    parser.add_argument("--mca", default="llvm-mca")
    options = parser.parse_args()

    print_loop_cycles(options.mca)
    print()
    with tempfile.TemporaryDirectory() as scratch:
        print_instruction_counts(options.detector, options.photos, options.arm_python, Path(scratch))


if __name__ == "__main__":
    main()
