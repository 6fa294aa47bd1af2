"""Medians over dates, and the filling of periods that had no clear one."""

from functools import cache

import numpy as np

from cropmap.arrays import Array, kernel

_CHUNK = 128


def median_of_dates(stack: Array) -> Array:
    """As numpy.nanmedian along the first axis of a float32 array."""
    flat = np.ascontiguousarray(stack).reshape(len(stack), -1)
    return _medians(flat, _sorting_network(len(stack))).reshape(stack.shape[1:])


@cache
def _sorting_network(size: int) -> Array:
    """Batcher's merge exchange: a fixed list of swaps that sorts anything, so many pixels can take it in step."""
    swaps, top = [], 1 << max((size - 1).bit_length() - 1, 0)
    span = top
    while span:
        reach, parity, distance = top, 0, span
        while distance:
            swaps += [(low, low + distance) for low in range(size - distance) if low & span == parity]
            reach, parity, distance = reach // 2, span, reach - span
        span //= 2
    return np.array(swaps, np.int64).reshape(-1, 2)


@kernel
def _medians(stack: Array, swaps: Array) -> Array:
    dates, pixels = stack.shape
    medians = np.empty(pixels, np.float32)
    work, counts = np.zeros((dates, _CHUNK), np.float32), np.empty(_CHUNK, np.int32)
    for start in range(0, pixels, _CHUNK):
        size = min(_CHUNK, pixels - start)
        counts[:] = 0
        for day in range(dates):
            source, row = stack[day, start : start + size], work[day]
            for pixel in range(size):
                present = source[pixel] == source[pixel]
                row[pixel] = source[pixel] if present else np.float32(np.inf)
                counts[pixel] += present
        for swap in range(len(swaps)):
            low, high = work[swaps[swap, 0]], work[swaps[swap, 1]]
            for pixel in range(_CHUNK):
                first, second = low[pixel], high[pixel]
                low[pixel], high[pixel] = first if first < second else second, second if first < second else first
        for pixel in range(size):
            count = counts[pixel]
            middle = (work[max(count - 1, 0) // 2, pixel] + work[count // 2, pixel]) * np.float32(0.5)
            medians[start + pixel] = middle if count else np.nan
    return medians


@kernel
def fill_gaps(series: Array, times: Array) -> None:
    """Interpolate (periods, pixels) linearly in time, holding the first and last known values beyond them."""
    periods, pixels = series.shape
    for pixel in range(pixels):
        known = -1
        for period in range(periods):
            value = series[period, pixel]
            if value == value:
                for gap in range(known + 1, period):
                    share = (times[gap] - times[known]) / (times[period] - times[known]) if known >= 0 else 1.0
                    series[gap, pixel] = share * value + (1 - share) * series[known, pixel] if known >= 0 else value
                known = period
        for gap in range(known + 1, periods if known >= 0 else 0):
            series[gap, pixel] = series[known, pixel]
