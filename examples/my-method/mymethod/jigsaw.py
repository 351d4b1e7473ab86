from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.classification import MulticlassAccuracy

from fgvc_lightning import HERBS


class JigsawHERBS(HERBS):
    """HERBS, which must also name each photo after its quarters have changed places.

    Args:
        jigsaw: The weight of that loss.
    """

    def __init__(self, num_classes: int, jigsaw: float = 0.5, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.loss_weights["jigsaw"] = jigsaw

    def image_losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        terms = super().image_losses(images, labels)
        half = images.shape[-1] // 2
        logits = self(torch.roll(images, (half, half), (2, 3)))
        return {**terms, "jigsaw": F.cross_entropy(logits.float(), labels)}

    def configure_metrics(self) -> dict[str, Metric]:
        return {"top2": MulticlassAccuracy(self.num_classes, top_k=2, average="micro")}
