"""Recording a forward pass, by running it on a stand-in for a tensor that has a shape and no values."""

import math
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from ..backbone.shuffle import shuffle_order
from ..errors import InputError
from .fusing import fuse
from .graph import (
    Activation,
    Argmax,
    Combine,
    Conv,
    Graph,
    Input,
    MaxPool,
    Mean,
    Node,
    Output,
    Resize,
    RowsColumns,
    View,
    Window,
)

Constant = Tensor | float  # known at tracing, unlike a ``Traced``
IntOrPair = int | Sequence[int]


class UnsupportedOp(InputError):
    """The network does something that the graph has no node for."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the fused kernels do not support {name}")


def trace(
    network: Callable[[Any], object], shape: Sequence[int], dtype: torch.dtype = torch.float32, gradients: bool = False
) -> Graph:
    """The graph of ``network`` for images of ``shape`` (channels, height, width), with its layers fused."""
    channels, height, width = shape
    view = View(np.arange(channels), (height, width))
    nodes: list[Node] = [
        Input(output=view, source=view, dtype=dtype, scale=np.ones(channels), shift=np.zeros(channels))
    ]
    try:
        with torch.set_grad_enabled(gradients):
            results, structure = tree_flatten(network(Traced(nodes, view.channels, view.size, dtype)))
    except TypeError as error:
        raise UnsupportedOp(f"an op as it is called here: {error}") from error
    if not results or not all(isinstance(result, Traced) for result in results):
        raise UnsupportedOp("outputs that are not tensors computed from the input")
    _require(all(r.dtype.is_floating_point or r.ids.ndim == 0 for r in results), "integer outputs other than labels")
    outputs = [Output(View(r.ids.ravel(), r.map_size), tuple(r.shape[1:]), r.dtype) for r in results]
    return fuse(Graph(nodes, outputs, structure))


def _constant(tensor: Constant) -> Tensor:
    if isinstance(tensor, Traced):
        raise UnsupportedOp("weights computed from the input")
    return torch.as_tensor(tensor, dtype=torch.float64).clone()


def _pair(value: Any) -> RowsColumns:
    first, second = np.broadcast_to(value, 2).tolist()
    return first, second


def _require(condition: object, name: str) -> None:
    if not condition:
        raise UnsupportedOp(name)


class Traced:
    """A batch of one. A PyTorch function called on it runs the method of the same name, which adds a node."""

    requires_grad, is_cpu, is_cuda, device = False, True, False, torch.device("cpu")

    def __init__(
        self,
        nodes: list[Node],
        ids: np.ndarray,
        size: RowsColumns,
        dtype: torch.dtype = torch.float32,
        flat: bool = False,
    ) -> None:
        self.nodes, self.map_size, self.dtype = nodes, size, dtype
        self.ids = ids  # channel numbers, shaped as the axes between batch and height
        self.flat = flat  # it has one pixel, and no axes for height and width
        self.shares_memory = False

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = function.__name__
        if name in ("cat", "concat"):
            return cls._cat(*args, **kwargs or {})
        if args and name in ("add", "mul") and not isinstance(args[0], Traced) and not kwargs:
            args = args[1], args[0], *args[2:]
        _require(args and isinstance(args[0], Traced), name)
        return getattr(args[0], name)(*args[1:], **kwargs or {})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith("_") and hasattr(Traced, name[:-1]):
            return partial(self._in_place, getattr(Traced, name[:-1]))
        raise UnsupportedOp(name)

    def _refuse(self, name: str, *args: object) -> NoReturn:
        raise UnsupportedOp(name)

    __bool__ = partialmethod(_refuse, "branching on a tensor's values")
    __lt__ = __le__ = __gt__ = __ge__ = partialmethod(_refuse, "comparisons")
    __pow__, __matmul__ = partialmethod(_refuse, "pow"), partialmethod(_refuse, "matmul")
    __rtruediv__, __setitem__ = partialmethod(_refuse, "reciprocal"), partialmethod(_refuse, "assignment")

    # Shapes, and ops that only renumber channels

    @property
    def shape(self) -> torch.Size:
        """That of the tensor that it stands for, with a batch of one."""
        return torch.Size((1, *self.ids.shape, *(() if self.flat else self.map_size)))

    @property
    def ndim(self) -> int:
        """The number of axes, the batch's included."""
        return len(self.shape)

    def dim(self) -> int:
        """``ndim``, as a method."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """The whole shape, or the length of axis ``dim``."""
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        """The number of values for one image."""
        return self.shape.numel()

    def _renumbered(self, ids: np.ndarray, flat: bool | None = None) -> "Traced":
        return Traced(self.nodes, ids, self.map_size, self.dtype, self.flat if flat is None else flat)

    def _aliased(self, ids: np.ndarray, flat: bool | None = None) -> "Traced":
        result = self._renumbered(ids, flat)
        self.shares_memory = result.shares_memory = True
        return result

    def _channel_axis(self, dim: int, name: str) -> int:
        axis = dim % self.ndim - 1
        _require(0 <= axis < self.ids.ndim, f"{name} along an axis other than the channels")
        return axis

    def reshape(self, *shape: Any) -> "Traced":
        """It may regroup the channels, or drop or restore the axes of a single pixel."""
        shape = tuple(torch.empty(self.shape, device="meta").reshape(*shape).shape)
        if shape[0] == 1 and len(shape) >= 4 and shape[-2:] == self.map_size:
            return self._aliased(self.ids.reshape(shape[1:-2]), flat=False)
        _require(len(shape) == 2 and shape[0] == 1 and self.map_size == (1, 1), "reshaping across pixels or images")
        return self._aliased(self.ids.ravel(), flat=True)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Traced":
        """Within the limits of ``reshape``."""
        return self.reshape(torch.empty(self.shape, device="meta").flatten(start_dim, end_dim).shape)

    def transpose(self, first: int, second: int) -> "Traced":
        """Swap two axes of channels, as a shuffle that is written out does."""
        return self._aliased(self.ids.swapaxes(*(self._channel_axis(dim, "transpose") for dim in (first, second))))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Traced", ...]:
        """Split along the channels, and no other axis."""
        parts = torch.from_numpy(self.ids).chunk(chunks, self._channel_axis(dim, "chunk"))
        return tuple(self._aliased(part.numpy()) for part in parts)

    def __getitem__(self, index: object) -> "Traced":
        index = index if isinstance(index, tuple) else (index,)
        others = [part for axis, part in enumerate(index) if axis != 1]
        whole = all(isinstance(part, slice) and part == slice(None) for part in others)
        _require(whole and len(index) > 1 and isinstance(index[1], slice), "indexing other than slicing channels")
        return self._aliased(self.ids[index[1]])

    def channel_shuffle(self, groups: int) -> "Traced":
        """Reorder the channels' numbers, which adds no node."""
        return self._renumbered(self.ids[shuffle_order(len(self.ids), groups).numpy()])

    @staticmethod
    def _cat(tensors: Sequence["Traced"], dim: int = 0) -> "Traced":
        _require(all(isinstance(tensor, Traced) for tensor in tensors), "cat with a constant")
        axis = tensors[0]._channel_axis(dim, "cat")
        _require(len({tensor.map_size for tensor in tensors}) == 1, "cat of maps of different sizes")
        return tensors[0]._renumbered(np.concatenate([tensor.ids for tensor in tensors], axis))

    def contiguous(self, memory_format: torch.memory_format | None = None) -> "Traced":
        """Itself: the graph has no memory layout."""
        return self

    def dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> "Traced":
        """Itself. Training mode is refused."""
        _require(not training, "dropout in training mode; call eval() first")
        return self

    dropout2d = dropout

    # Ops that compute

    @property
    def _source(self) -> View:
        _require(self.dtype == torch.float32 and self.ids.ndim == 1, f"arithmetic on {self.dtype} in {self.ndim} axes")
        return View(self.ids, self.map_size)

    def _record(self, kind: type[Node], channels: int, size: RowsColumns, **fields: Any) -> "Traced":
        output = View(self.nodes[-1].output.channels[-1] + 1 + np.arange(channels), size)
        self.nodes.append(kind(**{"source": self._source, **fields}, output=output))
        return Traced(self.nodes, output.channels, size, flat=self.flat)

    def _in_place(self, method: Callable[..., "Traced"], *args: object, **kwargs: object) -> "Traced":
        _require(not self.shares_memory, "changing a view in place")
        self.ids = method(self, *args, **kwargs).ids
        return self

    def _conv(self, weight: Tensor, bias: Constant | None, groups: int, window: Window, **fields: object) -> "Traced":
        size = window.output_size(self.map_size)
        if weight.shape[1] * groups != len(self.ids) or min(size) < 1:
            raise InputError(
                f"a layer of weights {tuple(weight.shape)} cannot take an input of {tuple(self.shape[1:])}"
            )
        bias = _constant(0 if bias is None else bias).expand(len(weight))
        return self._record(
            Conv, len(weight), size, filters=weight, offsets=bias, groups=groups, window=window, **fields
        )

    def _affine(self, scale: Constant = 1.0, shift: Constant = 0.0, **fields: object) -> "Traced":
        weight = _constant(scale).expand(len(self.ids)).reshape(-1, 1, 1, 1)
        return self._conv(weight, shift, len(weight), Window(), **fields)

    def conv2d(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: IntOrPair = 1,
        padding: IntOrPair | str = 0,
        dilation: IntOrPair = 1,
        groups: int = 1,
    ) -> "Traced":
        """Add a ``Conv`` with constant weights and numeric padding."""
        _require(not isinstance(padding, str), "conv2d with named padding")
        window = Window(_pair(weight.shape[2:]), _pair(stride), _pair(padding), _pair(dilation))
        return self._conv(_constant(weight), bias, groups, window)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Traced":
        """Add a 1x1 ``Conv``. The input must have been flattened from one pixel."""
        _require(self.flat, "linear on a map")
        return self.conv2d(weight[..., None, None], bias)

    def batch_norm(
        self,
        mean: Tensor,
        var: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> "Traced":
        """Add the scale and shift that the running statistics amount to. Training mode is refused."""
        _require(not training, "batch_norm in training mode; call eval() first")
        scale = (1 if weight is None else _constant(weight)) / (_constant(var) + eps).sqrt()
        return self._affine(scale, (0 if bias is None else _constant(bias)) - _constant(mean) * scale)

    def _activate(self, activation: Activation, inplace: bool = False) -> "Traced":
        apply = partial(Traced._affine, activation=activation)
        return self._in_place(apply) if inplace else apply(self)

    relu = partialmethod(_activate, Activation(low=0))
    relu6 = partialmethod(_activate, Activation(low=0, high=6))
    sigmoid = partialmethod(_activate, Activation("sigmoid"))
    silu = partialmethod(_activate, Activation("silu"))
    hardsigmoid = partialmethod(_activate, Activation("hardsigmoid"))
    hardswish = partialmethod(_activate, Activation("hardswish"))

    def leaky_relu(self, negative_slope: float = 0.01, inplace: bool = False) -> "Traced":
        """Add an identity ``Conv`` that carries the activation, for fusing to fold away."""
        return self._activate(Activation("leaky_relu", negative_slope), inplace)

    def hardtanh(self, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> "Traced":
        """Add a clamp, whose range must include 0."""
        _require(min_val <= 0 <= max_val, "hardtanh with a range that leaves out 0")
        return self._activate(Activation(low=min_val, high=max_val), inplace)

    def _by_channel(self, constant: Constant) -> Tensor:
        values = _constant(constant)
        shape = (1,) * (self.ndim - values.ndim) + tuple(values.shape)
        _require(
            values.numel() == shape[1] and len(shape) == self.ndim, "arithmetic with a constant that varies by pixel"
        )
        return values.ravel()

    def _combine(self, other: "Traced", multiply: bool) -> "Traced":
        large, small = (other, self) if self.map_size == (1, 1) and other.map_size != (1, 1) else (self, other)
        fits = small.map_size in (large.map_size, (1, 1)) and small.shape[:2] == large.shape[:2]
        _require(fits and self.flat == other.flat, "broadcasting other than from one pixel")
        return large._record(Combine, len(large.ids), large.map_size, other=small._source, multiply=multiply)

    def add(self, other: "Traced | Constant", alpha: float = 1) -> "Traced":
        """``self + alpha * other``, for a map of this size or of one pixel, or a constant for each channel."""
        other = other if alpha == 1 else other * alpha
        if isinstance(other, Traced):
            return self._combine(other, multiply=False)
        return self._affine(shift=self._by_channel(other))

    def mul(self, other: "Traced | Constant") -> "Traced":
        """The product with a map of this size or of one pixel, or with a constant for each channel."""
        if isinstance(other, Traced):
            return self._combine(other, multiply=True)
        return self._affine(scale=self._by_channel(other))

    def sub(self, other: "Traced | Constant") -> "Traced":
        """The difference from anything that ``add`` takes."""
        return self.add(other, alpha=-1)

    def div(self, other: Constant) -> "Traced":
        """By a constant only: one number, or one for each channel."""
        return self.mul(1 / other)

    def __rsub__(self, other: "Traced | Constant") -> "Traced":
        return self.mul(-1).add(other)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__, __truediv__, __neg__ = sub, div, partialmethod(mul, -1)
    __iadd__, __imul__ = partialmethod(_in_place, add), partialmethod(_in_place, mul)
    __isub__, __itruediv__ = partialmethod(_in_place, sub), partialmethod(_in_place, div)

    def max_pool2d(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: IntOrPair = 0,
        dilation: IntOrPair = 1,
        **options: object,
    ) -> "Traced":
        """Add a ``MaxPool``. Dilation, ``ceil_mode`` and ``return_indices`` are refused."""
        _require(_pair(dilation) == (1, 1) and not any(options.values()), "max_pool2d with dilation or ceil_mode")
        window = Window(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding))
        return self._record(MaxPool, len(self.ids), window.output_size(self.map_size), window=window)

    def avg_pool2d(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: IntOrPair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> "Traced":
        """Add a depthwise ``Conv`` of equal weights, so padding counts towards the average."""
        _require(count_include_pad and not ceil_mode, "avg_pool2d with ceil_mode or count_include_pad=False")
        window = Window(_pair(kernel_size), _pair(stride or kernel_size), _pair(padding))
        weight = torch.full((len(self.ids), 1, *window.kernel), 1 / (divisor_override or math.prod(window.kernel)))
        return self._conv(weight.double(), None, len(weight), window)

    def adaptive_avg_pool2d(self, output_size: IntOrPair) -> "Traced":
        """Global average pooling: ``output_size`` must be 1."""
        _require(_pair(output_size) == (1, 1), "adaptive_avg_pool2d to more than one pixel")
        return self._record(Mean, len(self.ids), (1, 1))

    def mean(self, dim: int | Sequence[int] = (), keepdim: bool = False) -> "Traced":
        """Over height and width together, and no other axes."""
        _require(sorted(np.ravel(dim) % 4) == [2, 3], "mean other than over height and width")
        pooled = self.adaptive_avg_pool2d(1)
        return pooled._renumbered(pooled.ids, flat=not keepdim)

    def interpolate(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        **options: object,
    ) -> "Traced":
        """Add a nearest or bilinear ``Resize``, to ``size`` or by ``scale_factor``."""
        _require(
            mode in ("nearest", "bilinear") and not any(options.values()), f"interpolate in mode {mode!r}, {options}"
        )
        steps = None
        if size is None:
            size = np.multiply(self.map_size, scale_factor).astype(int)
            steps = _pair(1 / np.asarray(scale_factor))
        manner = dict(bilinear=mode == "bilinear", align_corners=bool(align_corners), steps=steps)
        return self._record(Resize, len(self.ids), _pair(size), **manner)

    def argmax(self, dim: int | None = None) -> "Traced":
        """A map of labels, from at most 256 channels, since the kernels write each label as a byte."""
        _require(dim == 1 and len(self.ids) <= 256 and not self.flat, "argmax other than over a map's 256 channels")
        labels = self._record(Argmax, 1, self.map_size)
        return Traced(self.nodes, labels.ids.reshape(()), self.map_size, torch.int64)

    def byte(self) -> "Traced":
        """Labels as uint8. Nothing else may be cast so."""
        _require(self.dtype == torch.int64, "casting to uint8")
        return Traced(self.nodes, self.ids, self.map_size, torch.uint8)

    def float(self) -> "Traced":
        """uint8 pixels as FP32, which adds no node. Labels are refused."""
        _require(self.ids.ndim, "arithmetic on labels")
        return self if self.dtype == torch.float32 else Traced(self.nodes, self.ids, self.map_size)
