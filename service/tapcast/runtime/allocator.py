"""Configure glibc's allocator to return freed memory to the operating system."""

import ctypes
import platform

# Fitting or copying a sensor with many inputs frees arrays of many megabytes. glibc retains them in
# per-thread arenas, which adds over 50% to the sensors' memory usage.
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8  # from malloc.h


def limit_malloc_arenas() -> None:
    """Limit glibc to one arena, as others cannot be trimmed. Call before starting threads."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
