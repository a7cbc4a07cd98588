"""How many channels the stem and the three stages have."""

from collections.abc import Sequence

from ..errors import InputError, check_choice

STEM = 24
V1_FIRST_STAGE = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}  # by group count, at 1x
V2_FIRST_STAGE = {0.5: 48, 1.0: 116, 1.5: 176, 2.0: 244}  # by width


def stage_channels(arch: str, groups: int, widen_factor: float) -> tuple[int, ...]:
    """The stem's and the three stages' widths by the papers' tables; V1's are rounded to split into groups."""
    if arch == "v2":
        check_choice("widen_factor of arch='v2'", widen_factor, V2_FIRST_STAGE)
        return STEM, *(V2_FIRST_STAGE[widen_factor] * 2**stage for stage in range(3))
    if not (isinstance(widen_factor, int | float) and 0.25 <= widen_factor <= 2):
        raise InputError(f"widen_factor must be from 0.25 to 2; got {widen_factor!r}")
    # The paper's 1.5x network keeps the stem of 1x: only so does it have the stated 292 M multiply-adds.
    stem = STEM * (widen_factor if widen_factor < 1 else int(widen_factor))
    nominal = stem, *(widen_factor * (V1_FIRST_STAGE[groups] * 2**stage) for stage in range(3))
    return tuple(
        step * int(channels / step + 0.5) for channels, step in zip(nominal, _divisors(arch, groups), strict=True)
    )


def check_channels(channels: Sequence[int], arch: str, groups: int) -> tuple[int, ...]:
    """``channels`` as a tuple. Raises unless they are four rising widths that the units can split."""
    steps = _divisors(arch, groups)
    divisible = len(channels) == 4 and all(c > 0 and c % s == 0 for c, s in zip(channels, steps, strict=True))
    if not divisible or sorted(set(channels)) != list(channels):
        raise InputError(f"channels must be four rising multiples of {steps}; got {channels!r}")
    return tuple(channels)


def _divisors(arch: str, groups: int) -> tuple[int, ...]:
    """V1's bottleneck is a quarter of a stage and must split into groups. V2 splits a stage in two."""
    return (1, 2, 2, 2) if arch == "v2" else (groups, 4 * groups, 4 * groups, 4 * groups)
