"""How stored values become reflectance, where that can be known."""

import math
from dataclasses import dataclass

import numpy as np

from cropmap.errors import CropmapError
from cropmap.scene import bands
from cropmap.scene.naming import NamedRaster

# Glint and calibration push real reflectance a little outside 0 to 1.
_REFLECTANCE_RANGE = (-0.5, 2.0)


@dataclass(frozen=True)
class Calibration:
    """value = stored * scale + offset"""

    scale: float = 1.0
    offset: float = 0.0
    is_reflectance: bool = False


def calibrate(source: NamedRaster, scale: float | None, offset: float | None) -> dict[str, Calibration]:
    """The user's word comes first, then the file's own scale and offset, then the sensor preset."""
    if scale is not None and not 0 < scale < math.inf:
        raise CropmapError(f"--scale must be a positive number, such as 0.0001, not {scale}.")
    raster, sensor = source.raster, source.sensor
    calibrations = {}
    for name, index in source.indexes.items():
        gain, shift = raster.scales[index], raster.offsets[index]
        if name in bands.NOT_REFLECTANCE:
            calibrations[name] = Calibration(gain, shift)
            continue
        stored = raster.probe[index][np.isfinite(raster.probe[index])]
        extremes = np.percentile(stored, [1, 99]) if stored.size else np.zeros(2)
        # Counts saved as floats are still counts; a byte image is a rendering, whatever the sensor.
        holds_counts = raster.dtype.itemsize > 1 and (raster.dtype.kind != "f" or extremes[1] > _REFLECTANCE_RANGE[1])
        if scale is not None:
            gain, shift = scale, 0.0
        elif (gain, shift) == (1, 0) and sensor and sensor.scale and holds_counts:
            gain, shift = sensor.scale, sensor.offset
        if offset is not None:
            # Nobody shifts reflectance by 1 or more, or counts by less, so the size gives the unit.
            shift = offset * gain if abs(offset) >= 1 else offset
        low, high = extremes * gain + shift
        if offset and stored.size and high <= 0:
            raise CropmapError(
                f"--offset {offset:g} makes all of {raster.name} negative; its values reach {extremes[1]:.4g}. "
                "For Sentinel-2 use -1000 on counts and -0.1 on reflectance."
            )
        fractional = gain != 1 or raster.dtype.kind == "f"
        in_range = _REFLECTANCE_RANGE[0] <= low and high <= _REFLECTANCE_RANGE[1]
        calibrations[name] = Calibration(gain, shift, bool(fractional and in_range))
    return calibrations
