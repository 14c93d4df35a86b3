"""Processes a large image in bands of rows, which fit the CPU cache and run on several cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

_BAND_BYTES = 1 << 19
_MIN_BANDS_PER_THREAD = 4
_MAX_THREAD_COUNT = min(4, os.cpu_count() or 1)


def map_row_bands[R](function: Callable[[slice], R], height: int, row_bytes: int) -> list[R]:
    """Call `function` with the rows of each band. A small image uses only the calling thread.

    Args:
        function: Must be thread-safe, and should spend its time in calls that release the GIL.
        height: The number of rows.
        row_bytes: The size of one row, which determines the band height.

    Returns:
        The result for each band, from the top.
    """
    band_height = max(1, _BAND_BYTES // max(1, row_bytes))
    bands = [slice(top, min(top + band_height, height)) for top in range(0, height, band_height)]
    thread_count = min(_MAX_THREAD_COUNT, len(bands) // _MIN_BANDS_PER_THREAD)
    if thread_count < 2:
        return list(map(function, bands))
    # A pool for each call, since a shared one would deadlock in a forked data loader.
    with ThreadPoolExecutor(thread_count, thread_name_prefix="bands") as executor:
        return list(executor.map(function, bands))
