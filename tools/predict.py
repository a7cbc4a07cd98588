"""Run ``shufflenet predict`` from a clone."""

import sys

from shufflenet_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
