"""The classes of a map: their names, raster values and colours."""

import colorsys
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cropmap.arrays import Array
from cropmap.scene.bands import natural_key, words_of

MAX_CLASSES = 500
_LARGEST_VALUE = 65535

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
_PALETTE = "#35a853 #e98a2b #9460c4 #e57fb1 #2a9d9b #7d5137 #e6dc7a #34479c #a32c5c #8a9420 #9cc7ee #444444"


class MapClass(BaseModel):
    model_config = ConfigDict(frozen=True)

    value: int = Field(ge=1, le=_LARGEST_VALUE)
    name: str
    colour: str = Field(pattern="^#[0-9a-f]{6}$")


Legend = tuple[MapClass, ...]


def class_name(value: object) -> str:
    """A label's value as tidy text; empty where it has none."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    return "".join(
        letter for letter in text if unicodedata.category(letter) not in ("Cc", "Cs") and letter not in "\u200b\ufeff"
    )


def make_legend(
    names: Iterable[str],
    numbers: Mapping[str, int] | None = None,
    colours: Mapping[str, str] | None = None,
    demanded: Mapping[str, int] | None = None,
) -> Legend:
    """One class for each name, ignoring case and spelled the way most labels spell it.

    `numbers` are kept if they all can be; the `demanded` ones always.
    """
    numbers, colours, demanded = (_folded(own or {}) for own in (numbers, colours, demanded))
    spellings: dict[str, str] = {}
    for name, _ in sorted(Counter(names).items(), key=lambda entry: (-entry[1], entry[0])):
        spellings.setdefault(name.casefold(), name)
    classes = sorted(spellings.values(), key=natural_key)
    own = [
        (numbers | demanded).get(name.casefold(), int(name) if re.fullmatch("[0-9]{1,9}", name) else 0)
        for name in classes
    ]
    values, free = own, (value for value in itertools.count(1) if value not in demanded.values())
    if len(set(own)) < len(own) or not all(1 <= value <= _LARGEST_VALUE for value in own):
        values = [demanded.get(name.casefold()) or next(free) for name in classes]
    chosen = _choose_colours(
        classes, {name: colours[name.casefold()] for name in classes if name.casefold() in colours}
    )
    entries = (
        MapClass(value=value, name=name, colour=chosen[name]) for value, name in zip(values, classes, strict=True)
    )
    return tuple(sorted(entries, key=lambda entry: entry.value))


def positions_in(legend: Legend, names: Sequence[str]) -> Array:
    """Each name's position in the legend, or -1."""
    positions = {entry.name.casefold(): position for position, entry in enumerate(legend)}
    return np.array([positions.get(name.casefold(), -1) for name in names], np.int32)


def _folded(by_name: Mapping[str, Any]) -> dict[str, Any]:
    return {name.casefold(): value for name, value in by_name.items()}


def _choose_colours(names: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    chosen = dict(given)
    for colour, words in _CUSTOMARY.items():
        for name in names:
            if name not in chosen and colour not in chosen.values() and set(words_of(name)[:2]) & set(words.split()):
                chosen[name] = colour
    palette = _PALETTE.split()
    for turn, name in enumerate([name for name in names if name not in chosen]):
        spread = colorsys.hsv_to_rgb(turn * 0.618 % 1, 0.45 + 0.2 * (turn % 3), 0.9 - 0.25 * (turn % 2))
        chosen[name] = palette[turn] if turn < len(palette) else "#" + bytes(int(255 * c) for c in spread).hex()
    return chosen
