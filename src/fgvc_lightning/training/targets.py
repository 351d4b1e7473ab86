"""Mixup, CutMix, label smoothing and class weights. B: batch, N: classes.

Each turns `(B,)` labels into `(B, N)` weights on the classes. `F.cross_entropy` takes
either, so a method needs no code for them.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms import v2

from fgvc_lightning.errors import require
from fgvc_lightning.training.options import Options


class Targets:
    def __init__(self, options: Options, num_classes: int) -> None:
        self.num_classes, self.smoothing = num_classes, options.label_smoothing
        alphas = {v2.MixUp: options.mixup, v2.CutMix: options.cutmix}
        self.mixes = {mix: alpha for mix, alpha in alphas.items() if alpha}
        self.are_on = bool(self.mixes or self.smoothing or options.class_weights)
        self.weights: Tensor | None = None
        if isinstance(given := options.class_weights, list):
            require(
                len(given) == num_classes
                and all(0 <= w < math.inf for w in given)
                and any(given),
                f"model.class_weights needs {num_classes} numbers of 0 or more, got "
                f"{given}",
            )
            self.weights = torch.tensor(given) / (sum(given) / num_classes)

    def balance(self, labels: Sequence[int]) -> None:
        """Give each class of these training labels the same total weight."""
        counts = torch.as_tensor(labels).bincount(minlength=self.num_classes)
        self.weights = len(labels) / counts.count_nonzero() / counts.clamp_min(1)

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if not self.are_on or labels.dim() > 1:  # They may be weights already.
            return images, labels
        if self.mixes:
            mixes = [
                mix(alpha=a, num_classes=self.num_classes)
                for mix, a in self.mixes.items()
            ]
            mixed, labels = v2.RandomChoice(mixes)(images.float(), labels)
            images = mixed if images.is_floating_point() else mixed.round().byte()
        else:
            labels = F.one_hot(labels, self.num_classes).float()
        weight: Tensor | float = 1.0
        if self.weights is not None:
            self.weights = self.weights.to(labels.device)
            weight = (labels * self.weights).sum(1, keepdim=True)
        return images, weight * (
            (1 - self.smoothing) * labels + self.smoothing / self.num_classes
        )
