"""Sensor presets: what the band numbers mean, how stacks are ordered, and how values become reflectance."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from cropmap.errors import CropmapError, listing


@dataclass(frozen=True)
class Sensor:
    name: str
    stacks: tuple[str, ...]
    """The usual band orders of an unnamed stack, one for each band count."""
    codes: dict[str, str] = field(default_factory=dict)
    scale: float | None = None
    """Integer values times this, plus `offset`, are reflectance."""
    offset: float = 0.0
    file_name: str | None = None

    def stack_of(self, count: int) -> list[str] | None:
        return next((stack.split() for stack in self.stacks if len(stack.split()) == count), None)


def _numbered(names: str) -> dict[str, str]:
    return {f"b{number}": name for number, name in enumerate(names.split(), 1)}


_S2_CORE = "blue green red rededge rededge2 rededge3 nir"
_TM = _numbered("blue green red nir swir1 thermal swir2 pan")
_TM_STACKS = ("blue green red nir swir1 swir2", "blue green red nir swir1 thermal swir2")
_OLI = _numbered("coastal blue green red nir swir1 swir2 pan cirrus thermal thermal2")
_OLI_STACKS = ("blue green red nir swir1 swir2", "coastal blue green red nir swir1 swir2")

SENSORS = {
    sensor.name: sensor
    for sensor in (
        Sensor(
            "sentinel-2",
            (
                "blue green red nir",
                f"{_S2_CORE} nir08 swir1 swir2",
                f"coastal {_S2_CORE} nir08 watervapour swir1 swir2",
                f"coastal {_S2_CORE} nir08 watervapour cirrus swir1 swir2",
            ),
            _numbered(f"coastal {_S2_CORE} watervapour cirrus swir1 swir2") | {"b8a": "nir08"},
            scale=1e-4,
            file_name=r"(^|_)T\d\d[A-Z]{3}(_|$)|^S2[A-D]_|(?i:sentinel.?2)",
        ),
        Sensor("landsat-tm-l2", _TM_STACKS, _TM, 2.75e-5, -0.2, r"^L[TE]0[457]_L2S[PR]_"),
        Sensor("landsat-oli-l2", _OLI_STACKS, _OLI, 2.75e-5, -0.2, r"^L[CO]0[89]_L2S[PR]_"),
        Sensor("landsat-tm", _TM_STACKS, _TM, file_name=r"^L[TE]0?[457]"),
        Sensor("landsat-oli", _OLI_STACKS, _OLI, file_name=r"^L[CO]0?[89]"),
        Sensor("metashape", ("green red rededge nir", "blue green red rededge nir"), scale=1 / 32768),
        Sensor("micasense", ("blue green red nir rededge", "blue green red nir rededge thermal")),
        Sensor("dji-p4m", ("blue green red rededge nir",)),
        Sensor("dji-m3m", ("green red rededge nir",)),
        Sensor("sequoia", ("green red rededge nir",)),
        Sensor("rgb", ("red green blue",)),
        Sensor("rgbn", ("red green blue nir",)),
    )
}


def sensor_named(name: str) -> Sensor:
    by_spelling = {key.replace("-", ""): sensor for key, sensor in SENSORS.items()}
    if sensor := by_spelling.get(re.sub(r"[\W_]", "", name.casefold())):
        return sensor
    raise CropmapError(f"There is no sensor preset '{name}'. Choose from {listing(SENSORS, 99)}, or use --bands.")


def recognise(names: Collection[str], file_stem: str, all_band_names: Collection[str]) -> Sensor | None:
    """The satellite that a file's name, or the band numbers around it, point to beyond doubt."""
    for sensor in SENSORS.values():
        if sensor.file_name and re.search(sensor.file_name, file_stem):
            return sensor
    # Of the common sensors only Sentinel-2 has a band 8A.
    sentinel = SENSORS["sentinel-2"]
    return sentinel if "b8a" in all_band_names and any(name in sentinel.codes for name in names) else None
