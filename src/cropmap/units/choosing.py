"""From a member's settings to its unit."""

from cropmap.recipes.member import Member
from cropmap.units.measured import ChipUnit, ParcelUnit, SegmentUnit
from cropmap.units.pixels import PixelUnit, PooledUnit, SampledUnit, SharpenedUnit
from cropmap.units.unit import Unit

_UNITS: dict[str, type[Unit]] = {"pixel": PixelUnit, "object": SegmentUnit, "parcel": ParcelUnit, "chip": ChipUnit}


def unit_of(member: Member) -> Unit:
    is_dear = member.learner.pixel_budget is not None
    if member.pool:
        return SampledUnit(member) if is_dear else PooledUnit(member)
    if is_dear:
        return SharpenedUnit(member)
    return _UNITS[member.unit](member)
