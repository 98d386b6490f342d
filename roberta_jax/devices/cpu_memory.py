"""XLA frees its scratch memory after every step, and on a CPU faulting it in again is slow."""

import contextlib
import ctypes
import mmap
import os
import platform
import resource
import threading
from collections.abc import Iterator

# glibc's numbers for mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
_KEEPING = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
# glibc no longer adjusts its thresholds once one has been set. These are where it would end.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 2**16}
# Held by whoever has changed the allocator.
_is_keeping = threading.Lock()


def keep_freed_memory() -> None:
    """For a process of our own: one heap, in huge pages, that never shrinks."""
    if _has_glibc() and _is_keeping.acquire(blocking=False):
        _set({**_KEEPING, _ARENA_MAX: 1})
        _ask_for_huge_pages()


@contextlib.contextmanager
def keeping_freed_memory(is_cpu: bool) -> Iterator[None]:
    """For another program's process, which afterwards gets the memory back. An allocator that its
    environment tunes is left alone."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if is_tuned or not (is_cpu and _has_glibc() and _is_keeping.acquire(blocking=False)):
        yield
        return
    try:
        _set(_KEEPING)
        _ask_for_huge_pages()
        yield
    finally:
        _set(_USUAL)
        ctypes.CDLL(None).malloc_trim(0)
        _is_keeping.release()


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def _set(options: dict[int, int]) -> None:
    for option, value in options.items():
        ctypes.CDLL(None).mallopt(option, value)


def _ask_for_huge_pages() -> None:
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return
    # Only addresses are reserved here: a page takes memory once it is used.
    size = ctypes.c_size_t(mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES") // 2)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    if heap := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(heap - heap % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(heap))
