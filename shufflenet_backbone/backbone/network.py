"""The registered backbone."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError, check_choice
from .feature_info import FeatureInfo
from .layers import BATCH_NORM, RELU, ConvNorm, InputOffset, LayerConfig
from .recompute import run_recomputed
from .units import UnitV1, UnitV2
from .widths import V1_FIRST_STAGE, check_channels, stage_channels

UNITS_PER_STAGE = (4, 8, 4)
STRIDES = (4, 8, 16, 32)  # of the stem and the three stages, by default
HALVING = (2, 2, 2)

InitConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
if TYPE_CHECKING:
    FeatureMaps = tuple[Tensor, ...]
else:
    FeatureMaps = list[Tensor]  # as TorchScript reads it, which has no tuples of varying length


@MODELS.register_module()
class ShuffleNet(BaseModule):
    """ShuffleNet V1 or V2, returning a tuple of feature maps.

    Args:
        arch: ``"v1"`` or ``"v2"``.
        groups: V1's group count: 1, 2, 3, 4 or 8. It does not affect V2.
        widen_factor: From 0.25 to 2 for V1; 0.5, 1, 1.5 or 2 for V2.
        out_indices: Which maps to return. 0, 1, 2 and 3 are strides 4, 8, 16 and 32. Stages past the last
            one are not built.
        frozen_stages: Freeze weights and statistics up to this output. -1 freezes nothing.
        norm_eval: Keep every BatchNorm's statistics fixed while training.
        with_cp: Recompute each unit in the backward pass, to save memory.
        norm_cfg: BN, SyncBN or GN. GN takes, in each layer, the most groups up to ``num_groups`` that fit.
        act_cfg: The activation.
        init_cfg: As in MMEngine. ``Pretrained`` also takes published files and catalogue names.
        shuffle: ``False`` gives the paper's ablation.
        with_se: Add squeeze-excitation to each unit.
        channels: The stem's and the three stages' widths, in place of ``widen_factor``.
        bottlenecks: Each unit's inner width, as pruning leaves it.
        strides: 1 or 2 for each of the three stages.
        dilations: Of each stage's depthwise layers. Its first unit keeps that of the stage before, so
            ``strides=(2, 1, 1), dilations=(1, 2, 4)`` computes the usual maps more densely, and needs no new weights.
        in_channels: The image's. A pretrained stem is adapted to them.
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
        indices = list(out_indices) if isinstance(out_indices, Sequence) else []
        if not indices or indices != [index for index in range(4) if index in indices]:
            raise InputError(f"out_indices must be a rising sequence from 0, 1, 2, 3; got {out_indices!r}")
        self.strides, self.dilations = _by_stage("strides", strides, 2), _by_stage("dilations", dilations, 64)
        if not (isinstance(in_channels, int) and in_channels >= 1):
            raise InputError(f"in_channels must be a whole number from 1 up; got {in_channels!r}")
        self.in_channels = in_channels
        self.arch, self.groups, self.out_indices = arch, groups, tuple(indices)
        self.frozen_stages, self.norm_eval, self.with_cp = frozen_stages, norm_eval, with_cp
        self.channels = check_channels(channels or stage_channels(arch, groups, widen_factor), arch, groups)

        built = UNITS_PER_STAGE[: indices[-1]]
        step = groups if arch == "v1" else 1
        if bottlenecks and (len(bottlenecks) < sum(built) or any(width < 1 or width % step for width in bottlenecks)):
            raise InputError(f"bottlenecks must be {sum(built)} positive multiples of {step}; got {bottlenecks!r}")
        inner_widths = iter(bottlenecks or ())

        def build_unit(stage: int, first: bool) -> nn.Module:
            source = stage - 1 if first else stage
            widths = self.channels[source], self.channels[stage], next(inner_widths, None)
            common: dict[str, Any] = dict(shuffle=shuffle, with_se=with_se, norm_cfg=norm_cfg, act_cfg=act_cfg)
            common.update(stride=self.strides[stage - 1] if first else 1, dilation=(1, *self.dilations)[source])
            if arch == "v2":
                return UnitV2(*widths, **common)
            return UnitV1(*widths, groups=groups, group_input=not (first and stage == 1), **common)

        stem = OrderedDict[str, nn.Module](
            input=InputOffset(in_channels),
            conv=ConvNorm(in_channels, self.channels[0], 3, stride=2, norm_cfg=norm_cfg, act_cfg=act_cfg),
            pool=nn.MaxPool2d(3, 2, 1),
        )
        self.stages = nn.ModuleList([nn.Sequential(stem)])
        for stage, units in enumerate(built, start=1):
            self.stages.append(nn.Sequential(*(build_unit(stage, first=position == 0) for position in range(units))))
        self.stages[: frozen_stages + 1].requires_grad_(False)
        self.train()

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
        """The same facts, as timm's backbones give them."""
        strides = [STRIDES[0] * prod(self.strides[:index]) for index in range(len(STRIDES))]
        return FeatureInfo(self.channels, strides, self.out_indices)

    @property
    def units(self) -> list[Any]:
        """Every ``UnitV1`` or ``UnitV2`` that was built, in the order that they run."""
        return [unit for stage in self.stages[1:] for unit in stage.children()]

    @property
    def bottlenecks(self) -> list[int]:
        """Each unit's present inner width, as the argument of this name takes them."""
        return [unit.reduce.conv.out_channels for unit in self.units]

    def forward(self, x: Tensor) -> FeatureMaps:
        """From a batch of normalised images, one feature map for each of ``out_indices``."""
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
        else:  # which TorchScript then never compiles
            return tuple(outputs)

    def train(self, mode: bool = True) -> "ShuffleNet":
        """The BatchNorms of frozen stages stay in evaluation mode, and with ``norm_eval`` all do."""
        super().train(mode)
        for module in self.stages[: None if self.norm_eval else self.frozen_stages + 1].modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def init_weights(self) -> None:
        """As in MMEngine, but a ``Pretrained`` file must fill the whole backbone."""
        self.init_cfg: Any = strict_init_cfg(self.init_cfg)  # only now: MMSeg may have set it since construction
        super().init_weights()

    def _dump_init_info(self) -> None:
        """Nothing. Without a log file, MMEngine would print four lines for each tensor."""


def _by_stage(name: str, values: Sequence[int], most: int) -> tuple[int, ...]:
    listed = tuple(values) if isinstance(values, Sequence) else ()
    if len(listed) != len(UNITS_PER_STAGE) or not all(isinstance(each, int) and 1 <= each <= most for each in listed):
        raise InputError(f"{name} must be three whole numbers from 1 to {most}, one for each stage; got {values!r}")
    return listed


def strict_init_cfg(init_cfg: InitConfig) -> list[dict[str, Any]]:
    """``init_cfg`` as a list, with MMEngine's lenient ``Pretrained`` swapped for the one in ``weights``."""
    steps = [dict(step) for step in ([init_cfg] if isinstance(init_cfg, Mapping) else init_cfg or [])]
    loading = [step | dict(type="PretrainedShuffleNet") for step in steps if step["type"] == "Pretrained"]
    return [step for step in steps if step["type"] != "Pretrained"] + loading  # last, as in MMEngine
