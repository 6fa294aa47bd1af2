"""Shares and areas as people read them, the same in a report, a notebook and a terminal."""

import math


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}%"


def hectares(area: float, largest: float) -> str:
    """An area with as many decimals as give the largest area of its table four digits."""
    magnitude = math.floor(math.log10(largest or 1))
    decimals = min(max(3 - magnitude, 0), 8)
    return f"{area:,.{decimals}f}"
