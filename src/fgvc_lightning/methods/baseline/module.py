"""The first row of every component table."""

from typing import Any

from torch import Tensor, nn

from fgvc_lightning.backbones.tokens import class_map
from fgvc_lightning.training.classifier import Classifier
from fgvc_lightning.training.scores import OUTPUT


class Baseline(Classifier):
    """Backbone, final norm, mean over tokens and one linear layer."""

    uses_final_norm = True

    def __init__(self, num_classes: int, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        self.head = nn.Linear(self.backbone.shapes[-1].channels, num_classes)
        self.loss_weights = {"classification": 1.0}

    def start_from(self, probes: list[nn.Linear]) -> None:
        self.head.load_state_dict(probes[-1].state_dict())

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        return {OUTPUT: self.head(stages[-1].mean(1))}

    def maps(self, stages: list[Tensor]) -> dict[str, dict[int, Tensor]]:
        class_maps = self.head(stages[-1])
        predicted = class_maps.mean(1).argmax(-1)
        return {"class_map": {len(stages) - 1: class_map(class_maps, predicted)}}
