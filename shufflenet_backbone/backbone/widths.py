"""Decides how many channels the stem and the three stages have."""

from collections.abc import Sequence

from ..errors import InputError, check_choice

STEM = 24
V1_FIRST_STAGE = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}  # by group count, at 1x
V2_FIRST_STAGE = {0.5: 48, 1.0: 116, 1.5: 176, 2.0: 244}  # by width


def stage_channels(arch: str, groups: int, widen_factor: float) -> tuple[int, ...]:
    """Return the widths of the stem and the three stages by the papers' tables. V1's are rounded to fit its groups."""
    if arch == "v2":
        check_choice("widen_factor of arch='v2'", widen_factor, V2_FIRST_STAGE)
        first = V2_FIRST_STAGE[widen_factor]
        return STEM, first, 2 * first, 4 * first
    if not (isinstance(widen_factor, int | float) and 0.25 <= widen_factor <= 2):
        raise InputError(f"widen_factor must be from 0.25 to 2; got {widen_factor!r}")
    # The paper's 1.5x network keeps the stem of 1x: only so does it have the stated 292 M multiply-adds.
    stem = STEM * (widen_factor if widen_factor < 1 else int(widen_factor))
    scaled = widen_factor * V1_FIRST_STAGE[groups]
    unrounded = (stem, scaled, 2 * scaled, 4 * scaled)
    return tuple(map(_nearest_multiple, unrounded, _divisors(arch, groups)))


def check_channels(channels: Sequence[int], arch: str, groups: int) -> tuple[int, ...]:
    """Return ``channels`` as a tuple. Raise unless they are four rising widths that the units can split."""
    divisors = _divisors(arch, groups)
    divisible = len(channels) == 4 and all(map(_is_positive_multiple, channels, divisors))
    if not divisible or sorted(set(channels)) != list(channels):
        raise InputError(f"channels must be four rising multiples of {divisors}; got {channels!r}")
    return tuple(channels)


def _divisors(arch: str, groups: int) -> tuple[int, ...]:
    """Return the numbers that the four widths must be multiples of."""
    if arch == "v2":  # it splits a stage in two
        return 1, 2, 2, 2
    return groups, 4 * groups, 4 * groups, 4 * groups  # its bottleneck is a quarter of a stage, and has groups


def _nearest_multiple(width: float, divisor: int) -> int:
    return divisor * int(width / divisor + 0.5)


def _is_positive_multiple(width: int, divisor: int) -> bool:
    return width > 0 and width % divisor == 0
