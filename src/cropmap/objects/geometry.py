"""The shape of an object, from its runs of pixels. Lengths are in pixels."""

import math

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.zones import END, ROW, START

# `area` comes before these, and is left to whoever knows the size of a pixel.
MEASURES = (
    "pixels",
    "border_length",
    "length_width",
    "length",
    "width",
    "shape_index",
    "border_index",
    "compactness",
    "asymmetry",
    "main_direction",
    "enclosing_ellipse",
    "enclosed_ellipse",
    "roundness",
    "elliptic_fit",
    "rectangular_fit",
)
_SLICES_PER_ROW = 4


@kernel
def measure_shapes(runs: Array, starts: Array) -> Array:
    """(objects, MEASURES). Object i has runs[starts[i] : starts[i + 1]], in raster order."""
    result = np.empty((len(starts) - 1, len(MEASURES)), np.float32)
    for own in range(len(result)):
        its_runs = runs[starts[own] : starts[own + 1]]
        pixels, x, y, xx, xy, yy = _moments(its_runs)
        border = _border_length(its_runs)
        difference = math.hypot(xx - yy, 2 * xy)
        # Clockwise from the top of the image; rows count downwards. A round object has no direction.
        angle = math.atan2(-2 * xy, yy - xx) / 2 if difference > 1e-9 * (xx + yy) else 0.0
        long_side, short_side, ellipse = *_box_sides(its_runs, angle), _ellipse(pixels, xx, xy, yy)
        elongation = long_side / short_side
        length, width = math.sqrt(pixels * elongation), math.sqrt(pixels / elongation)
        enclosing, inside = _reach_inside(its_runs, x, y, ellipse)
        enclosed = _nearest_outside(its_runs, x, y, ellipse)
        values = (
            pixels,
            border,
            elongation,
            length,
            width,
            border / (4 * math.sqrt(pixels)),
            border / (2 * (math.ceil(length - 1e-9) + math.ceil(width - 1e-9))),
            long_side * short_side / pixels,
            difference / (xx + yy),
            round(math.degrees(angle), 4) % 180,
            enclosing,
            enclosed,
            max(enclosing - enclosed, 0.0),
            max(2 * inside / pixels - 1, 0.0),
            _area_in_rectangle(its_runs, x, y, angle, length, width) / pixels,
        )
        for column, value in enumerate(values):
            result[own, column] = value
    return result


@kernel
def _moments(runs: Array) -> tuple[float, float, float, float, float, float]:
    """The pixels, their centre, and their covariance as unit squares."""
    pixels = x = y = xx = xy = yy = 0.0
    for run in range(len(runs)):
        size = np.float64(runs[run, END] - runs[run, START])
        across, down = runs[run, START] - runs[0, START] + (size - 1) / 2, runs[run, ROW] - runs[0, ROW]
        pixels, x, y = pixels + size, x + size * across, y + size * down
        xx += size * (across * across + (size * size - 1) / 12)
        xy, yy = xy + size * across * down, yy + size * down * down
    x, y = x / pixels, y / pixels
    xx, xy, yy = xx / pixels - x * x + 1 / 12, xy / pixels - x * y, yy / pixels - y * y + 1 / 12
    return pixels, x + runs[0, START], y + runs[0, ROW], xx, xy, yy


@kernel
def _border_length(runs: Array) -> float:
    border, above = 0, 0
    for run in range(len(runs)):
        row, start, end = runs[run, ROW], runs[run, START], runs[run, END]
        # A tile's edge may have cut one run in two.
        continues = run > 0 and runs[run - 1, ROW] == row and runs[run - 1, END] == start
        border += 2 * (end - start) + (0 if continues else 2)
        while runs[above, ROW] < row - 1 or (runs[above, ROW] == row - 1 and runs[above, END] <= start):
            above += 1
        other = above
        while runs[other, ROW] == row - 1 and runs[other, START] < end:
            border -= 2 * (min(end, runs[other, END]) - max(start, runs[other, START]))
            other += 1
    return float(border)


