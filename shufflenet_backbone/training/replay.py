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
    """Stands in for ``backbone.forward``, which must be called once a step, on inputs that need no gradient.

    It records the first training call on a full batch. Any call unlike that one runs as usual.
    """

    def __init__(self, backbone: nn.Module, batch_size: int) -> None:
        self.eager: Forward = backbone.forward
        self.layers, self.weights = list(backbone.modules()), list(backbone.parameters())
        self.buffers, self.batch_size = list(backbone.buffers()), batch_size
        self.recording: _Recording | None = None
        self.recorded_case: object = None

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        trained = [weight for weight in self.weights if weight.requires_grad]
        if not (trained and self.layers[0].training and torch.is_grad_enabled() and len(x) == self.batch_size):
            return self.eager(x)
        case = x.shape, torch.is_autocast_enabled(), [layer.training for layer in self.layers], list(map(id, trained))
        if self.recording is None:
            self.recording, self.recorded_case = _Recording(self.eager, x, trained, self.buffers), case
        return _Replay.apply(self.recording, x, *trained) if case == self.recorded_case else self.eager(x)


class _Recording:
    def __init__(self, forward: Forward, x: Tensor, trained: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
        self.input, self.forward, self.backward = x.clone(), torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        statistics, stream = [buffer.clone() for buffer in buffers], torch.cuda.Stream()
        # By default, the loader's pinning of memory in another thread would spoil the recording.
        record = partial(torch.cuda.graph, stream=stream, capture_error_mode="thread_local")
        # Cached half-precision weights would be recorded as constants.
        with torch.autocast("cuda", enabled=torch.is_autocast_enabled(), cache_enabled=False):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):  # cuDNN must choose its kernels beforehand
                torch.autograd.grad([out.sum() for out in forward(self.input) if out.requires_grad], trained)
            with record(self.forward):
                outputs = forward(self.input)
        self.outputs = [output.detach() for output in outputs]
        self.output_grads = {at: torch.empty_like(out) for at, out in enumerate(outputs) if out.requires_grad}
        with record(self.backward, pool=self.forward.pool()):
            learning = [outputs[at] for at in self.output_grads]
            self.grads = torch.autograd.grad(learning, trained, list(self.output_grads.values()))
        for buffer, before in zip(buffers, statistics, strict=True):  # the trial pass was no training step
            buffer.copy_(before)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, x: Tensor, *trained: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        recording.input.copy_(x)
        recording.forward.replay()
        return tuple(output.detach() for output in recording.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        for at, output_grad in ctx.recording.output_grads.items():
            output_grad.copy_(grads[at])
        ctx.recording.backward.replay()
        # Autograd copies tensors that are held elsewhere, so the next replay cannot change a gathered gradient.
        return None, None, *ctx.recording.grads
