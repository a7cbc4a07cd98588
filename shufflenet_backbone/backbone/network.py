"""The backbone that is registered with MMEngine as ``ShuffleNet``."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, cast

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError, check_choice
from .feature_info import FeatureInfo
from .layers import BATCH_NORM, RELU, ConvNorm, InputOffset, LayerConfig
from .recompute import run_recomputed
from .units import Unit, UnitV1, UnitV2
from .widths import V1_FIRST_STAGE, check_channels, stage_channels

UNITS_PER_STAGE = (4, 8, 4)
STRIDES = (4, 8, 16, 32)  # of the stem and the three stages, by default
HALVING = (2, 2, 2)  # the default ``strides``, with which each stage halves its input

InitConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
if TYPE_CHECKING:
    FeatureMaps = tuple[Tensor, ...]
else:
    FeatureMaps = list[Tensor]  # as TorchScript reads it, which has no tuples of varying length


@MODELS.register_module()
class ShuffleNet(BaseModule):
    """ShuffleNet V1 or V2. It takes a batch of normalised images, and returns a tuple of feature maps.

    The network is a stem and three stages, numbered 0 to 3. Each stage is a sequence of units.

    Args:
        arch: The architecture, ``"v1"`` or ``"v2"``.
        groups: The number of groups in V1's 1x1 convolutions: 1, 2, 3, 4 or 8. It does not affect V2.
        widen_factor: Scales the number of channels. It is from 0.25 to 2 for V1, and 0.5, 1, 1.5 or 2 for V2.
        out_indices: The stages whose maps are returned. By default 0, 1, 2 and 3 have strides of 4, 8, 16 and 32.
            Stages after the last of these are not built.
        frozen_stages: The weights and the statistics are frozen up to and including this stage. -1 freezes nothing.
        norm_eval: Whether every BatchNorm keeps its statistics fixed during training.
        with_cp: Whether each unit is computed again in the backward pass, which saves memory.
        norm_cfg: The normalisation, such as ``dict(type="BN")``. Its type is BN, SyncBN or GN. In each layer, GN takes
            the most groups, up to ``num_groups``, that divide the channels.
        act_cfg: The activation, such as ``dict(type="ReLU")``. Its type is ReLU, ReLU6, LeakyReLU, PReLU, ELU, GELU,
            HSwish, SiLU or Swish.
        init_cfg: How ``init_weights`` sets the weights, as in MMEngine. The checkpoint of a ``Pretrained`` step may
            also be another project's published file, or a catalogue name.
        shuffle: Whether the units shuffle their channels. ``False`` gives the paper's ablation.
        with_se: Whether each unit has squeeze-excitation.
        channels: The widths of the stem and the three stages. They replace those that ``widen_factor`` gives.
        bottlenecks: The inner width of each unit, for a network that has been pruned.
        strides: The stride of each of the three stages, 1 or 2.
        dilations: The dilation of each stage's depthwise layers. A stage's first unit keeps that of the stage before.
            So ``strides=(2, 1, 1), dilations=(1, 2, 4)`` computes the usual maps more densely, with the same weights.
        in_channels: The number of channels in the images. A pretrained stem is adapted to it.
    """

    __jit_unused_properties__: ClassVar = [
        "is_init",
        "out_channels",
        "out_strides",
        "feature_info",
        "units",
        "bottlenecks",
    ]

    def __init__(
        self,
        arch: str = "v1",
        groups: int = 2,
        widen_factor: float = 1.0,
        out_indices: Sequence[int] = (1, 2, 3),
        frozen_stages: int = -1,
        norm_eval: bool = False,
        with_cp: bool = False,
        norm_cfg: LayerConfig = BATCH_NORM,
        act_cfg: LayerConfig = RELU,
        init_cfg: InitConfig = None,
        shuffle: bool = True,
        with_se: bool = False,
        channels: Sequence[int] | None = None,
        bottlenecks: Sequence[int] | None = None,
        strides: Sequence[int] = HALVING,
        dilations: Sequence[int] = (1, 1, 1),
        in_channels: int = 3,
    ) -> None:
        super().__init__(init_cfg)
        check_choice("arch", arch, ("v1", "v2"))
        check_choice("groups", groups, V1_FIRST_STAGE)
        check_choice("frozen_stages", frozen_stages, range(-1, 4))
        self.arch = arch
        self.groups = groups
        self.frozen_stages = frozen_stages
        self.norm_eval = norm_eval
        self.with_cp = with_cp
        self.out_indices = _check_out_indices(out_indices)
        self.strides = _check_for_each_stage("strides", strides, largest=2)
        self.dilations = _check_for_each_stage("dilations", dilations, largest=64)
        if not (isinstance(in_channels, int) and in_channels >= 1):
            raise InputError(f"in_channels must be a whole number from 1 up; got {in_channels!r}")
        self.in_channels = in_channels
        self.channels = check_channels(channels or stage_channels(arch, groups, widen_factor), arch, groups)
        unit_counts = UNITS_PER_STAGE[: self.out_indices[-1]]
        if bottlenecks:
            _check_bottlenecks(bottlenecks, sum(unit_counts), multiple_of=groups if arch == "v1" else 1)

        stem = OrderedDict[str, nn.Module](
            input=InputOffset(in_channels),
            conv=ConvNorm(in_channels, self.channels[0], 3, stride=2, norm_cfg=norm_cfg, act_cfg=act_cfg),
            pool=nn.MaxPool2d(3, 2, 1),
        )
        self.stages = nn.ModuleList([nn.Sequential(stem)])
        unit_options = dict(shuffle=shuffle, with_se=with_se, norm_cfg=norm_cfg, act_cfg=act_cfg)
        inner_widths = iter(bottlenecks or ())
        for stage, count in enumerate(unit_counts, start=1):
            units = [
                self._build_unit(stage, position, next(inner_widths, None), unit_options) for position in range(count)
            ]
            self.stages.append(nn.Sequential(*units))
        self.stages[: frozen_stages + 1].requires_grad_(False)
        self.train()

    def _build_unit(self, stage: int, position: int, bottleneck: int | None, options: Mapping[str, Any]) -> Unit:
        """Build one unit. A stage's first reads the stage before, so it has that one's width and dilation."""
        is_first = position == 0
        source_stage = stage - 1 if is_first else stage
        in_channels = self.channels[source_stage]
        out_channels = self.channels[stage]
        stride = self.strides[stage - 1] if is_first else 1
        dilation = 1 if source_stage == 0 else self.dilations[source_stage - 1]
        if self.arch == "v2":
            return UnitV2(in_channels, out_channels, bottleneck, stride=stride, dilation=dilation, **options)
        return UnitV1(
            in_channels,
            out_channels,
            bottleneck,
            stride=stride,
            dilation=dilation,
            groups=self.groups,
            group_input=source_stage > 0,  # as in the paper, the stem's few channels are not split into groups
            **options,
        )

    @property
    def out_channels(self) -> tuple[int, ...]:
        """The width of each returned map, as a neck's ``in_channels`` wants them."""
        return tuple(self.channels[index] for index in self.out_indices)

    @property
    def out_strides(self) -> tuple[int, ...]:
        """How many pixels of the image one pixel of each returned map spans."""
        return tuple(self.feature_info.strides[index] for index in self.out_indices)

    @property
    def feature_info(self) -> FeatureInfo:
        """The returned maps' widths and strides, in the form that timm's backbones give them."""
        strides = [STRIDES[0] * prod(self.strides[:index]) for index in range(len(STRIDES))]
        return FeatureInfo(self.channels, strides, self.out_indices)

    @property
    def units(self) -> list[Unit]:
        """Every unit that was built, in the order that they run."""
        return [cast(Unit, unit) for stage in self.stages[1:] for unit in stage.children()]

    @property
    def bottlenecks(self) -> list[int]:
        """Each unit's present inner width, as the argument of this name takes them."""
        return [unit.reduce.conv.out_channels for unit in self.units]

    def forward(self, x: Tensor) -> FeatureMaps:
        """Return one feature map for each of ``out_indices``.

        Args:
            x: Normalised images, as batch x channels x height x width.
        """
        outputs = []
        for index, stage in enumerate(self.stages):
            if not torch.jit.is_scripting() and self.with_cp and isinstance(x, Tensor) and torch.is_grad_enabled():
                x = run_recomputed(stage, x)
            else:
                x = stage(x)
            if index in self.out_indices:
                outputs.append(x)
        if torch.jit.is_scripting():
            return outputs  # type: ignore[return-value]
        else:  # an explicit else, so that TorchScript does not compile this branch
            return tuple(outputs)

    def train(self, mode: bool = True) -> "ShuffleNet":
        """Set the mode. The BatchNorms of frozen stages stay in evaluation mode, and with ``norm_eval`` all do.

        Args:
            mode: ``True`` for training, and ``False`` for evaluation.
        """
        super().train(mode)
        fixed_stages = self.stages if self.norm_eval else self.stages[: self.frozen_stages + 1]
        for module in fixed_stages.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def init_weights(self) -> None:
        """Initialise the weights as MMEngine does, except that a ``Pretrained`` file must fill the whole backbone."""
        # This waits until now because MMSeg may set init_cfg after construction.
        self.init_cfg: Any = strict_init_cfg(self.init_cfg)
        super().init_weights()

    def _dump_init_info(self) -> None:
        """Do nothing. Without a log file, MMEngine would print four lines for each tensor."""


