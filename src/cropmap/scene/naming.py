"""Which band is which: from the user, the files' headers, their names or a sensor preset."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from cropmap.errors import CropmapError, counted, listing
from cropmap.scene import bands
from cropmap.scene.raster import Raster
from cropmap.scene.sensors import SENSORS, Sensor, recognise
from cropmap.scene.source import Source

SKIP = "skip"
_COARSEST_SURFACE = 2.0
_BY_PRODUCT = re.compile(r"angle|aot|wvp|tci_.|qa[12]0|msk_.*|st_.*|sr_(qa|atmos|cloud).*|qa_radsat")
_RGB = {ColorInterp.red, ColorInterp.green, ColorInterp.blue}


@dataclass(frozen=True)
class NamedRaster:
    raster: Raster
    indexes: dict[str, int]
    """Each band's position in the raster."""
    sensor: Sensor | None

    @property
    def source(self) -> Source:
        return self.raster.source


def name_bands(rasters: Sequence[Raster], given: Sequence[str] | None, sensor: Sensor | None) -> list[NamedRaster]:
    """A product's bands and an elevation model keep their names; --bands and --sensor are for the other files."""
    counted_in = len(given or ()) == sum(len(raster.data_bands) for raster in rasters)
    settled, others = [], []
    for raster in rasters:
        if band := raster.source.band or (None if counted_in else _height_in(raster)):
            settled.append(NamedRaster(raster, {band: 0}, raster.source.sensor))
        else:
            others.append(raster)
    if given and not others:
        return _name_plain_files(rasters, given, sensor)
    return settled + _name_plain_files(others, given, sensor)


def _height_in(raster: Raster) -> str | None:
    named = (
        raster.labels[0],
        bands.named_in(Path(raster.name).stem),
        bands.ELEVATION * raster.name.lower().endswith(".hgt"),
    )
    derived = set(bands.TERRAIN) & set(bands.words_of(raster.name))
    if len(raster.data_bands) > 1 or derived or raster.labels[0] in bands.SPECTRUM:
        return None
    band = next((name for name in named if name in bands.HEIGHTS), None)
    # A coarse surface model shows the terrain and not the plants.
    coarse = band == bands.SURFACE and max(raster.grid.pixel_size or [np.inf]) > _COARSEST_SURFACE
    return bands.ELEVATION if coarse else band


def _name_plain_files(
    rasters: Sequence[Raster], given: Sequence[str] | None, sensor: Sensor | None
) -> list[NamedRaster]:
    found = _split_given(rasters, given) if given else _names_in_files(rasters)
    everything = {name for names in found for name in names if name}
    sensors = [
        sensor
        or raster.source.sensor
        or SENSORS.get(raster.stated_sensor or "")
        or recognise(
            raster.descriptions, Path(raster.path).absolute(), [n for n in names if n and bands.is_code(n)], everything
        )
        for raster, names in zip(rasters, found, strict=True)
    ]
    presets = (
        own
        for raster, names in zip(rasters, found, strict=True)
        if (own := raster.source.sensor) and own.stack_of(len(names))
    )
    if preset := sensor or next(presets, None):
        found = _fill_from_preset(rasters, found, preset)
    stand_ins = _stand_in_names(rasters, found)
    named = []
    for raster, names, preset, fallback in zip(rasters, found, sensors, stand_ins, strict=True):
        codes = preset.codes if preset else {}
        final = [codes.get(name, name) if name else other for name, other in zip(names, fallback, strict=True)]
        if repeated := [name for name, count in Counter(final).items() if count > 1 and name != SKIP]:
            raise CropmapError(
                f"{raster.name} has several bands called {listing(repeated)}. Give each its own name with --bands."
            )
        from_satellite = not given and ((preset and preset.codes) or any(map(bands.is_radar, final)))
        final = [SKIP if from_satellite and _BY_PRODUCT.fullmatch(name) else name for name in final]
        indexes = {name: index for name, index in zip(final, raster.data_bands, strict=True) if name != SKIP}
        named.append(NamedRaster(raster, indexes, preset))
    return named


