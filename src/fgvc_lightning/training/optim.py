"""The optimiser and its schedule."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from fgvc_lightning.errors import require


@dataclass(frozen=True)
class Optimisation:
    """The settings that `Classifier` documents under the same names."""

    optimizer: Literal["sgd", "adamw"]
    lr: float
    head_lr_factor: float
    momentum: float
    nesterov: bool
    weight_decay: float
    warmup: float

    def __post_init__(self) -> None:
        for name in ("lr", "head_lr_factor"):
            value = getattr(self, name)
            require(0 < value < math.inf, f"model.{name} must be above 0, got {value}")
        for name in ("momentum", "weight_decay", "warmup"):
            value = getattr(self, name)
            require(
                0 <= value < 1, f"model.{name} must be from 0 to under 1, got {value}"
            )
        require(self.momentum or not self.nesterov, "model.nesterov needs a momentum")

    def build(
        self,
        parameters: Iterable[nn.Parameter],
        boosted: Iterable[nn.Parameter],
        *,
        fused: bool,
    ) -> Optimizer:
        fast = dict.fromkeys(boosted)
        rest = [p for p in parameters if p.requires_grad and p not in fast]
        groups = [
            {"params": list(fast), "lr": self.lr * self.head_lr_factor},
            {"params": rest, "lr": self.lr},
        ]
        if self.optimizer == "adamw":
            betas = (self.momentum, 0.999)
            return AdamW(
                groups, betas=betas, weight_decay=self.weight_decay, fused=fused
            )
        sgd = SGD(
            groups,
            momentum=self.momentum,
            nesterov=self.nesterov,
            weight_decay=self.weight_decay,
            fused=fused,
        )
        # If a gradient scaler skips the first step, fused SGD leaves its momentum as
        # uninitialised memory. Zeros give the same first step.
        for parameter in [*fast, *rest] if self.momentum else []:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd

    def schedule(self, optimizer: Optimizer, steps: int) -> LambdaLR:
        """A linear rise over the warm-up, then a cosine fall to zero."""
        rising = round(self.warmup * steps)

        def factor(step: int) -> float:
            if step < rising:
                return (step + 1) / rising
            return (
                1 + math.cos(math.pi * (step - rising) / max(steps - rising, 1))
            ) / 2

        return LambdaLR(optimizer, factor)
