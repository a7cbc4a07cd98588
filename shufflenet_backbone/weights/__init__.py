"""Reading checkpoints: ours, and those published by others."""

import mmengine  # noqa: F401  # first: see registration.py
