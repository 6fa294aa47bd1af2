"""Numbers as people read them, the same in the report and on the terminal."""

import math

from cropmap.scene.grid import Grid, describe_crs, describe_length


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}%"


def hectares(area: float, largest: float) -> str:
    """With the decimals that give the largest area of its table four digits."""
    decimals = min(max(3 - math.floor(math.log10(largest or 1)), 0), 8)
    return f"{area:,.{decimals}f}"


def describe_grid(grid: Grid) -> str:
    size = f"{grid.width:,} x {grid.height:,} pixels"
    if not grid.pixel_size:
        return f"{size}, not georeferenced"
    return f"{size} of {' x '.join(dict.fromkeys(map(describe_length, grid.pixel_size)))}, {describe_crs(grid.crs)}"
