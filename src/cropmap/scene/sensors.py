"""Sensor presets: what the band numbers mean, how stacks are ordered, and how values become reflectance."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePath

from cropmap.errors import CropmapError, listing


@dataclass(frozen=True)
class Sensor:
    """What is known about the files of one camera, satellite or program."""

    name: str
    stacks: tuple[str, ...]
    """The usual band orders of an unnamed stack, one for each band count."""
    codes: dict[str, str] = field(default_factory=dict)
    scale: float | None = None
    """Integer values times this, plus `offset`, are reflectance."""
    offset: float = 0.0
    file_name: str | None = None
    """A pattern that only the names of its files match."""

    def stack_of(self, count: int) -> list[str] | None:
        """The bands of a stack with this many, in order."""
        for stack in self.stacks:
            names = stack.split()
            if len(names) == count:
                return names
        return None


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
            file_name=r"(^|_)T\d\d[A-Z]{3}(_|$)|^S2[A-D]?[_-]|HLS\.S30|(?i:sentinel.?2)",
        ),
        Sensor("landsat-tm-l2", _TM_STACKS, _TM, scale=2.75e-5, offset=-0.2, file_name=r"^L[TE]0[457]_L2S[PR]_"),
        Sensor("landsat-oli-l2", _OLI_STACKS, _OLI, scale=2.75e-5, offset=-0.2, file_name=r"^L[CO]0[89]_L2S[PR]_"),
        Sensor("landsat-tm", _TM_STACKS, _TM, file_name=r"^L[TE]0?[457]"),
        Sensor("landsat-oli", _OLI_STACKS, _OLI, file_name=r"^L[CO]0?[89]|HLS\.L30"),
        Sensor("metashape", ("green red rededge nir", "blue green red rededge nir"), scale=1 / 32768),
        Sensor("pix4dfields", ("green red rededge nir", "blue green red rededge nir")),
        Sensor("opendronemap", ("red green nir rededge", "red green blue nir rededge")),
        Sensor("micasense", ("blue green red nir rededge", "blue green red nir rededge thermal")),
        Sensor("dji-p4m", ("blue green red rededge nir",)),
        Sensor("dji-m3m", ("green red rededge nir",)),
        Sensor("sequoia", ("green red rededge nir",)),
        Sensor("rgb", ("red green blue",)),
        Sensor("rgbn", ("red green blue nir",)),
    )
}


_ALIASES = {
    "odm": "opendronemap",
    **dict.fromkeys(("p4m", "p4multispectral", "djip4multispectral"), "dji-p4m"),
    **dict.fromkeys(("m3m", "mavic3m", "djimavic3m"), "dji-m3m"),
    "parrotsequoia": "sequoia",
}


def sensor_named(name: str) -> Sensor:
    by_spelling = {key.replace("-", ""): sensor for key, sensor in SENSORS.items()}
    by_spelling |= {alias: SENSORS[key] for alias, key in _ALIASES.items()}
    if sensor := by_spelling.get(re.sub(r"[\W_]", "", name.casefold())):
        return sensor
    raise CropmapError(f"There is no sensor preset '{name}'. Choose from {listing(SENSORS, 99)}, or use `bands=`.")


def recognise(
    descriptions: Collection[str], path: PurePath, codes: Collection[str], all_bands: Collection[str]
) -> Sensor | None:
    """The satellite that a file's name, its folders' or the band numbers around it point to beyond doubt."""
    is_surface_reflectance = any(text.upper().startswith("SR_B") for text in descriptions)
    names = [path.stem]
    if codes:
        names += [folder.name for folder in path.parents[:2]]
    for name in names:
        for sensor in SENSORS.values():
            if sensor.file_name and re.search(sensor.file_name, name):
                return SENSORS.get(f"{sensor.name}-l2", sensor) if is_surface_reflectance else sensor
    if is_surface_reflectance and {"SR_B6", "ST_B6"} & set(descriptions):
        return SENSORS["landsat-oli-l2" if "SR_B6" in descriptions else "landsat-tm-l2"]
    # Of the common sensors only Sentinel-2 has these.
    return SENSORS["sentinel-2"] if codes and {"b8a", "scl", "qa60"} & set(all_bands) else None
