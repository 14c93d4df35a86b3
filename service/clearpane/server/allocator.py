"""Keeps glibc's allocator from retaining freed memory. With another C library, these functions do nothing."""

import ctypes
import os
import platform

_M_ARENA_MAX = -8  # from malloc.h


def limit_malloc_arenas() -> None:
    """Make new threads share one arena, unless MALLOC_ARENA_MAX is set.

    Otherwise each thread's arena keeps up to 64 MB of the buffers of large images, which no other thread can reuse.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Return the allocator's free pages to the operating system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
