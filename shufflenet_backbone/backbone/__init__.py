"""The network, in plain PyTorch."""

from .layers import ConvNorm
from .network import ShuffleNet
from .shuffle import ChannelShuffle, channel_shuffle

__all__ = ["ChannelShuffle", "ConvNorm", "ShuffleNet", "channel_shuffle"]
