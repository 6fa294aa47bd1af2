"""One vocabulary for band names, however a file or a user spells them."""

import re
from collections.abc import Iterable, Sequence

# Nominal centre, and the span in which a band known only by its wavelength may stand in, in nanometres.
SPECTRUM = {
    "coastal": (443, 430, 450),
    "blue": (490, 450, 515),
    "green": (560, 520, 595),
    "red": (665, 620, 690),
    "rededge": (705, 695, 735),
    "rededge2": (740, 735, 755),
    "rededge3": (783, 770, 795),
    "nir": (842, 760, 910),
    "nir08": (865, 855, 880),
    "watervapour": (945, 930, 960),
    "cirrus": (1375, 1360, 1390),
    "swir1": (1610, 1550, 1750),
    "swir2": (2190, 2080, 2350),
}
ELEVATION = "elevation"
SURFACE = "dsm"
HEIGHT = "height"
HEIGHTS = (ELEVATION, SURFACE, HEIGHT)
ALPHA = "alpha"
RADAR = ("vv", "vh", "hh", "hv")
GRADIENTS = ("gradient_east", "gradient_north")
_THERMAL = ("thermal", "thermal2")
QUALITY = ("scl", "qa60", "qapixel", "fmask")
TERRAIN = ("slope", "aspect", "hillshade")

_KNOWN = {*SPECTRUM, *_THERMAL, *RADAR, *HEIGHTS, *QUALITY, ALPHA, "pan"}
_ALIASES = {
    "rededge1": "rededge",
    "nearinfrared": "nir",
    "nearir": "nir",
    "nir09": "watervapour",
    "swir16": "swir1",
    "swir22": "swir2",
    "lwir": "thermal",
    "panchro": "pan",
    "panchromatic": "pan",
    "dem": ELEVATION,
    "srtm": ELEVATION,
    "nasadem": ELEVATION,
    "srtmgl1": ELEVATION,
    "dtm": ELEVATION,
    "surfacemodel": SURFACE,
    "chm": HEIGHT,
    "ndsm": HEIGHT,
    "transparency": ALPHA,
}
# Too short to trust inside a file name, but clear as a band's whole name.
_ABBREVIATIONS = {"r": "red", "g": "green", "b": "blue", "re": "rededge", "gre": "green", "reg": "rededge"}
_WAVELENGTH = re.compile(r"(?P<number>\d+(?:\.\d+)?) ?(?P<unit>nm|nanomet[a-z]*|um|μm|micromet[a-z]*)\b")
_BACKSCATTER = re.compile(r"(?:sigma|gamma)0(?P<polarisation>vv|vh|hh|hv)(?:db)?")
_CODE = re.compile(r"(?:s[rt])?b0?(\d\d?a?)")
_PLACEHOLDER = re.compile(r"(band|layer|channel)\d*|gr[ae]y|undefined|")


def normalise(text: str) -> str | None:
    """The standard name for a band's label; None for a placeholder such as "Band 3"."""
    label = " ".join(text.casefold().split())
    if "@" in label:
        return label
    compact = re.sub(r"[\W_]+", "", label)
    if _PLACEHOLDER.fullmatch(compact):
        return None
    if known := _lookup(compact) or _ABBREVIATIONS.get(compact):
        return known
    if backscatter := _BACKSCATTER.fullmatch(compact):
        return backscatter["polarisation"]
    if stated := _WAVELENGTH.search(label):
        nanometres_per_unit = 1 if stated["unit"].startswith("n") else 1000
        return f"{float(stated['number']) * nanometres_per_unit:g} nm"
    return label


def named_in(file_stem: str) -> str | None:
    """The band that a file name announces, as in `x_reflectance_red edge` or `T33UUU_20170216_B8A`."""
    words = words_of(file_stem)
    # From the end, because the site's name comes first and may well be "Red Hill".
    for end in range(len(words), 0, -1):
        for start in range(max(end - 3, 0), end):
            phrase = words[start:end]
            if len(phrase) > 1 and len(phrase[0]) == 1:
                # A stray letter must not turn the number after it into a band, as in b_2.
                continue
            if known := _lookup("".join(phrase)):
                return known
    return None


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def is_code(name: str) -> bool:
    """Whether this is a sensor's band number, such as b8a, which means nothing until the sensor is known."""
    return bool(_CODE.fullmatch(name))


def dated(band: str, period: str) -> str:
    return f"{band}@{period}" if period else band


def split(name: str) -> tuple[str, str]:
    """A name such as red@may as its band and its period, which may be empty."""
    band, _, period = name.partition("@")
    return band, period


def in_period(names: Iterable[str], period: str) -> dict[str, str]:
    """The full names of the bands of this period, and of those that have none, by band."""
    full_names = {}
    for name in names:
        band, band_period = split(name)
        if band_period in ("", period):
            full_names[band] = name
    return full_names


def periods_of(names: Iterable[str]) -> list[str]:
    periods = [period for _, period in map(split, names) if period]
    return list(dict.fromkeys(periods))


def is_radar(name: str) -> bool:
    return split(name)[0].removesuffix("-ascending").removesuffix("-descending") in RADAR


def sees_clouds(name: str) -> bool:
    return not is_radar(name) and name not in (*HEIGHTS, *GRADIENTS, *TERRAIN)


def is_reflective(name: str) -> bool:
    """Whether this may be reflectance, to which a scale and an offset apply."""
    return sees_clouds(name) and split(name)[0] not in _THERMAL


def wavelength(name: str) -> float | None:
    name = split(name)[0]
    if name in SPECTRUM:
        return SPECTRUM[name][0]
    stated = _WAVELENGTH.fullmatch(name)
    return float(stated["number"]) if stated else None


def find(role: str, names: Sequence[str]) -> str | None:
    """The band that serves as `role`: the one of that name, or else the nearest in wavelength."""
    if role in names:
        return role
    centre, low, high = SPECTRUM.get(role, (0, 0, 0))
    fitting = []
    for name in names:
        nanometres = wavelength(name)
        if nanometres and low <= nanometres <= high:
            fitting.append((abs(nanometres - centre), name))
    return min(fitting)[1] if fitting else None


def in_standard_order(names: Iterable[str]) -> tuple[str, ...]:
    """By wavelength and then by name, so that the order of the files never matters."""
    return tuple(sorted(set(names), key=lambda name: (wavelength(name) or float("inf"), natural_key(name))))


def natural_key(text: str) -> list[object]:
    """Sorts band2 before band10."""
    # Splitting on a group gives text and digits in turn.
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _lookup(word: str) -> str | None:
    if word in _KNOWN:
        return word
    code = _CODE.fullmatch(word)
    return f"b{code[1]}" if code else _ALIASES.get(word)
