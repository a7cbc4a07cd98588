"""Run ``shufflenet test`` from a clone, or through mim."""

import sys

from shufflenet_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
