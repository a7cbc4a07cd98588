"""The network, in plain PyTorch."""

import mmengine  # noqa: F401  # first: see registration.py

from .layers import ConvNorm
from .network import ShuffleNet
from .shuffle import ChannelShuffle, channel_shuffle

__all__ = ["ChannelShuffle", "ConvNorm", "ShuffleNet", "channel_shuffle"]
