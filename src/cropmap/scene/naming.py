"""Which band is which: from the user, the files' headers, their names or a sensor preset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from cropmap.addresses import plain_path
from cropmap.errors import CropmapError, counted, listing
from cropmap.scene import bands
from cropmap.scene.raster import Raster
from cropmap.scene.sensors import SENSORS, Sensor, recognise
from cropmap.scene.source import Source

Names = list[str | None]
"""The names of a raster's data bands, with None for each that has none yet."""

SKIP = "skip"
# In metres. A coarser surface model shows the terrain and not the plants.
_COARSEST_SURFACE = 2.0
_BY_PRODUCT = re.compile(r"angle|aot|wvp|tci_.|qa[12]0|msk_.*|st_.*|sr_(qa|atmos|cloud).*|qa_radsat")
_RGB = {ColorInterp.red, ColorInterp.green, ColorInterp.blue}


@dataclass(frozen=True)
class NamedRaster:
    """A raster whose bands have their final names."""

    raster: Raster
    indexes: dict[str, int]
    """Each band's position in the raster."""
    sensor: Sensor | None

    @property
    def source(self) -> Source:
        return self.raster.source


def name_bands(rasters: Sequence[Raster], given: Sequence[str] | None, sensor: Sensor | None) -> list[NamedRaster]:
    """A product's bands and an elevation model keep their names; `bands=` and `sensor=` are for the other files."""
    all_are_given = len(given or ()) == sum(len(raster.data_bands) for raster in rasters)
    settled = []
    plain = []
    for raster in rasters:
        band = raster.source.band
        if not band and not all_are_given:
            band = _height_in(raster)
        if band:
            settled.append(NamedRaster(raster, {band: 0}, raster.source.sensor))
        else:
            plain.append(raster)
    if given and not plain:
        return _name_plain_files(rasters, given, sensor)
    return settled + _name_plain_files(plain, given, sensor)


def _height_in(raster: Raster) -> str | None:
    """The kind of height that this raster holds, if its label or its file name announces one."""
    is_derived = set(bands.TERRAIN) & set(bands.words_of(raster.name))
    if len(raster.data_bands) > 1 or is_derived or raster.labels[0] in bands.SPECTRUM:
        return None
    candidates = [raster.labels[0], bands.named_in(Path(raster.name).stem)]
    if raster.name.lower().endswith(".hgt"):
        candidates.append(bands.ELEVATION)
    band = next((name for name in candidates if name in bands.HEIGHTS), None)
    if band == bands.SURFACE and max(raster.grid.pixel_size or [np.inf]) > _COARSEST_SURFACE:
        return bands.ELEVATION
    return band


def _name_plain_files(
    rasters: Sequence[Raster], given: Sequence[str] | None, sensor: Sensor | None
) -> list[NamedRaster]:
    names_by_file = _split_given(rasters, given) if given else [_names_in_file(raster) for raster in rasters]
    all_names = {name for names in names_by_file for name in names if name}
    sensors = [
        sensor or _sensor_of(raster, names, all_names) for raster, names in zip(rasters, names_by_file, strict=True)
    ]
    if preset := sensor or _preset_of_sources(rasters, names_by_file):
        names_by_file = _fill_from_preset(rasters, names_by_file, preset)
    stand_ins_by_file = _stand_in_names(rasters, names_by_file)
    named = []
    for raster, names, stand_ins, file_sensor in zip(rasters, names_by_file, stand_ins_by_file, sensors, strict=True):
        codes = file_sensor.codes if file_sensor else {}
        final = [codes.get(name, name) if name else stand_in for name, stand_in in zip(names, stand_ins, strict=True)]
        _refuse_repeats(raster, final)
        from_satellite = codes or any(map(bands.is_radar, final))
        if from_satellite and not given:
            final = [SKIP if _BY_PRODUCT.fullmatch(name) else name for name in final]
        indexes = {name: index for name, index in zip(final, raster.data_bands, strict=True) if name != SKIP}
        named.append(NamedRaster(raster, indexes, file_sensor))
    return named


def _sensor_of(raster: Raster, names: Names, all_names: set[str]) -> Sensor | None:
    if stated := raster.source.sensor or SENSORS.get(raster.stated_sensor or ""):
        return stated
    codes = [name for name in names if name and bands.is_code(name)]
    return recognise(raster.descriptions, plain_path(raster.path).absolute(), codes, all_names)


def _preset_of_sources(rasters: Sequence[Raster], names_by_file: list[Names]) -> Sensor | None:
    """The first preset that came with a file and knows a stack of its size."""
    for raster, names in zip(rasters, names_by_file, strict=True):
        preset = raster.source.sensor
        if preset and preset.stack_of(len(names)):
            return preset
    return None


