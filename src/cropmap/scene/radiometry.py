"""How stored values become reflectance or decibels, where that can be known."""

import math
from dataclasses import dataclass, replace

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.naming import NamedRaster
from cropmap.scene.products import raw_radar_error

# Glint and calibration push real reflectance a little outside 0 to 1.
_REFLECTANCE_RANGE = (-0.5, 2.0)
# Where the median of real backscatter lies: in decibels below 0, and as power above it.
_BACKSCATTER_RANGE = (-50, 5)


@dataclass(frozen=True)
class Calibration:
    scale: float = 1.0
    offset: float = 0.0
    is_reflectance: bool = False
    is_power: bool = False

    def apply(self, stored: Array) -> Array:
        values = (
            stored
            if (self.scale, self.offset) == (1, 0)
            else _rescaled(stored.ravel(), float(self.scale), float(self.offset)).reshape(stored.shape)
        )
        return 10 * np.log10(np.where(values > 0, values, np.nan)) if self.is_power else values


def calibrate(named: NamedRaster, scale: float | None) -> dict[str, Calibration]:
    """The user's word comes first, then the product's metadata, the file's own scale and offset, and the sensor."""
    if scale is not None and not 0 < scale < math.inf:
        raise CropmapError(f"--scale must be a positive number, such as 0.0001, not {scale}.")
    raster, sensor = named.raster, named.sensor
    calibrations = {}
    for name, index in named.indexes.items():
        gain, shift = raster.scales[index], raster.offsets[index]
        if name in bands.QUALITY:
            continue
        if bands.is_radar(name):
            calibrations[name] = _backscatter(named, index, Calibration(gain, shift))
        elif not bands.is_reflective(name):
            calibrations[name] = Calibration(gain, shift)
        elif named.source.reflectance:
            gain, shift = named.source.reflectance
            calibrations[name] = Calibration(scale or gain, shift * (scale or gain) / gain, is_reflectance=True)
        else:
            # Counts saved as floats are still counts; a byte image is a rendering, whatever the sensor.
            bright = _extremes(named, index)[1]
            holds_counts = raster.dtype.itemsize > 1 and (raster.dtype.kind != "f" or bright > _REFLECTANCE_RANGE[1])
            # An export may carry other layers, such as slope, beside a satellite's bands.
            measured = sensor and (bands.wavelength(name) or not sensor.codes)
            if (gain, shift) == (1, 0) and measured and sensor and sensor.scale and holds_counts:
                if "(Raw)" in raster.name and scale is None:
                    raise CropmapError(
                        f"{raster.name} is named like a Copernicus Browser download, whose whole numbers are not the "
                        "product's own. Download 32-bit floats, or give the factor to reflectance with --scale."
                    )
                gain, shift = sensor.scale, sensor.offset
            if scale is not None:
                gain, shift = scale, shift * scale / gain
            calibrations[name] = _judged(named, index, gain, shift)
    return calibrations


def with_offset(named: NamedRaster, calibrations: dict[str, Calibration], offset: float) -> dict[str, Calibration]:
    changed = dict(calibrations)
    for name in filter(bands.is_reflective, calibrations):
        index, gain = named.indexes[name], calibrations[name].scale
        # Nobody shifts reflectance by 1 or more, or counts by less, so the size gives the unit.
        shift, bright = offset * gain if abs(offset) >= 1 else offset, _extremes(named, index)[1]
        # Water or the cirrus band may lie a little below 0.
        if offset and bright and bright * gain + shift <= min(shift / 2, 0):
            raise CropmapError(
                f"--offset {offset:g} makes all of {named.raster.name} negative; its values reach {bright:.4g}. "
                "For Sentinel-2 use -1000 on counts and -0.1 on reflectance."
            )
        changed[name] = _judged(named, index, gain, shift)
    return changed


def _extremes(named: NamedRaster, index: int) -> Array:
    stored = named.raster.probed(index)
    return np.percentile(stored, [1, 99]) if stored.size else np.zeros(2)


def _judged(named: NamedRaster, index: int, gain: float, shift: float) -> Calibration:
    low, high = _extremes(named, index) * gain + shift
    fractional = gain != 1 or named.raster.dtype.kind == "f"
    return Calibration(gain, shift, bool(fractional and _REFLECTANCE_RANGE[0] <= low and high <= _REFLECTANCE_RANGE[1]))


def _backscatter(named: NamedRaster, index: int, calibration: Calibration) -> Calibration:
    values = calibration.apply(named.raster.probed(index))
    median = np.median(values) if values.size else -1
    if not _BACKSCATTER_RANGE[0] < median < _BACKSCATTER_RANGE[1]:
        raise raw_radar_error(f"{named.raster.name}, with values around {median:.0f},")
    return replace(calibration, is_power=bool(median > 0))


@kernel
def _rescaled(stored: Array, scale: float, offset: float) -> Array:
    """In double precision, so that old 1500 and new 2500 minus 1000 give the very same float."""
    values = np.empty(len(stored), np.float32)
    for place in range(len(stored)):
        values[place] = np.float64(stored[place]) * scale + offset
    return values
