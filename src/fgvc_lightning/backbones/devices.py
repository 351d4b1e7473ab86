"""Finds out whether this build of torch can use this machine's GPU."""

import os
import re
from functools import cache

import torch

from fgvc_lightning.errors import first_line, require


def has_cuda(*, wanted: bool) -> bool:
    """Whether there is a CUDA GPU. One that torch cannot use is refused, or hidden."""
    problem = _problem() if torch.cuda.is_available() else ""
    if problem:
        require(
            not wanted,
            f"torch {torch.__version__} cannot use this GPU: {problem}. Install a "
            "torch that was built for an older CUDA, as docs/clusters.md explains, "
            "or choose the CPU",
        )
        os.environ["CUDA_VISIBLE_DEVICES"] = (
            ""  # Otherwise Lightning would ask the unusable GPU for its random state.
        )
    return torch.cuda.is_available() and not problem


@cache
def _problem() -> str:
    try:
        major, minor = torch.cuda.get_device_capability()
    except RuntimeError as error:  # Lightning's check for CUDA asks only the driver.
        return first_line(error).partition(". ")[0]
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    fits = (
        (int(a), int(b)) <= (major, minor) and (kind == "compute" or int(a) == major)
        for kind, a, b in built
    )
    return (
        ""
        if any(fits) or not built
        else f"it has no code for compute capability {major}.{minor}"
    )
