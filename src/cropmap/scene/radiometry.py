"""How stored values become reflectance or decibels, where that can be known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array
from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.naming import NamedRaster
from cropmap.scene.products import raw_radar_error

# Glint and calibration push real reflectance a little outside 0 to 1.
_REFLECTANCE_RANGE = (-0.5, 2.0)
# Where the median of real backscatter lies: in decibels below 0, and as power above it.
_BACKSCATTER_RANGE = (-50, 5)
# Few enough for the doubles in between to stay in the processor's cache.
_VALUES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Calibration:
    """How one band's stored values become the values that are read."""

    scale: float = 1.0
    offset: float = 0.0
    is_reflectance: bool = False
    is_power: bool = False
    """Radar backscatter that is still to be turned into decibels."""

    def apply(self, stored: Array) -> Array:
        values = stored
        if (self.scale, self.offset) != (1, 0):
            values = _rescaled(stored, float(self.scale), float(self.offset))
        if self.is_power:
            values = 10 * np.log10(np.where(values > 0, values, np.nan))
        return values


def calibrate(named: NamedRaster, scale: float | None) -> dict[str, Calibration]:
    """The user's word comes first, then the product's metadata, the file's own scale and offset, and the sensor."""
    if scale is not None and not 0 < scale < math.inf:
        raise CropmapError(f"`scale=` must be a positive number, such as 0.0001, not {scale}.")
    calibrations = {}
    for name, index in named.indexes.items():
        if name in bands.QUALITY:
            continue
        in_header = Calibration(named.raster.scales[index], named.raster.offsets[index])
        if bands.is_radar(name):
            calibrations[name] = _backscatter(named, index, in_header)
        elif not bands.is_reflective(name):
            calibrations[name] = in_header
        elif named.source.reflectance:
            stated_gain, stated_shift = named.source.reflectance
            gain = scale or stated_gain
            calibrations[name] = Calibration(gain, stated_shift * gain / stated_gain, is_reflectance=True)
        else:
            calibrations[name] = _without_metadata(named, name, in_header, scale)
    return calibrations


def with_offset(named: NamedRaster, calibrations: dict[str, Calibration], offset: float) -> dict[str, Calibration]:
    changed = dict(calibrations)
    for name in filter(bands.is_reflective, calibrations):
        index = named.indexes[name]
        gain = calibrations[name].scale
        # Nobody shifts reflectance by 1 or more, or counts by less, so the size gives the unit.
        shift = offset * gain if abs(offset) >= 1 else offset
        _, bright = _extremes(named, index)
        # Water or the cirrus band may lie a little below 0.
        if offset and bright and bright * gain + shift <= min(shift / 2, 0):
            raise CropmapError(
                f"`offset={offset:g}` makes all of {named.raster.name} negative; its values reach {bright:.4g}. "
                "For Sentinel-2 use -1000 on counts and -0.1 on reflectance."
            )
        changed[name] = _judged(named, index, gain, shift)
    return changed


def _without_metadata(named: NamedRaster, name: str, in_header: Calibration, scale: float | None) -> Calibration:
    """For a reflective band that no product or catalogue describes."""
    raster = named.raster
    sensor = named.sensor
    index = named.indexes[name]
    gain, shift = in_header.scale, in_header.offset
    if (gain, shift) == (1, 0) and sensor and sensor.scale:
        # An export may carry other layers, such as slope, beside a satellite's bands.
        is_sensors_band = bands.wavelength(name) or not sensor.codes
        if is_sensors_band and _holds_counts(named, index):
            if "(Raw)" in raster.name and scale is None:
                raise CropmapError(
                    f"{raster.name} is named like a Copernicus Browser download, whose whole numbers are not the "
                    "product's own. Download 32-bit floats, or give the factor to reflectance with `scale=`."
                )
            gain, shift = sensor.scale, sensor.offset
    if scale is not None:
        shift = shift * scale / gain
        gain = scale
    return _judged(named, index, gain, shift)


def _holds_counts(named: NamedRaster, index: int) -> bool:
    """Counts saved as floats are still counts; a byte image is a rendering, whatever the sensor."""
    dtype = named.raster.dtype
    if dtype.kind != "f":
        return dtype.itemsize > 1
    _, bright = _extremes(named, index)
    return bool(bright > _REFLECTANCE_RANGE[1])


def _extremes(named: NamedRaster, index: int) -> Array:
    """A band's dark and bright stored value."""
    stored = named.raster.probed(index)
    return np.percentile(stored, [1, 99]) if stored.size else np.zeros(2)


def _judged(named: NamedRaster, index: int, gain: float, shift: float) -> Calibration:
    """A calibration that counts as reflectance if its results look like it."""
    dark, bright = _extremes(named, index) * gain + shift
    lowest, highest = _REFLECTANCE_RANGE
    fractional = gain != 1 or named.raster.dtype.kind == "f"
    return Calibration(gain, shift, is_reflectance=bool(fractional and lowest <= dark and bright <= highest))


def _backscatter(named: NamedRaster, index: int, calibration: Calibration) -> Calibration:
    values = calibration.apply(named.raster.probed(index))
    median = np.median(values) if values.size else -1
    lowest, highest = _BACKSCATTER_RANGE
    if not lowest < median < highest:
        raise raw_radar_error(f"{named.raster.name}, with values around {median:.0f},")
    return replace(calibration, is_power=bool(median > 0))


def _rescaled(stored: Array, scale: float, offset: float) -> Array:
    """In double precision, so that old 1500 and new 2500 minus 1000 give the very same float."""
    flat = stored.ravel()
    values = np.empty(len(flat), np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, len(flat), _VALUES_AT_ONCE):
            part = slice(start, start + _VALUES_AT_ONCE)
            doubles = flat[part].astype(np.float64)
            doubles *= scale
            doubles += offset
            values[part] = doubles
    return values.reshape(stored.shape)