def _refuse_repeats(raster: Raster, names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1 and name != SKIP]
    if repeated:
        raise CropmapError(
            f"{raster.name} has several bands called {listing(repeated)}. Give each its own name with `bands=`."
        )


def _names_in_file(raster: Raster) -> Names:
    names = [raster.labels[index] for index in raster.data_bands]
    if any(names):
        return names
    if len(names) == 1:
        stem = Path(raster.name).stem
        terrain_words = [word for word in bands.words_of(stem) if word in bands.TERRAIN]
        return [terrain_words[0] if terrain_words else bands.named_in(stem)]
    # Colour tags are evidence only on a plain photograph; multispectral files carry them by accident.
    colours = [raster.colours[index] for index in raster.data_bands]
    if len(names) == 3 and set(colours) == _RGB and raster.dtype == np.uint8:
        return [colour.name for colour in colours]
    return names


def _split_given(rasters: Sequence[Raster], given: Sequence[str]) -> list[Names]:
    """Deal the user's names to the files in order, or to each file where they are pieces of a mosaic."""
    names = [bands.normalise(name) or name.strip().casefold() for name in given]
    if all(len(names) == raster.count for raster in rasters):
        # Naming every band overrules what the values suggested.
        for raster in rasters:
            raster.alpha = names.index(bands.ALPHA) if bands.ALPHA in names else None
    names = [name for name in names if name != bands.ALPHA]
    counts = [len(raster.data_bands) for raster in rasters]
    if all(names) and len(names) == sum(counts):
        remaining = iter(names)
        return [[next(remaining) for _ in range(count)] for count in counts]
    if all(names) and set(counts) == {len(names)}:
        return [list(names) for _ in rasters]
    name_count = len([name for name in names if name])
    held = listing(f"{count} in {raster.name}" for raster, count in zip(rasters, counts, strict=True))
    raise CropmapError(
        f"`bands=` gives {counted(name_count, 'name')}, but there are {sum(counts)} bands ({held}). "
        f"Name each in order, with '{SKIP}' for one to leave out."
    )


def _fill_from_preset(rasters: Sequence[Raster], names_by_file: list[Names], sensor: Sensor) -> list[Names]:
    unnamed = [number for number, names in enumerate(names_by_file) if not any(names)]
    if any(len(names_by_file[number]) > 1 for number in unnamed):
        stacks = [[number] for number in unnamed]
    else:
        # With one file for each band, a day's files are a stack in the order given.
        days = dict.fromkeys(rasters[number].source.day for number in unnamed)
        stacks = [[number for number in unnamed if rasters[number].source.day == day] for day in days]
    filled = list(names_by_file)
    for stack in stacks:
        count = sum(len(names_by_file[number]) for number in stack)
        order = sensor.stack_of(count)
        if order is None:
            raise CropmapError(
                f"The '{sensor.name}' preset knows no stack of {counted(count, 'band')}, as in "
                f"{listing(rasters[number].name for number in stack)}. Name them in order with `bands=`."
            )
        for number in stack:
            filled[number] = [order.pop(0) for _ in names_by_file[number]]
    return filled


def _stand_in_names(rasters: Sequence[Raster], names_by_file: list[Names]) -> list[list[str]]:
    """Unnamed bands go by position in a stack, and by what tells the files apart where each is a file."""
    counts = [len(names) for names in names_by_file]
    stand_ins = [[f"band{position + 1}" for position in range(count)] for count in counts]
    unnamed = [number for number, names in enumerate(names_by_file) if not any(names)]
    for raster in rasters:
        peers = [number for number in unnamed if _same_day_and_ground(rasters[number], raster)]
        peer_counts = {counts[number] for number in peers}
        # Stacks of one size over the same ground look like dates or flights, which the scene will ask about.
        are_equal_stacks = len(peer_counts) == 1 and max(peer_counts) > 1
        if len(peers) < 2 or are_equal_stacks:
            continue
        words_by_peer = [bands.words_of(Path(rasters[number].name).stem) for number in peers]
        common_words = set.intersection(*map(set, words_by_peer))
        for number, words in zip(peers, words_by_peer, strict=True):
            name = "file-" + "-".join(word for word in words if word not in common_words)
            if counts[number] == 1:
                stand_ins[number] = [name]
            else:
                stand_ins[number] = [f"{name}-{position + 1}" for position in range(counts[number])]
    return stand_ins


def _same_day_and_ground(other: Raster, raster: Raster) -> bool:
    return other.source.day == raster.source.day and other.grid.footprint_on(raster.grid) == raster.grid.window
