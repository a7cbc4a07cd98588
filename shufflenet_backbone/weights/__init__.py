"""Reads checkpoints: ours, and those that others have published."""

import mmengine  # noqa: F401  # must be imported first: see registration.py
