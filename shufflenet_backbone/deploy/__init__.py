"""A network as a small graph, traced from PyTorch, which kernels, the quantiser and exporters read."""
