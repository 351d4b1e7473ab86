from typing import Any

import torch
from pytorch_lightning import Callback
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm


class OverflowGuard(Callback):
    """Undoes what an overflow in float16 does to BatchNorm; a scaler guards weights."""

    def on_train_epoch_start(self, trainer: Any, model: Any) -> None:
        self._statistics: list[Tensor] = []
        if getattr(trainer.precision_plugin, "scaler", None) is not None:
            norms = [
                m for m in model.modules() if isinstance(m, _BatchNorm) and m.training
            ]
            both = (s for norm in norms for s in (norm.running_mean, norm.running_var))
            self._statistics = [
                statistic for statistic in both if statistic is not None
            ]
        if self._statistics:
            self._sound = torch.cat(self._statistics)

    def on_train_batch_end(self, *_: Any) -> None:
        if self._statistics:  # No step here waits for the device.
            now = torch.cat(self._statistics)
            self._sound = torch.where(now.isfinite().all(), now, self._sound)
            sizes = [len(statistic) for statistic in self._statistics]
            torch.split_with_sizes_copy(self._sound, sizes, out=self._statistics)
