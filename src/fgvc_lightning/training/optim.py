"""The optimiser and its schedule."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from timm.optim import param_groups_layer_decay
from torch import nn
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from fgvc_lightning.training.options import Options


def parameter_groups(
    model: nn.Module,
    boosted: Iterable[nn.Parameter],
    layers: nn.Module,
    options: Options,
) -> list[dict[str, Any]]:
    """The `boosted` parameters, the rest, and under `layer_decay` each of `layers`."""
    taken = dict.fromkeys(boosted)
    groups = [{"params": list(taken), "lr": options.lr * options.head_lr_factor}]
    if options.layer_decay < 1:
        for group in param_groups_layer_decay(layers, layer_decay=options.layer_decay):
            taken |= dict.fromkeys(group["params"])
            groups.append(
                {"params": group["params"], "lr": options.lr * group["lr_scale"]}
            )
    rest = [p for p in model.parameters() if p.requires_grad and p not in taken]
    return [*groups, {"params": rest, "lr": options.lr}]


def build_optimizer(
    groups: list[dict[str, Any]], options: Options, *, fused: bool
) -> Optimizer:
    shared: Any = {"weight_decay": options.weight_decay, "fused": fused}
    if options.optimizer == "adamw":
        return AdamW(groups, betas=(options.momentum, 0.999), **shared)
    sgd = SGD(groups, momentum=options.momentum, nesterov=options.nesterov, **shared)
    # If a gradient scaler skips the first step, fused SGD leaves its momentum as
    # uninitialised memory. Zeros give the same first step.
    for group in groups if options.momentum else []:
        for parameter in group["params"]:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def cosine_schedule(optimizer: Optimizer, steps: int, warmup: float) -> LambdaLR:
    """A linear rise, then a cosine fall to zero. Old checkpoints need a LambdaLR."""
    rising = round(warmup * steps)

    def factor(step: int) -> float:
        if step < rising:
            return (step + 1) / rising
        return (1 + math.cos(math.pi * (step - rising) / max(steps - rising, 1))) / 2

    return LambdaLR(optimizer, factor)
