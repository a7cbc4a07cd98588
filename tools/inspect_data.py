"""Run ``shufflenet inspect-data`` from a clone."""

import sys

from shufflenet_backbone.cli import main

if __name__ == "__main__":
    sys.exit(main(["inspect-data", *sys.argv[1:]]))
