"""The keywords that say how labels are read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cropmap.options import Options

# The path of a table, or a dictionary from a label's class to a name, to (name, colour) or to None.
LegendSource = str | os.PathLike[str] | Mapping[Any, Any]


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    class_field: str | None = None
    """The field that holds the class."""
    group_field: str | None = None
    """Labels with the same value in this field are held out together."""
    layer: str | None = None
    where: str | None = None
    """An SQL condition that the labels must meet."""
    encoding: str | None = None
    shrink: float | None = None
    """Metres by which the edges of polygons move inwards."""
    legend: LegendSource | None = None
    """Renames, merges, colours or skips classes."""
