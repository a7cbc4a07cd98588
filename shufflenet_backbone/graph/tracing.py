"""Tracing records a forward pass, by running it on a ``Traced``: a fake tensor that has a shape and no values."""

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
    LINEAR,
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
FloatOrPair = float | Sequence[float]

MAX_LABELS = 256  # the kernels write each label as a byte


class UnsupportedOp(InputError):
    """The network does something that the graph has no node for."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the fused kernels do not support {name}")


def trace(
    network: Callable[[Any], object], shape: Sequence[int], dtype: torch.dtype = torch.float32, gradients: bool = False
) -> Graph:
    """Return the graph of a network, with its layers fused.

    Args:
        network: A function of one batch of images, in evaluation mode.
        shape: One image's channels, height and width.
        dtype: The type of the images, float32 or uint8.
        gradients: Whether gradients should flow from the graph's weights to the network's.
    """
    channels, height, width = shape
    view = View(np.arange(channels), (height, width))
    image = Input(output=view, source=view, dtype=dtype, scale=np.ones(channels), shift=np.zeros(channels))
    nodes: list[Node] = [image]
    try:
        with torch.set_grad_enabled(gradients):
            returned = network(Traced(nodes, view.channels, view.size, dtype))
            results, structure = tree_flatten(returned)
    except TypeError as error:
        raise UnsupportedOp(f"an op as it is called here: {error}") from error
    if not results or not all(isinstance(result, Traced) for result in results):
        raise UnsupportedOp("outputs that are not tensors computed from the input")

    outputs = []
    for result in results:
        _require(result.dtype.is_floating_point or result.is_labels, "integer outputs other than labels")
        outputs.append(Output(View(result.ids.ravel(), result.map_size), tuple(result.shape[1:]), result.dtype))
    return fuse(Graph(nodes, outputs, structure))


def _constant(tensor: Constant) -> Tensor:
    """Return a copy of a weight or a number, in FP64."""
    if isinstance(tensor, Traced):
        raise UnsupportedOp("weights computed from the input")
    return torch.as_tensor(tensor, dtype=torch.float64).clone()


def _pair(value: FloatOrPair | np.ndarray) -> RowsColumns:
    """Return an argument for both axes, from one that PyTorch lets be either a number or a pair."""
    first, second = np.broadcast_to(value, 2).tolist()
    return first, second


def _pooling_window(kernel_size: IntOrPair, stride: IntOrPair | None, padding: IntOrPair) -> Window:
    if not stride:  # PyTorch's default is None or an empty list
        stride = kernel_size
    return Window(_pair(kernel_size), _pair(stride), _pair(padding))


def _require(condition: object, name: str) -> None:
    """Refuse the op called ``name`` unless the condition holds."""
    if not condition:
        raise UnsupportedOp(name)


class Traced:
    """A fake tensor that stands for a batch of one image.

    A PyTorch function that is called on it runs the method of the same name, which adds a node to ``nodes``. Those
    methods take PyTorch's own arguments.
    """

    requires_grad = False
    is_cpu = True
    is_cuda = False
    device = torch.device("cpu")

    def __init__(
        self,
        nodes: list[Node],
        ids: np.ndarray,
        size: RowsColumns,
        dtype: torch.dtype = torch.float32,
        flat: bool = False,
    ) -> None:
        self.nodes = nodes  # all that have been recorded, in a list that every Traced of one trace shares
        self.map_size = size
        self.dtype = dtype
        self.ids = ids  # channel numbers, shaped as the axes between batch and height
        self.flat = flat  # it has one pixel, and no axes for height and width
        self.shares_memory = False  # in PyTorch, changing it in place would change another tensor too

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = function.__name__
        if kwargs is None:
            kwargs = {}
        if name in ("cat", "concat"):
            return cls._cat(*args, **kwargs)
        if args and name in ("add", "mul") and not isinstance(args[0], Traced) and not kwargs:
            args = (args[1], args[0], *args[2:])  # the constant came first, and these ops commute
        _require(args and isinstance(args[0], Traced), name)
        method = getattr(args[0], name)
        return method(*args[1:], **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        plain_name = name.removesuffix("_")  # ``relu_`` is ``relu`` in place
        if plain_name != name and hasattr(Traced, plain_name):
            return partial(self._in_place, getattr(Traced, plain_name))
        raise UnsupportedOp(name)

    def _refuse(self, name: str, *args: object) -> NoReturn:
        raise UnsupportedOp(name)

    __bool__ = partialmethod(_refuse, "branching on a tensor's values")
    __lt__ = __le__ = __gt__ = __ge__ = partialmethod(_refuse, "comparisons")
    __pow__ = partialmethod(_refuse, "pow")
    __matmul__ = partialmethod(_refuse, "matmul")
    __rtruediv__ = partialmethod(_refuse, "reciprocal")
    __setitem__ = partialmethod(_refuse, "assignment")

    # Shapes, and ops that only renumber channels

    @property
    def shape(self) -> torch.Size:
        """The shape of the tensor that it stands for, with a batch of one."""
        pixel_axes = () if self.flat else self.map_size
        return torch.Size((1, *self.ids.shape, *pixel_axes))

    @property
    def is_labels(self) -> bool:
        """Whether it is the result of ``argmax``, which has no axis for channels."""
        return self.ids.ndim == 0

    @property
    def ndim(self) -> int:
        """The number of axes, the batch's included."""
        return len(self.shape)

    def dim(self) -> int:
        """Return the number of axes, the batch's included."""
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        """Return the whole shape, or the length of axis ``dim``."""
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        """Return the number of values for one image."""
        return self.shape.numel()

    def _renumbered(self, ids: np.ndarray, flat: bool | None = None) -> "Traced":
        """Return a map of the same size and type, with other channels."""
        return Traced(self.nodes, ids, self.map_size, self.dtype, self.flat if flat is None else flat)

    def _aliased(self, ids: np.ndarray, flat: bool | None = None) -> "Traced":
        """Do as ``_renumbered`` does, for an op whose result shares memory with its input in PyTorch."""
        result = self._renumbered(ids, flat)
        self.shares_memory = True
        result.shares_memory = True
        return result

    def _channel_axis(self, dim: int, name: str) -> int:
        """Return the axis of ``ids`` that ``dim`` means. Refuse the op called ``name`` if it means none."""
        axis = dim % self.ndim - 1
        _require(0 <= axis < self.ids.ndim, f"{name} along an axis other than the channels")
        return axis

    def reshape(self, *shape: Any) -> "Traced":
        """Regroup the channels, or drop or restore the axes of a single pixel. Other reshaping is refused."""
        shape = tuple(torch.empty(self.shape, device="meta").reshape(*shape).shape)
        if shape[0] == 1 and len(shape) >= 4 and shape[-2:] == self.map_size:
            return self._aliased(self.ids.reshape(shape[1:-2]), flat=False)
        _require(len(shape) == 2 and shape[0] == 1 and self.map_size == (1, 1), "reshaping across pixels or images")
        return self._aliased(self.ids.ravel(), flat=True)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> "Traced":
        """Merge axes, within the limits of ``reshape``."""
        return self.reshape(torch.empty(self.shape, device="meta").flatten(start_dim, end_dim).shape)

    def transpose(self, first: int, second: int) -> "Traced":
        """Swap two axes of channels, as a shuffle that is written out does."""
        first_axis = self._channel_axis(first, "transpose")
        second_axis = self._channel_axis(second, "transpose")
        return self._aliased(self.ids.swapaxes(first_axis, second_axis))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Traced", ...]:
        """Split along the channels, and no other axis."""
        parts = torch.from_numpy(self.ids).chunk(chunks, self._channel_axis(dim, "chunk"))
        return tuple(self._aliased(part.numpy()) for part in parts)

    def __getitem__(self, index: object) -> "Traced":
        parts = index if isinstance(index, tuple) else (index,)
        slices_channels = len(parts) > 1 and isinstance(parts[1], slice)
        other_parts = [*parts[:1], *parts[2:]]
        keeps_the_rest = all(isinstance(part, slice) and part == slice(None) for part in other_parts)
        _require(slices_channels and keeps_the_rest, "indexing other than slicing channels")
        return self._aliased(self.ids[parts[1]])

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
        """Return this same map, since the graph has no memory layout."""
        return self

    def dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> "Traced":
        """Return this same map. Training mode is refused."""
        _require(not training, "dropout in training mode; call eval() first")
        return self

    dropout2d = dropout

    # Ops that compute

    @property
    def _source(self) -> View:
        _require(self.dtype == torch.float32 and self.ids.ndim == 1, f"arithmetic on {self.dtype} in {self.ndim} axes")
        return View(self.ids, self.map_size)

    def _record(self, kind: type[Node], channels: int, size: RowsColumns, **fields: Any) -> "Traced":
        """Add a node of that kind which reads this map, and return its output."""
        first_channel = self.nodes[-1].output.channels[-1] + 1
        output = View(first_channel + np.arange(channels), size)
        self.nodes.append(kind(source=self._source, output=output, **fields))
        return Traced(self.nodes, output.channels, size, flat=self.flat)

    def _in_place(self, method: Callable[..., "Traced"], *args: object, **kwargs: object) -> "Traced":
        _require(not self.shares_memory, "changing a view in place")
        self.ids = method(self, *args, **kwargs).ids
        return self

    def _conv(
        self, weight: Tensor, bias: Constant | None, groups: int, window: Window, activation: Activation = LINEAR
    ) -> "Traced":
        size = window.output_size(self.map_size)
        if weight.shape[1] * groups != len(self.ids) or min(size) < 1:
            raise InputError(
                f"a layer of weights {tuple(weight.shape)} cannot take an input of {tuple(self.shape[1:])}"
            )
        channels = len(weight)
        biases = _constant(0 if bias is None else bias).expand(channels)
        return self._record(
            Conv, channels, size, filters=weight, biases=biases, groups=groups, window=window, activation=activation
        )

    def _affine(self, scale: Constant = 1.0, shift: Constant = 0.0, activation: Activation = LINEAR) -> "Traced":
        """Add a depthwise 1x1 ``Conv``, which scales, shifts and activates each channel."""
        channels = len(self.ids)
        weight = _constant(scale).expand(channels).reshape(-1, 1, 1, 1)
        return self._conv(weight, shift, channels, Window(), activation)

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
        if isinstance(padding, str):
            raise UnsupportedOp("conv2d with named padding")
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
        gamma = 1 if weight is None else _constant(weight)
        scale = gamma / (_constant(var) + eps).sqrt()
        beta = 0 if bias is None else _constant(bias)
        return self._affine(scale, beta - _constant(mean) * scale)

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
        """Return a constant operand as one value for each channel, or as a single value for them all."""
        values = _constant(constant)
        shape = (1,) * (self.ndim - values.ndim) + tuple(values.shape)  # as broadcasting sees it
        varies_only_by_channel = values.numel() == shape[1] and len(shape) == self.ndim
        _require(varies_only_by_channel, "arithmetic with a constant that varies by pixel")
        return values.ravel()

    def _combine(self, other: "Traced", multiply: bool) -> "Traced":
        if self.map_size == (1, 1) and other.map_size != (1, 1):
            return other._combine(self, multiply)  # a single pixel must be the second operand
        sizes_match = other.map_size in (self.map_size, (1, 1))
        axes_match = other.shape[:2] == self.shape[:2] and other.flat == self.flat
        _require(sizes_match and axes_match, "broadcasting other than from one pixel")
        return self._record(Combine, len(self.ids), self.map_size, other=other._source, multiply=multiply)

    def add(self, other: "Traced | Constant", alpha: float = 1) -> "Traced":
        """Add ``alpha`` times a map of this size, a map of one pixel, or a constant for each channel."""
        if alpha != 1:
            other = other * alpha
        if isinstance(other, Traced):
            return self._combine(other, multiply=False)
        return self._affine(shift=self._by_channel(other))

    def mul(self, other: "Traced | Constant") -> "Traced":
        """Multiply by a map of this size, a map of one pixel, or a constant for each channel."""
        if isinstance(other, Traced):
            return self._combine(other, multiply=True)
        return self._affine(scale=self._by_channel(other))

    def sub(self, other: "Traced | Constant") -> "Traced":
        """Subtract anything that ``add`` takes."""
        return self.add(other, alpha=-1)

    def div(self, other: Constant) -> "Traced":
        """Divide by one number, or by a constant for each channel. Dividing by a map is refused."""
        return self.mul(1 / other)

    def __rsub__(self, other: "Traced | Constant") -> "Traced":
        return self.mul(-1).add(other)

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__ = sub
    __truediv__ = div
    __neg__ = partialmethod(mul, -1)
    __iadd__ = partialmethod(_in_place, add)
    __imul__ = partialmethod(_in_place, mul)
    __isub__ = partialmethod(_in_place, sub)
    __itruediv__ = partialmethod(_in_place, div)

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
        window = _pooling_window(kernel_size, stride, padding)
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
        window = _pooling_window(kernel_size, stride, padding)
        divisor = divisor_override or math.prod(window.kernel)
        weight = torch.full((len(self.ids), 1, *window.kernel), 1 / divisor)
        return self._conv(weight.double(), None, len(weight), window)

    def adaptive_avg_pool2d(self, output_size: IntOrPair) -> "Traced":
        """Add a ``Mean``, which is global average pooling. ``output_size`` must be 1."""
        _require(_pair(output_size) == (1, 1), "adaptive_avg_pool2d to more than one pixel")
        return self._record(Mean, len(self.ids), (1, 1))

    def mean(self, dim: int | Sequence[int] = (), keepdim: bool = False) -> "Traced":
        """Add a ``Mean``. ``dim`` must name the height and the width, and no other axis."""
        _require(sorted(np.ravel(dim) % 4) == [2, 3], "mean other than over height and width")
        pooled = self.adaptive_avg_pool2d(1)
        return pooled._renumbered(pooled.ids, flat=not keepdim)

    def interpolate(
        self,
        size: IntOrPair | None = None,
        scale_factor: FloatOrPair | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        **options: object,
    ) -> "Traced":
        """Add a nearest or bilinear ``Resize``, to ``size`` or by ``scale_factor``."""
        is_supported = mode in ("nearest", "bilinear") and not any(options.values())
        _require(is_supported, f"interpolate in mode {mode!r}, {options}")
        if size is None:
            factors = np.asarray(scale_factor)
            output_size = _pair(np.multiply(self.map_size, factors).astype(int))
            steps = _pair(1 / factors)
        else:
            output_size = _pair(size)
            steps = None
        bilinear = mode == "bilinear"
        return self._record(
            Resize, len(self.ids), output_size, bilinear=bilinear, align_corners=bool(align_corners), steps=steps
        )

    def argmax(self, dim: int | None = None) -> "Traced":
        """Add an ``Argmax`` over at most ``MAX_LABELS`` channels, which gives a map of labels."""
        is_supported = dim == 1 and len(self.ids) <= MAX_LABELS and not self.flat
        _require(is_supported, f"argmax other than over a map's {MAX_LABELS} channels")
        labels = self._record(Argmax, 1, self.map_size)
        return Traced(self.nodes, labels.ids.reshape(()), self.map_size, torch.int64)

    def byte(self) -> "Traced":
        """Cast labels to uint8. Casting anything else is refused."""
        _require(self.dtype == torch.int64, "casting to uint8")
        return Traced(self.nodes, self.ids, self.map_size, torch.uint8)

    def float(self) -> "Traced":
        """Cast uint8 pixels to FP32, which adds no node. Casting labels is refused."""
        _require(not self.is_labels, "arithmetic on labels")
        if self.dtype == torch.float32:
            return self
        return Traced(self.nodes, self.ids, self.map_size)
