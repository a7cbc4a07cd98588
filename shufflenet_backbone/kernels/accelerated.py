"""``accelerate``: a module's forward pass on the fused kernels."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_unflatten

from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.executors.workspace import Workspaces

from ..errors import InputError, check_choice
from ..forking import preparing
from ..graph.calibration import calibrate
from ..graph.graph import Graph
from ..graph.quantising import Statistics
from ..graph.tracing import trace
from .compiler import is_compiled
from .execution import Linked
from .lowering import WORK_PER_THREAD, lower
from .processor import host_processor
from .program import Program

PLANS_KEPT = 32


def accelerate(
    module: nn.Module,
    example_input: Tensor,
    precision: str = "fp32",
    threads: int | None = None,
    calibration: Iterable[Tensor] | None = None,
) -> "Accelerated":
    """Return a callable that computes what ``module`` does in evaluation mode, with its present weights.

    Args:
        module: Takes one batch of images, and returns tensors in any nesting of tuples, lists and dicts.
        example_input: A batch to compile for. Other batch sizes, heights, widths and layouts work too.
        precision: ``"fp32"`` or ``"int8"``.
        threads: By default, as many as PyTorch uses, within a container's quota.
        calibration: Batches of typical images, a few hundred in all. INT8 needs them.
    """
    check_choice("precision", precision, ("fp32", "int8"))
    if precision == "int8" and calibration is None:
        raise InputError("precision='int8' needs calibration: batches of typical images")
    accelerated = Accelerated(copy.deepcopy(module).cpu().eval(), threads)
    if precision == "int8" and calibration is not None:
        accelerated.statistics = calibrate(accelerated.graph_for, calibration)
    accelerated(example_input)
    return accelerated


class _Plan:
    """For one shape of image. It lets go of the graph, whose weights are several times the program's."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self.outputs, self.structure, self.kernels = graph.outputs, graph.structure, program.kernels
        # What the kernels write: labels are bytes.
        self.results = [(o.shape, torch.float32 if o.dtype.is_floating_point else torch.uint8) for o in graph.outputs]
        self._program: Program | Linked = program

    def linked(self) -> Linked:
        if not isinstance(self._program, Linked):
            with preparing:
                if not isinstance(self._program, Linked):
                    self._program = Linked(self._program, host_processor())
        return self._program


class Accelerated:
    """Lowers ``network`` for each shape of image that it meets. Safe to call from several threads."""

    def __init__(
        self, network: Callable[[Any], object], threads: int | None = None, statistics: Statistics | None = None
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1; got {threads}")
        self.network, self.threads, self.statistics = (
            network,
            threads or min(torch.get_num_threads(), usable_cores()),
            statistics,
        )
        self._plans: dict[object, _Plan] = {}
        self._workspaces = Workspaces(self.threads - 1)

    def graph_for(self, images: Tensor) -> Graph:
        """Trace the network for the shape and type of ``images``, a float32 or uint8 batch on the CPU."""
        if not isinstance(images, Tensor) or images.ndim != 4 or 0 in images.shape[1:]:
            raise InputError("the input must be a tensor of batch x channels x height x width")
        if images.dtype not in (torch.float32, torch.uint8) or not images.is_cpu:
            raise InputError(f"the input must be float32 or uint8, on the CPU; got {images.dtype} on {images.device}")
        return trace(self.network, images.shape[1:], images.dtype)

    def kernels_to_compile(self, images: Tensor) -> int:
        """How many kernels a first call on such images would have to wait for."""
        return sum(not is_compiled(kernel, host_processor()) for kernel in self._plan(images).kernels)

    def __call__(self, images: Tensor) -> Any:
        plan = self._plan(images)
        if not _is_channels_last(images):
            images = images.contiguous()
        # New tensors every time: a result never changes under its holder.
        count = images.shape[0]
        results = [torch.empty(count, *shape, dtype=dtype) for shape, dtype in plan.results]
        memory = [(tensor.data_ptr(), tensor.stride(0) * tensor.element_size()) for tensor in (images, *results)]
        addresses = [[start + index * size for start, size in memory] for index in range(count)]
        self._run(plan.linked(), addresses, owners=(images, *results))
        for index, output in enumerate(plan.outputs):
            if output.dtype != results[index].dtype:
                results[index] = results[index].to(output.dtype)
        return tree_unflatten(results, plan.structure)

    def _splits_by_image(self, images: Tensor) -> bool:
        """Whole images keep each core's data in its own cache, so they are the better way to share a batch."""
        return images.shape[0] % self.threads == 0 or images.shape[0] > 4 * self.threads

    def _plan(self, images: Tensor) -> _Plan:
        valid = isinstance(images, Tensor) and images.ndim == 4 and images.is_cpu
        key = None  # never stored: graph_for refuses such an input
        if valid:
            key = images.shape[1:], images.dtype, _is_channels_last(images), self._splits_by_image(images)
        if (plan := self._plans.get(key)) is not None:
            return plan
        with preparing:
            if key not in self._plans:
                graph = self.graph_for(images)
                threads = (
                    1 if self._splits_by_image(images) else min(self.threads, graph.multiply_adds // WORK_PER_THREAD)
                )
                program = lower(graph, host_processor(), self.statistics, max(threads, 1), _is_channels_last(images))
                if len(self._plans) == PLANS_KEPT:
                    self._plans.popitem()  # the newest: of shapes that come in turn, the oldest is the next
                self._plans[key] = _Plan(graph, program)
            return self._plans[key]

    def _run(self, program: Linked, images: list[list[int]], owners: object, sharing: int | None = None) -> None:
        """Helpers keep ``owners``, so the tensors outlive them even if a signal ends the caller's wait."""
        workspace = self._workspaces.take()
        if sharing is None:
            sharing = min(self.threads, len(images)) if program.threads == 1 and images else 1
        helpers = [
            workspace.pool.submit(self._run, program, images[start::sharing], owners, 1) for start in range(1, sharing)
        ]
        for addresses in images[::sharing]:
            program.run(workspace, addresses, owners)
        for helper in helpers:
            helper.result()
        self._workspaces.give_back(workspace)


def _is_channels_last(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=torch.channels_last) and not images.is_contiguous()
