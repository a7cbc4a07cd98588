"""Run ``shufflenet export`` from a clone."""

import sys

from shufflenet_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
