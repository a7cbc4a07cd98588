"""A network as a graph of channels: tracing, fusing and quantising it."""
