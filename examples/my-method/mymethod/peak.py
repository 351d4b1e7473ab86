from typing import Any

from torch import Tensor, nn

from fgvc_lightning import Classifier


class Peak(Classifier):
    """Classifies from each channel's strongest tokens.

    Args:
        tokens: How many of them are averaged. It becomes `--model.tokens`.
    """

    def __init__(self, num_classes: int, tokens: int = 1, **kwargs: Any) -> None:
        super().__init__(num_classes, **kwargs)
        last = self.backbone.shapes[-1]
        self.tokens = min(tokens, last.tokens)
        self.head = nn.Linear(last.channels, num_classes)

    def head_logits(self, stages: list[Tensor]) -> dict[str, Tensor]:
        return {"output": self.head(stages[-1].topk(self.tokens, 1).values.mean(1))}

    def start_from(self, probes: list[nn.Linear]) -> None:
        self.head.load_state_dict(probes[-1].state_dict())