@kernel
def _box_sides(runs: Array, angle: float) -> tuple[float, float]:
    """Of the upright bounding box or the one along the main direction, whichever is smaller."""
    upright = _extent(runs, 1.0, 0.0), _extent(runs, 0.0, 1.0)
    turned = _extent(runs, math.sin(angle), -math.cos(angle)), _extent(runs, math.cos(angle), math.sin(angle))
    first, second = turned if turned[0] * turned[1] < upright[0] * upright[1] - 1e-6 else upright
    return max(first, second), min(first, second)


@kernel
def _extent(runs: Array, across: float, down: float) -> float:
    low, high = np.inf, -np.inf
    for run in range(len(runs)):
        first = runs[run, START] * across + runs[run, ROW] * down
        last = first + (runs[run, END] - runs[run, START] - 1) * across
        low, high = min(low, first, last), max(high, first, last)
    return high - low + abs(across) + abs(down)


@kernel
def _ellipse(pixels: float, xx: float, xy: float, yy: float) -> tuple[float, float, float]:
    """(a, b, c) such that a (dx + b dy)^2 + c dy^2 is 1 on the ellipse with the object's area and axes."""
    root = math.sqrt(xx * yy - xy * xy)
    return math.pi * yy / (pixels * root), -xy / yy, math.pi * root / (pixels * yy)


@kernel
def _reach_inside(runs: Array, x: float, y: float, ellipse: tuple[float, float, float]) -> tuple[float, int]:
    """The largest radius in the object, and its pixels within radius 1."""
    a, b, c = ellipse
    largest, inside = 0.0, 0
    for run in range(len(runs)):
        down, first, last = runs[run, ROW] - y, runs[run, START], runs[run, END] - 1
        middle, floor = x - b * down, c * down * down
        largest = max(largest, a * max(middle - first, last - middle) ** 2 + floor)
        if floor <= 1:
            half = math.sqrt((1 - floor) / a)
            inside += max(min(last, math.floor(middle + half)) - max(first, math.ceil(middle - half)) + 1, 0)
    return math.sqrt(largest), inside


@kernel
def _nearest_outside(runs: Array, x: float, y: float, ellipse: tuple[float, float, float]) -> float:
    """The smallest radius at a pixel that is not the object's."""
    a, b, c = ellipse
    smallest, run, row = np.inf, 0, runs[0, ROW] - 1
    # Above and below the object, rows are tried for as long as they could still be nearer.
    while c * (row - y) ** 2 < smallest:
        middle = x - b * (row - y)
        smallest, row = min(smallest, a * (np.rint(middle) - middle) ** 2 + c * (row - y) ** 2), row - 1
    row = runs[0, ROW]
    while run < len(runs) or c * (row - y) ** 2 < smallest:
        middle, floor, gap_start = x - b * (row - y), c * (row - y) ** 2, -np.inf
        while run < len(runs) and runs[run, ROW] == row:
            if gap_start < runs[run, START]:
                nearest = min(max(np.rint(middle), gap_start), runs[run, START] - 1.0)
                smallest = min(smallest, a * (nearest - middle) ** 2 + floor)
            gap_start, run = float(runs[run, END]), run + 1
        smallest, row = min(smallest, a * (max(np.rint(middle), gap_start) - middle) ** 2 + floor), row + 1
    return math.sqrt(smallest)


@kernel
def _area_in_rectangle(runs: Array, x: float, y: float, angle: float, length: float, width: float) -> float:
    """Exact along each of a few thin slices through a row."""
    # The small term keeps an upright rectangle's sides finite; it moves nothing by a visible amount.
    sine, cosine = math.sin(angle + 1e-9), math.cos(angle + 1e-9)
    along, beside, tangent, cotangent = abs(length / 2 / sine), abs(width / 2 / cosine), sine / cosine, cosine / sine
    area = 0.0
    for run in range(len(runs)):
        for part in range(_SLICES_PER_ROW):
            down = runs[run, ROW] - y + (part + 0.5) / _SLICES_PER_ROW - 0.5
            left = max(down * cotangent - along, -down * tangent - beside, runs[run, START] - 0.5 - x)
            right = min(down * cotangent + along, -down * tangent + beside, runs[run, END] - 0.5 - x)
            area += max(right - left, 0.0)
    return area / _SLICES_PER_ROW
