"""The shape of an object, from its runs of pixels. Lengths are in pixels."""

import math

import numpy as np

from cropmap.arrays import Array, kernel
from cropmap.objects.names import MEASURES
from cropmap.objects.zones import END, ROW, START

# A turned rectangle's sides cross a row at a slant, which a few slices follow closely enough.
_SLICES_PER_ROW = 4

# (across_weight, shear, down_weight). A point at (dx, dy) from the centre has the squared radius
# across_weight * (dx + shear * dy)^2 + down_weight * dy^2, which is 1 on the ellipse itself.
_Ellipse = tuple[float, float, float]


@kernel
def measure_shapes(runs: Array, starts: Array) -> Array:
    """(objects, MEASURES). Object i has runs[starts[i] : starts[i + 1]], in raster order."""
    table = np.empty((len(starts) - 1, len(MEASURES)), np.float32)
    for number in range(len(table)):
        object_runs = runs[starts[number] : starts[number + 1]]
        pixels, centre_x, centre_y, xx, xy, yy = _moments(object_runs)
        border = _border_length(object_runs)
        # The difference between the variances along the object's two axes.
        variance_gap = math.hypot(xx - yy, 2 * xy)
        # Clockwise from the top of the image; rows count downwards. A round object has no direction.
        angle = math.atan2(-2 * xy, yy - xx) / 2 if variance_gap > 1e-9 * (xx + yy) else 0.0
        long_side, short_side = _box_sides(object_runs, angle)
        elongation = long_side / short_side
        length = math.sqrt(pixels * elongation)
        width = math.sqrt(pixels / elongation)
        ellipse = _ellipse(pixels, xx, xy, yy)
        enclosing_radius, pixels_in_ellipse = _reach_inside(object_runs, centre_x, centre_y, ellipse)
        enclosed_radius = _nearest_outside(object_runs, centre_x, centre_y, ellipse)

        shape_index = border / (4 * math.sqrt(pixels))
        border_index = border / (2 * (math.ceil(length - 1e-9) + math.ceil(width - 1e-9)))
        compactness = long_side * short_side / pixels
        asymmetry = variance_gap / (xx + yy)
        main_direction = round(math.degrees(angle), 4) % 180
        roundness = max(enclosing_radius - enclosed_radius, 0.0)
        elliptic_fit = max(2 * pixels_in_ellipse / pixels - 1, 0.0)
        rectangular_fit = _area_in_rectangle(object_runs, centre_x, centre_y, angle, length, width) / pixels
        values = (
            pixels,
            border,
            elongation,
            length,
            width,
            shape_index,
            border_index,
            compactness,
            asymmetry,
            main_direction,
            enclosing_radius,
            enclosed_radius,
            roundness,
            elliptic_fit,
            rectangular_fit,
        )
        for column, value in enumerate(values):
            table[number, column] = value
    return table


@kernel
def _moments(runs: Array) -> tuple[float, float, float, float, float, float]:
    """The number of pixels, their centre's x and y, and their covariances xx, xy and yy as unit squares."""
    pixels = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
    for run in range(len(runs)):
        size = np.float64(runs[run, END] - runs[run, START])
        # The run's middle, measured from the first pixel so that the sums stay small.
        across = runs[run, START] - runs[0, START] + (size - 1) / 2
        down = runs[run, ROW] - runs[0, ROW]
        pixels += size
        sum_x += size * across
        sum_y += size * down
        sum_xx += size * (across * across + (size * size - 1) / 12)
        sum_xy += size * across * down
        sum_yy += size * down * down
    mean_x = sum_x / pixels
    mean_y = sum_y / pixels
    # A unit square has the variance 1/12.
    xx = sum_xx / pixels - mean_x * mean_x + 1 / 12
    xy = sum_xy / pixels - mean_x * mean_y
    yy = sum_yy / pixels - mean_y * mean_y + 1 / 12
    return pixels, mean_x + runs[0, START], mean_y + runs[0, ROW], xx, xy, yy


@kernel
def _border_length(runs: Array) -> float:
    """The outlines of all the runs, less what each shares with the runs above it."""
    border = 0
    first_above = 0
    for run in range(len(runs)):
        row, start, end = runs[run, ROW], runs[run, START], runs[run, END]
        # A tile's edge may have cut one run in two.
        continues = run > 0 and runs[run - 1, ROW] == row and runs[run - 1, END] == start
        border += 2 * (end - start) + (0 if continues else 2)
        while runs[first_above, ROW] < row - 1 or (
            runs[first_above, ROW] == row - 1 and runs[first_above, END] <= start
        ):
            first_above += 1
        above = first_above
        while runs[above, ROW] == row - 1 and runs[above, START] < end:
            border -= 2 * (min(end, runs[above, END]) - max(start, runs[above, START]))
            above += 1
    return float(border)


