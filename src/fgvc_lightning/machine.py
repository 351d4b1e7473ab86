"""What this process may use of the machine, and what it has used."""

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_bytes(device: "torch.device", *, sharing: int) -> int:
    """Memory that is free for this process, of `sharing` on the machine."""
    import psutil
    import torch

    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available // sharing


def peak_memory_bytes() -> int:
    import resource  # Unix only, unlike the rest of this module.

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
