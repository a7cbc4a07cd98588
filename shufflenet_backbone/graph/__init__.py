"""This package traces a network into a graph of channels, fuses its layers, and quantises it."""
