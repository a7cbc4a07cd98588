"""``accelerate`` runs a module's forward pass on the fused kernels."""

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
    """Return a callable that computes on the CPU what ``module`` does in evaluation mode.

    The module is copied, so later changes to its weights have no effect on the result.

    Args:
        module: A network that takes one batch of images, and returns tensors in any nesting of tuples, lists and dicts.
        example_input: A batch to compile for, as a float32 or uint8 tensor of batch x channels x height x width on the
            CPU. Other batch sizes, heights, widths and layouts work too, and are prepared when they first appear.
        precision: The arithmetic to use, ``"fp32"`` or ``"int8"``.
        threads: The most threads that one call may use. The default is as many as PyTorch uses, within a container's
            quota.
        calibration: Batches of typical images, a few hundred images in all. INT8 needs them to measure each channel's
            range, and FP32 ignores them.

    Raises:
        InputError: An argument is invalid, or the module uses an op that the kernels do not support.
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
    """What is needed to run one shape of image. It does not keep the graph, whose weights take far more memory."""

    def __init__(self, graph: Graph, program: Program) -> None:
        self.outputs = graph.outputs
        self.structure = graph.structure
        self.results = [(output.shape, _written_dtype(output.dtype)) for output in graph.outputs]
        self.program = Linked(program, host_processor())


class Accelerated:
    """A network that runs on the fused kernels. Call it with a batch of images, from any number of threads.

    It lowers the network once for each shape of image that it meets.

    Args:
        network: A function of one batch of images, which must already be in evaluation mode.
        threads: The most threads that one call may use. The default is as many as PyTorch uses, within a container's
            quota.
        statistics: Each channel's range, from calibration. With them the arithmetic is INT8, and otherwise FP32.
    """

    def __init__(
        self, network: Callable[[Any], object], threads: int | None = None, statistics: Statistics | None = None
    ) -> None:
        if threads is None:
            threads = min(torch.get_num_threads(), usable_cores())
        elif threads < 1:
            raise InputError(f"threads must be at least 1; got {threads}")
        self.network = network
        self.threads = threads
        self.statistics = statistics
        self._plans: dict[object, _Plan] = {}
        self._workspaces = Workspaces(threads - 1)

    def graph_for(self, images: Tensor) -> Graph:
        """Trace the network, and return its graph.

        Args:
            images: A float32 or uint8 batch on the CPU. Only its shape and type matter.
        """
        if not isinstance(images, Tensor) or images.ndim != 4 or 0 in images.shape[1:]:
            raise InputError("the input must be a tensor of batch x channels x height x width")
        if images.dtype not in (torch.float32, torch.uint8) or not images.is_cpu:
            raise InputError(f"the input must be float32 or uint8, on the CPU; got {images.dtype} on {images.device}")
        return trace(self.network, images.shape[1:], images.dtype)

    def __call__(self, images: Tensor) -> Any:
        plan = self._plan(images)
        if not _is_channels_last(images):
            images = images.contiguous()
        # The results are new tensors every time, so that a later call never changes them.
        count = images.shape[0]
        results = [torch.empty(count, *shape, dtype=dtype) for shape, dtype in plan.results]
        tensors = (images, *results)
        starts_and_strides = [(tensor.data_ptr(), tensor.stride(0) * tensor.element_size()) for tensor in tensors]
        addresses = [[start + index * stride for start, stride in starts_and_strides] for index in range(count)]
        self._run_batch(plan.program, addresses, owners=tensors)
        for index, output in enumerate(plan.outputs):
            if output.dtype != results[index].dtype:
                results[index] = results[index].to(output.dtype)
        return tree_unflatten(results, plan.structure)

    def _splits_by_image(self, images: Tensor) -> bool:
        """Return whether each thread takes whole images, and not some rows of every image.

        Whole images keep each core's data in its own cache. They are better unless they would leave threads idle.
        """
        count = images.shape[0]
        return count % self.threads == 0 or count > 4 * self.threads

    def _plan(self, images: Tensor) -> _Plan:
        key = None  # no plan is ever stored under None, because graph_for refuses such an input
        if isinstance(images, Tensor) and images.ndim == 4 and images.is_cpu:
            key = (images.shape[1:], images.dtype, _is_channels_last(images), self._splits_by_image(images))
        plan = self._plans.get(key)
        if plan is not None:
            return plan
        with preparing:
            if key not in self._plans:
                plan = self._new_plan(images)
                if len(self._plans) == PLANS_KEPT:
                    self._plans.popitem()  # drop the newest: when shapes come in turn, the oldest is needed next
                self._plans[key] = plan
            return self._plans[key]

    def _new_plan(self, images: Tensor) -> _Plan:
        graph = self.graph_for(images)
        threads_per_image = 1
        if not self._splits_by_image(images):
            threads_worth_waking = max(graph.multiply_adds // WORK_PER_THREAD, 1)
            threads_per_image = min(self.threads, threads_worth_waking)
        program = lower(graph, host_processor(), self.statistics, threads_per_image, _is_channels_last(images))
        return _Plan(graph, program)

    def _run_batch(self, program: Linked, addresses: list[list[int]], owners: object) -> None:
        """Run every image. ``addresses`` has a list for each, of its own address and those of its results."""
        shares = 1
        if program.threads == 1 and addresses:
            shares = min(self.threads, len(addresses))
        self._run_in_shares(program, addresses, owners, shares)

    def _run_in_shares(self, program: Linked, addresses: list[list[int]], owners: object, shares: int) -> None:
        """Deal the images out to so many threads, of which this is one.

        The helpers hold on to ``owners``, so that the tensors outlive them even if a signal ends the caller's wait.
        """
        workspace = self._workspaces.take()
        helpers = [
            workspace.pool.submit(self._run_in_shares, program, addresses[share::shares], owners, 1)
            for share in range(1, shares)
        ]
        for image_addresses in addresses[::shares]:
            program.run(workspace, image_addresses, owners)
        for helper in helpers:
            helper.result()
        self._workspaces.give_back(workspace)


def _written_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which the kernels write an output of ``dtype``. They write labels as bytes."""
    return torch.float32 if dtype.is_floating_point else torch.uint8


def _is_channels_last(images: Tensor) -> bool:
    return images.is_contiguous(memory_format=torch.channels_last) and not images.is_contiguous()
