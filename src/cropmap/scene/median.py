"""Medians over dates, and the filling of periods that had no clear one."""

from functools import cache

import numpy as np

from cropmap.arrays import Array, kernel

# Pixels that are sorted in step: few enough for all their dates to stay in the processor's cache.
_CHUNK = 128


def median_of_dates(stack: Array) -> Array:
    """As numpy.nanmedian along the first axis of a float32 array."""
    flat = np.ascontiguousarray(stack).reshape(len(stack), -1)
    return _medians(flat, _sorting_network(len(stack))).reshape(stack.shape[1:])


@cache
def _sorting_network(size: int) -> Array:
    """Batcher's merge exchange: a fixed list of swaps that sorts anything, so many pixels can take it in step."""
    swaps = []
    widest_span = 1 << max((size - 1).bit_length() - 1, 0)
    span = widest_span
    while span:
        reach = widest_span
        parity = 0
        distance = span
        while distance:
            swaps += [(low, low + distance) for low in range(size - distance) if low & span == parity]
            distance = reach - span
            reach //= 2
            parity = span
        span //= 2
    return np.array(swaps, np.int64).reshape(-1, 2)


@kernel
def _medians(stack: Array, swaps: Array) -> Array:
    dates, pixels = stack.shape
    medians = np.empty(pixels, np.float32)
    work = np.zeros((dates, _CHUNK), np.float32)
    counts = np.empty(_CHUNK, np.int32)
    for start in range(0, pixels, _CHUNK):
        size = min(_CHUNK, pixels - start)
        counts[:] = 0
        for day in range(dates):
            source = stack[day, start : start + size]
            row = work[day]
            for pixel in range(size):
                # Only NaN differs from itself. As infinity, it sorts behind the values that count.
                present = source[pixel] == source[pixel]
                row[pixel] = source[pixel] if present else np.float32(np.inf)
                counts[pixel] += present
        for swap in range(len(swaps)):
            low = work[swaps[swap, 0]]
            high = work[swaps[swap, 1]]
            for pixel in range(_CHUNK):
                first, second = low[pixel], high[pixel]
                low[pixel] = first if first < second else second
                high[pixel] = second if first < second else first
        for pixel in range(size):
            count = counts[pixel]
            lower = work[max(count - 1, 0) // 2, pixel]
            upper = work[count // 2, pixel]
            middle = (lower + upper) * np.float32(0.5)
            medians[start + pixel] = middle if count else np.nan
    return medians


@kernel
def fill_gaps(series: Array, times: Array) -> None:
    """Interpolate (periods, pixels) linearly in time, holding the first and last known values beyond them."""
    periods, pixels = series.shape
    for pixel in range(pixels):
        last_known = -1
        for period in range(periods):
            value = series[period, pixel]
            if np.isnan(value):
                continue
            for gap in range(last_known + 1, period):
                if last_known < 0:
                    series[gap, pixel] = value
                else:
                    share = (times[gap] - times[last_known]) / (times[period] - times[last_known])
                    series[gap, pixel] = share * value + (1 - share) * series[last_known, pixel]
            last_known = period
        if last_known >= 0:
            for gap in range(last_known + 1, periods):
                series[gap, pixel] = series[last_known, pixel]