def _check_out_indices(out_indices: Sequence[int]) -> tuple[int, ...]:
    indices = list(out_indices) if isinstance(out_indices, Sequence) else []
    valid_in_order = [index for index in range(len(STRIDES)) if index in indices]
    if not indices or indices != valid_in_order:
        raise InputError(f"out_indices must be a rising sequence from 0, 1, 2, 3; got {out_indices!r}")
    return tuple(indices)


def _check_for_each_stage(name: str, values: Sequence[int], largest: int) -> tuple[int, ...]:
    by_stage = tuple(values) if isinstance(values, Sequence) else ()
    in_range = all(isinstance(value, int) and 1 <= value <= largest for value in by_stage)
    if len(by_stage) != len(UNITS_PER_STAGE) or not in_range:
        raise InputError(f"{name} must be three whole numbers from 1 to {largest}, one for each stage; got {values!r}")
    return by_stage


def _check_bottlenecks(bottlenecks: Sequence[int], count: int, multiple_of: int) -> None:
    if len(bottlenecks) < count or any(width < 1 or width % multiple_of != 0 for width in bottlenecks):
        raise InputError(f"bottlenecks must be {count} positive multiples of {multiple_of}; got {bottlenecks!r}")


def strict_init_cfg(init_cfg: InitConfig) -> list[dict[str, Any]]:
    """Return ``init_cfg`` as a list, with MMEngine's lenient ``Pretrained`` replaced by ``PretrainedShuffleNet``."""
    steps = [init_cfg] if isinstance(init_cfg, Mapping) else init_cfg
    other_steps = []
    loading_steps = []
    for step in steps or []:
        if step["type"] == "Pretrained":
            loading_steps.append(dict(step, type="PretrainedShuffleNet"))
        else:
            other_steps.append(dict(step))
    return other_steps + loading_steps  # loading comes last, as in MMEngine
