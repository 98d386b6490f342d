"""XLA frees its scratch memory after every step, and on a CPU faulting it in again is slow."""

import ctypes
import importlib.util
import mmap
import os
import platform
import resource

# glibc's numbers for mallopt.
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def tune_for_cpu() -> None:
    """Call it before JAX starts its devices. An accelerator's host is left as it is."""
    import jax

    from roberta_jax.devices.accelerators import has_tpu

    chosen = jax.config.values["jax_platforms"]
    # A GPU needs a plug-in.
    if chosen == "cpu" or not (chosen or has_tpu() or importlib.util.find_spec("jax_plugins")):
        keep_freed_memory()
        # Steps that overlap would each take scratch memory of their own.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


def keep_freed_memory() -> None:
    """One heap, in huge pages, that never shrinks."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option, value in ((_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
        libc.mallopt(option, value)
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return
    # Only addresses are reserved here: a page takes memory once it is used.
    size = ctypes.c_size_t(mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES") // 2)
    libc.valloc.restype = ctypes.c_void_p
    if heap := ctypes.c_void_p(libc.valloc(size)):
        libc.madvise(heap, size, mmap.MADV_HUGEPAGE)
        libc.free(heap)
