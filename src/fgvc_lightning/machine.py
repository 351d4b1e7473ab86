"""What this process may use of the machine, and what it has used."""

import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From malloc.h.


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def cpu_facts() -> dict[str, str]:
    """What Linux says of the first processor, such as its "flags" and "model name"."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().partition("\n\n")[0].splitlines() if path.exists() else []
    return {
        key.strip(): text.strip() for key, _, text in (s.partition(":") for s in lines)
    }


def peak_memory_bytes() -> int:
    import resource  # Unix only, unlike the rest of this module.

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def reuse_freed_memory() -> None:
    """Have glibc keep large blocks for the next step, for the rest of this process.

    By default it returns every large tensor to the kernel, and a step on a CPU then
    spends a quarter of its time on page faults.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
