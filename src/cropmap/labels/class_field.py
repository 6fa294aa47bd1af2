"""Finds the field that holds the class, where the user has not named it."""

import re

from cropmap.errors import CropmapError, listing
from cropmap.labels.legend import MAX_CLASSES, class_name
from cropmap.labels.vectors import Shapes

_BOOKKEEPING = re.compile(r"(ogc_)?fid|objectid|shape_(area|leng.*)|area(_.*)?|perimeter", re.IGNORECASE)


def find_class_field(shapes: Shapes, group_field: str | None, needed: bool = True) -> str | None:
    """The field called "class" or "crop", or else the only one whose values could be classes."""
    for usual in ("class", "crop", "class_name"):
        for name in shapes.columns:
            if name.casefold() == usual:
                return name
    distinct = {
        name: sorted({class_name(value) for value in values} - {""})
        for name, values in shapes.columns.items()
        if name.casefold() != (group_field or "").casefold() and not _BOOKKEEPING.fullmatch(name)
    }
    filled = [name for name, values in distinct.items() if values]
    candidates = [name for name in filled if _could_be_classes(distinct[name], len(shapes.geometries))]
    # A file may hold one class only, but an id, a measurement or a year is none.
    candidates = candidates or [
        name for name in filled if not all(re.fullmatch(r"[-\d.e]+", own) for own in distinct[name])
    ]
    if len(candidates) == 1:
        return candidates[0]
    if not candidates and not needed:
        return None
    if not candidates:
        raise CropmapError(
            f"No field of {shapes.name} ({listing(shapes.columns) or 'it has none'}) looks like classes. Name one with "
            "--class-field, or add one called 'class' and fill in the crops."
        )
    examples = "; ".join(f"{name} ({listing(distinct[name], 3)})" for name in candidates[:20])
    raise CropmapError(f"Several fields of {shapes.name} could hold the class: {examples}. Choose with --class-field.")


def _could_be_classes(values: list[str], shapes: int) -> bool:
    measured = any(re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", value) for value in values)
    # With a handful of labels, each may well have a class of its own.
    serial = len(values) == shapes and (shapes > 12 or all(value.isdigit() for value in values))
    return 2 <= len(values) <= MAX_CLASSES and not measured and not serial