@kernel
def _box_sides(runs: Array, angle: float) -> tuple[float, float]:
    """The long and the short side of the smaller bounding box: the upright one, or that along the main direction."""
    upright = _extent(runs, 1.0, 0.0), _extent(runs, 0.0, 1.0)
    turned = _extent(runs, math.sin(angle), -math.cos(angle)), _extent(runs, math.cos(angle), math.sin(angle))
    first, second = turned if turned[0] * turned[1] < upright[0] * upright[1] - 1e-6 else upright
    return max(first, second), min(first, second)


@kernel
def _extent(runs: Array, across: float, down: float) -> float:
    """The object's length along this unit vector."""
    low = np.inf
    high = -np.inf
    for run in range(len(runs)):
        first = runs[run, START] * across + runs[run, ROW] * down
        last = first + (runs[run, END] - runs[run, START] - 1) * across
        low = min(low, first, last)
        high = max(high, first, last)
    return high - low + abs(across) + abs(down)


@kernel
def _ellipse(pixels: float, xx: float, xy: float, yy: float) -> _Ellipse:
    """The ellipse with the object's area and axes."""
    root_determinant = math.sqrt(xx * yy - xy * xy)
    across_weight = math.pi * yy / (pixels * root_determinant)
    down_weight = math.pi * root_determinant / (pixels * yy)
    return across_weight, -xy / yy, down_weight


@kernel
def _reach_inside(runs: Array, centre_x: float, centre_y: float, ellipse: _Ellipse) -> tuple[float, int]:
    """The largest radius in the object, and the number of its pixels within radius 1."""
    across_weight, shear, down_weight = ellipse
    largest = 0.0
    inside = 0
    for run in range(len(runs)):
        first = runs[run, START]
        last = runs[run, END] - 1
        down = runs[run, ROW] - centre_y
        # Where the row comes nearest to the centre, and the squared radius there.
        middle = centre_x - shear * down
        row_minimum = down_weight * down * down
        largest = max(largest, across_weight * max(middle - first, last - middle) ** 2 + row_minimum)
        if row_minimum <= 1:
            half_chord = math.sqrt((1 - row_minimum) / across_weight)
            first_inside = max(first, math.ceil(middle - half_chord))
            last_inside = min(last, math.floor(middle + half_chord))
            inside += max(last_inside - first_inside + 1, 0)
    return math.sqrt(largest), inside


@kernel
def _nearest_outside(runs: Array, centre_x: float, centre_y: float, ellipse: _Ellipse) -> float:
    """The smallest radius at a pixel that is not the object's."""
    across_weight, shear, down_weight = ellipse
    smallest = np.inf
    # Above and below the object, rows are tried for as long as they could still be nearer.
    row = runs[0, ROW] - 1
    while down_weight * (row - centre_y) ** 2 < smallest:
        middle = centre_x - shear * (row - centre_y)
        row_minimum = down_weight * (row - centre_y) ** 2
        smallest = min(smallest, across_weight * (np.rint(middle) - middle) ** 2 + row_minimum)
        row -= 1
    row = runs[0, ROW]
    run = 0
    while run < len(runs) or down_weight * (row - centre_y) ** 2 < smallest:
        middle = centre_x - shear * (row - centre_y)
        row_minimum = down_weight * (row - centre_y) ** 2
        # The gap before each of the row's runs, and then the one after the last.
        gap_start = -np.inf
        while run < len(runs) and runs[run, ROW] == row:
            if gap_start < runs[run, START]:
                nearest = min(max(np.rint(middle), gap_start), runs[run, START] - 1.0)
                smallest = min(smallest, across_weight * (nearest - middle) ** 2 + row_minimum)
            gap_start = float(runs[run, END])
            run += 1
        nearest = max(np.rint(middle), gap_start)
        smallest = min(smallest, across_weight * (nearest - middle) ** 2 + row_minimum)
        row += 1
    return math.sqrt(smallest)


@kernel
def _area_in_rectangle(
    runs: Array, centre_x: float, centre_y: float, angle: float, length: float, width: float
) -> float:
    """The object's area inside a turned rectangle. It is exact along each of a few thin slices through a row."""
    # The small term keeps an upright rectangle's sides finite; it moves nothing by a visible amount.
    sine = math.sin(angle + 1e-9)
    cosine = math.cos(angle + 1e-9)
    tangent = sine / cosine
    cotangent = cosine / sine
    # Half the distance, along a row, between the rectangle's two ends and between its two sides.
    to_ends = abs(length / 2 / sine)
    to_sides = abs(width / 2 / cosine)
    area = 0.0
    for run in range(len(runs)):
        for part in range(_SLICES_PER_ROW):
            down = runs[run, ROW] - centre_y + (part + 0.5) / _SLICES_PER_ROW - 0.5
            left = max(down * cotangent - to_ends, -down * tangent - to_sides, runs[run, START] - 0.5 - centre_x)
            right = min(down * cotangent + to_ends, -down * tangent + to_sides, runs[run, END] - 0.5 - centre_x)
            area += max(right - left, 0.0)
    return area / _SLICES_PER_ROW
