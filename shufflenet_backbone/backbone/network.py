"""The registered backbone."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError, check_choice
from .layers import BATCH_NORM, RELU, ConvNorm, InputOffset, LayerConfig
from .recompute import run_recomputed
from .units import UnitV1, UnitV2
from .widths import V1_FIRST_STAGE, check_channels, stage_channels

UNITS_PER_STAGE = (4, 8, 4)
STRIDES = (4, 8, 16, 32)  # of the stem and the three stages

InitConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None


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
    """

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
    ) -> None:
        super().__init__(init_cfg)
        check_choice("arch", arch, ("v1", "v2"))
        check_choice("groups", groups, V1_FIRST_STAGE)
        check_choice("frozen_stages", frozen_stages, range(-1, 4))
        indices = list(out_indices) if isinstance(out_indices, Sequence) else []
        if not indices or indices != [index for index in range(4) if index in indices]:
            raise InputError(f"out_indices must be a rising sequence from 0, 1, 2, 3; got {out_indices!r}")
        self.arch, self.groups, self.out_indices = arch, groups, tuple(indices)
        self.frozen_stages, self.norm_eval, self.with_cp = frozen_stages, norm_eval, with_cp
        self.channels = check_channels(channels or stage_channels(arch, groups, widen_factor), arch, groups)

        built = UNITS_PER_STAGE[: indices[-1]]
        step = groups if arch == "v1" else 1
        if bottlenecks and (len(bottlenecks) < sum(built) or any(width < 1 or width % step for width in bottlenecks)):
            raise InputError(f"bottlenecks must be {sum(built)} positive multiples of {step}; got {bottlenecks!r}")
        inner_widths = iter(bottlenecks or ())

        def build_unit(stage: int, first: bool) -> nn.Module:
            in_channels = self.channels[stage - 1] if first else self.channels[stage]
            widths = in_channels, self.channels[stage], next(inner_widths, None)
            common: dict[str, Any] = dict(shuffle=shuffle, with_se=with_se, norm_cfg=norm_cfg, act_cfg=act_cfg)
            if arch == "v2":
                return UnitV2(*widths, **common)
            return UnitV1(*widths, groups=groups, group_input=not (first and stage == 1), **common)

        stem = OrderedDict[str, nn.Module](
            input=InputOffset(),
            conv=ConvNorm(3, self.channels[0], 3, stride=2, norm_cfg=norm_cfg, act_cfg=act_cfg),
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
        return tuple(STRIDES[index] for index in self.out_indices)

    @property
    def units(self) -> list[Any]:
        """Every ``UnitV1`` or ``UnitV2`` that was built, in the order that they run."""
        return [unit for stage in self.stages[1:] for unit in stage.children()]

    @property
    def bottlenecks(self) -> list[int]:
        """Each unit's present inner width, as the argument of this name takes them."""
        return [unit.reduce.conv.out_channels for unit in self.units]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        """From a batch of normalised images, one feature map for each of ``out_indices``."""
        recompute = self.with_cp and torch.is_grad_enabled()
        outputs = []
        for index, stage in enumerate(self.stages):
            for layer in stage.children():
                x = run_recomputed(layer, x) if recompute else layer(x)
            if index in self.out_indices:
                outputs.append(x)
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


def strict_init_cfg(init_cfg: InitConfig) -> list[dict[str, Any]]:
    """``init_cfg`` as a list, with MMEngine's lenient ``Pretrained`` swapped for the one in ``weights``."""
    steps = [dict(step) for step in ([init_cfg] if isinstance(init_cfg, Mapping) else init_cfg or [])]
    loading = [step | dict(type="PretrainedShuffleNet") for step in steps if step["type"] == "Pretrained"]
    return [step for step in steps if step["type"] != "Pretrained"] + loading  # last, as in MMEngine
