import platform
import subprocess
import sys

import pytest

PROGRAM = """
import contextlib, psutil
from roberta_jax.devices.cpu_memory import keeping_freed_memory

def mebibytes(kind):
    return getattr(psutil.Process().memory_info(), kind) >> 20

before, addresses = mebibytes("rss"), mebibytes("vms")
for _ in range(3):
    with contextlib.suppress(KeyError), keeping_freed_memory(True):
        with keeping_freed_memory(True):
            len(b"x" * 2**27)
        kept = mebibytes("rss") - before
        raise KeyError
len(b"x" * 2**27)
print(kept, mebibytes("rss") - before, mebibytes("vms") - addresses)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are left alone.")
@pytest.mark.parametrize("is_tuned", [False, True])
def test_freed_memory_is_kept_only_until_the_outer_block_ends(is_tuned, monkeypatch):
    if is_tuned:
        monkeypatch.setenv("MALLOC_ARENA_MAX", "2")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM])
    kept, left, addresses = map(int, printed.split())
    assert (kept > 120) != is_tuned and left < 16 and addresses < 256
