"""The ShuffleNet backbone, in plain PyTorch."""

import mmengine  # noqa: F401  # must be imported first: see registration.py

from .layers import ConvNorm
from .network import ShuffleNet
from .shuffle import ChannelShuffle, channel_shuffle

__all__ = ["ChannelShuffle", "ConvNorm", "ShuffleNet", "channel_shuffle"]
