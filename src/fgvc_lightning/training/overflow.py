"""Lets float16 training pass over a batch that overflowed."""

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class StatisticsGuard:
    """Undoes what such a batch does to BatchNorm; the scaler guards only weights."""

    def __init__(self, model: nn.Module) -> None:
        norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.training]
        both = (s for norm in norms for s in (norm.running_mean, norm.running_var))
        self.statistics = [statistic for statistic in both if statistic is not None]
        self.sound = torch.cat(self.statistics) if self.statistics else None

    def after_batch(self) -> None:
        if self.sound is not None:  # No step here waits for the device.
            now = torch.cat(self.statistics)
            self.sound = torch.where(now.isfinite().all(), now, self.sound)
            sizes = [len(statistic) for statistic in self.statistics]
            torch.split_with_sizes_copy(self.sound, sizes, out=self.statistics)
