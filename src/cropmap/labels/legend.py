"""The classes of a map: their names, raster values and colours."""

import colorsys
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cropmap.arrays import Array
from cropmap.scene.bands import natural_key, words_of

MAX_CLASSES = 500
# A map holds 16 bits a pixel.
LARGEST_VALUE = 65535
# As pandas and spreadsheets write one in a column that has gaps: 10.0, or with a decimal comma 10,0.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0+|,00?)")

# Readers expect water to be blue and soil brown; other classes take the next free colour of the palette.
_CUSTOMARY = {
    "#3b7dd8": "water lake river",
    "#b99b78": "soil bare fallow",
    "#1d5e36": "forest woods woodland trees",
    "#d6403a": "weed weeds",
    "#8d8796": "urban built buildings developed residential village farmstead",
    "#a9d46b": "grass grassland meadow pasture herbaceous",
    "#f2c230": "maize corn",
    "#c9803a": "wheat",
    "#5bbcc2": "wetland",
}
_PALETTE = (
    "#35a853",
    "#e98a2b",
    "#9460c4",
    "#e57fb1",
    "#2a9d9b",
    "#7d5137",
    "#e6dc7a",
    "#34479c",
    "#a32c5c",
    "#8a9420",
    "#9cc7ee",
    "#444444",
)
# The zero-width space and the byte order mark, which text picks up when it is copied.
_INVISIBLE = "\u200b\ufeff"


class MapClass(BaseModel):
    model_config = ConfigDict(frozen=True)

    value: int = Field(ge=1, le=LARGEST_VALUE)
    name: str
    colour: str = Field(pattern="^#[0-9a-f]{6}$")


Legend = tuple[MapClass, ...]


def class_name(value: object) -> str:
    """A label's value as tidy text; empty where it has none."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return _tidied(str(value))


@lru_cache(4096)
def _tidied(text: str) -> str:
    """With single spaces and no control characters. It is cached because many labels share a few names."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if whole_number := _WHOLE_NUMBER.fullmatch(text):
        return whole_number[1]
    return "".join(
        letter for letter in text if unicodedata.category(letter) not in ("Cc", "Cs") and letter not in _INVISIBLE
    )


def hex_colour(levels: Iterable[int]) -> str:
    """Red, green and blue from 0 to 255, as #rrggbb."""
    return "#" + bytes(levels).hex()


def make_legend(
    names: Iterable[str],
    numbers: Mapping[str, int] | None = None,
    colours: Mapping[str, str] | None = None,
    demanded: Mapping[str, int] | None = None,
) -> Legend:
    """One class for each name, ignoring case and spelled the way most labels spell it.

    The raster values in `numbers` are kept if they all can be. Those in `demanded` are always kept.
    """
    class_names = sorted(_usual_spellings(names), key=natural_key)
    values = _choose_values(class_names, _folded(numbers), _folded(demanded))
    chosen_colours = _choose_colours(class_names, _folded(colours))
    classes = [
        MapClass(value=value, name=name, colour=chosen_colours[name])
        for value, name in zip(values, class_names, strict=True)
    ]
    return tuple(sorted(classes, key=lambda map_class: map_class.value))


def positions_in(legend: Legend, names: Sequence[str]) -> Array:
    """Each name's position in the legend, or -1."""
    positions = {map_class.name.casefold(): position for position, map_class in enumerate(legend)}
    return np.array([positions.get(name.casefold(), -1) for name in names], np.int32)


def _folded(by_name: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name.casefold(): value for name, value in (by_name or {}).items()}


def _usual_spellings(names: Iterable[str]) -> list[str]:
    counts = Counter(names)
    spellings: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(name.casefold(), name)
    return list(spellings.values())


def _choose_values(names: Sequence[str], numbers: dict[str, int], demanded: dict[str, int]) -> list[int]:
    """Each class's given number, or the number that is its name. If one of those will not do, count from 1."""
    given = numbers | demanded
    values = []
    for name in names:
        name_as_number = int(name) if re.fullmatch("[0-9]{1,9}", name) else 0
        values.append(given.get(name.casefold(), name_as_number))
    if len(set(values)) == len(values) and all(1 <= value <= LARGEST_VALUE for value in values):
        return values
    free_values = (value for value in itertools.count(1) if value not in demanded.values())
    return [demanded.get(name.casefold()) or next(free_values) for name in names]


def _choose_colours(names: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    chosen = {name: given[name.casefold()] for name in names if name.casefold() in given}
    for colour, words in _CUSTOMARY.items():
        for name in names:
            if name in chosen or colour in chosen.values():
                continue
            if set(words_of(name)[:2]) & set(words.split()):
                chosen[name] = colour
    remaining = [name for name in names if name not in chosen]
    for position, name in enumerate(remaining):
        chosen[name] = _palette_colour(position)
    return chosen


def _palette_colour(position: int) -> str:
    if position < len(_PALETTE):
        return _PALETTE[position]
    # Steps of the golden ratio keep any number of hues apart.
    hue = position * 0.618 % 1
    saturation = 0.45 + 0.2 * (position % 3)
    brightness = 0.9 - 0.25 * (position % 2)
    return hex_colour(int(255 * level) for level in colorsys.hsv_to_rgb(hue, saturation, brightness))
