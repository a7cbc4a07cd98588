"""The backbone's training passes as CUDA graphs.

A GPU finishes ShuffleNet's hundreds of small kernels sooner than Python can launch them. Recorded once, each pass
is a single launch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

Forward = Callable[[Tensor], tuple[Tensor, ...]]


class ReplayedForward:
    """Replaces ``backbone.forward``. It must be called once a step, on inputs that need no gradient.

    It records the first training call on a full batch, and replays that for later calls like it. Any other call runs
    as usual.

    Args:
        backbone: The backbone, on a GPU.
        batch_size: The size of a full batch.
    """

    def __init__(self, backbone: nn.Module, batch_size: int) -> None:
        self.eager_forward: Forward = backbone.forward
        self.backbone = backbone
        self.layers = list(backbone.modules())
        self.weights = list(backbone.parameters())
        self.buffers = list(backbone.buffers())
        self.batch_size = batch_size
        self.recording: _Recording | None = None
        self.recorded_conditions: object = None

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        trained = [weight for weight in self.weights if weight.requires_grad]
        is_training = self.backbone.training and torch.is_grad_enabled() and len(trained) > 0
        if not is_training or len(x) != self.batch_size:
            return self.eager_forward(x)

        # A recording holds only while all of these stay the same.
        layer_modes = [layer.training for layer in self.layers]
        trained_ids = [id(weight) for weight in trained]
        conditions = (x.shape, torch.is_autocast_enabled(), layer_modes, trained_ids)
        if self.recording is None:
            self.recording = _Recording(self.eager_forward, x, trained, self.buffers)
            self.recorded_conditions = conditions
        if conditions != self.recorded_conditions:
            return self.eager_forward(x)
        return _Replay.apply(self.recording, x, *trained)


class _Recording:
    """The graphs of a forward and a backward pass, with the fixed tensors that they read and write."""

    def __init__(self, forward: Forward, x: Tensor, trained: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
        self.input = x.clone()
        self.forward_graph = torch.cuda.CUDAGraph()
        self.backward_graph = torch.cuda.CUDAGraph()
        saved_buffers = [buffer.clone() for buffer in buffers]
        stream = torch.cuda.Stream()
        # In the default mode, the loader's pinning of memory in another thread would spoil the recording.
        record = partial(torch.cuda.graph, stream=stream, capture_error_mode="thread_local")

        # Cached half-precision weights would be recorded as constants.
        with torch.autocast("cuda", enabled=torch.is_autocast_enabled(), cache_enabled=False):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                _warm_up(forward, self.input, trained)
            with record(self.forward_graph):
                outputs = forward(self.input)
        self.outputs = [output.detach() for output in outputs]

        # The output of a frozen stage has no gradient, so these are kept by the output's index.
        self.output_grads = {
            index: torch.empty_like(output) for index, output in enumerate(outputs) if output.requires_grad
        }
        with record(self.backward_graph, pool=self.forward_graph.pool()):
            outputs_with_grads = [outputs[index] for index in self.output_grads]
            self.weight_grads = torch.autograd.grad(outputs_with_grads, trained, list(self.output_grads.values()))

        # The warm-up was no training step, so undo what it did to BatchNorm's statistics.
        for buffer, saved in zip(buffers, saved_buffers, strict=True):
            buffer.copy_(saved)


def _warm_up(forward: Forward, x: Tensor, trained: Sequence[Tensor]) -> None:
    """Run both passes once, since cuDNN must choose its kernels before they are recorded."""
    sums = [output.sum() for output in forward(x) if output.requires_grad]
    torch.autograd.grad(sums, trained)


class _Replay(torch.autograd.Function):
    """Replays a recording as one step of autograd's graph."""

    @staticmethod
    def forward(ctx: Any, recording: _Recording, x: Tensor, *trained: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        recording.input.copy_(x)
        recording.forward_graph.replay()
        return tuple(output.detach() for output in recording.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        recording: _Recording = ctx.recording
        for index, output_grad in recording.output_grads.items():
            output_grad.copy_(grads[index])
        recording.backward_graph.replay()
        # Autograd copies tensors that are held elsewhere, so the next replay cannot change a gathered gradient.
        return None, None, *recording.weight_grads