def _names_in_files(rasters: Sequence[Raster]) -> list[list[str | None]]:
    found = []
    for raster in rasters:
        names = [raster.labels[index] for index in raster.data_bands]
        colours = [raster.colours[index] for index in raster.data_bands]
        if names == [None]:
            stem = Path(raster.name).stem
            names = [next((word for word in bands.words_of(stem) if word in bands.TERRAIN), bands.named_in(stem))]
        elif names == [None] * 3 and set(colours) == _RGB and raster.dtype == np.uint8:
            # Colour tags are evidence only on a plain photograph; multispectral files carry them by accident.
            names = [colour.name for colour in colours]
        found.append(names)
    return found


def _split_given(rasters: Sequence[Raster], given: Sequence[str]) -> list[list[str | None]]:
    """Deal the user's names to the files in order, or to each file where they are pieces of a mosaic."""
    names = [bands.normalise(name) or name.strip().casefold() for name in given]
    for raster in rasters if all(len(names) == raster.count for raster in rasters) else []:
        # Naming every band overrules what the values suggested.
        raster.alpha = names.index(bands.ALPHA) if bands.ALPHA in names else None
    names = [name for name in names if name != bands.ALPHA]
    counts = [len(raster.data_bands) for raster in rasters]
    if all(names) and len(names) == sum(counts):
        remaining = iter(names)
        return [[next(remaining) for _ in range(count)] for count in counts]
    if all(names) and set(counts) == {len(names)}:
        return [list(names) for _ in rasters]
    held = listing(f"{count} in {raster.name}" for raster, count in zip(rasters, counts, strict=True))
    raise CropmapError(
        f"--bands gives {counted(sum(map(bool, names)), 'name')}, but there are {sum(counts)} bands ({held}). "
        f"Name each in order, with '{SKIP}' for one to leave out."
    )


def _fill_from_preset(
    rasters: Sequence[Raster], found: list[list[str | None]], sensor: Sensor
) -> list[list[str | None]]:
    unnamed = [index for index, names in enumerate(found) if not any(names)]
    # One unnamed file per band is a stack in the order given.
    days = dict.fromkeys(rasters[index].source.day for index in unnamed)
    stacks = [[index for index in unnamed if rasters[index].source.day == day] for day in days]
    if any(len(found[index]) > 1 for index in unnamed):
        stacks = [[index] for index in unnamed]
    filled = list(found)
    for stack in stacks:
        count = sum(len(found[index]) for index in stack)
        if (order := sensor.stack_of(count)) is None:
            raise CropmapError(
                f"The '{sensor.name}' preset knows no stack of {counted(count, 'band')}, as in "
                f"{listing(rasters[index].name for index in stack)}. Name them in order with --bands."
            )
        for index in stack:
            filled[index] = [order.pop(0) for _ in found[index]]
    return filled


def _stand_in_names(rasters: Sequence[Raster], found: list[list[str | None]]) -> list[list[str]]:
    """Unnamed bands go by position in a stack, and by what tells the files apart where each is a file."""
    stand_ins = [[f"band{number}" for number in range(1, len(names) + 1)] for names in found]
    for raster in rasters:
        peers = [
            index
            for index, other in enumerate(rasters)
            if not any(found[index])
            and other.source.day == raster.source.day
            and other.grid.footprint_on(raster.grid) == raster.grid.window
        ]
        sizes = [len(found[index]) for index in peers]
        # Stacks of one size over the same ground look like dates or flights, which the scene will ask about.
        if len(peers) < 2 or (len(set(sizes)) == 1 and sizes[0] > 1):
            continue
        words = [bands.words_of(Path(rasters[index].name).stem) for index in peers]
        common = set(words[0]).intersection(*words)
        for index, own in zip(peers, words, strict=True):
            mark = "-".join(word for word in own if word not in common)
            single = len(found[index]) == 1
            stand_ins[index] = [f"file-{mark}" + ("" if single else f"-{n + 1}") for n in range(len(found[index]))]
    return stand_ins
