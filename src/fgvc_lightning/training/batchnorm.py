"""Batch statistics over the global batch, so that results ignore the process count."""

from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def share_batch_statistics(model: nn.Module, device: torch.device) -> None:
    """Make every BatchNorm in `model` normalise over all processes."""
    if device.type == "cuda":
        # timm's converter also knows its fused norm-and-activation layers.
        from timm.layers import convert_sync_batchnorm

        for name, child in model.named_children():
            setattr(model, name, convert_sync_batchnorm(child))
        return
    # torch's SyncBatchNorm has no CPU kernels.
    for module in model.modules():
        if isinstance(module, _BatchNorm):
            module.forward = partial(_shared_forward, module)  # type: ignore[method-assign]


class _MeanOverProcesses(torch.autograd.Function):
    @staticmethod
    def forward(_: object, values: Tensor) -> Tensor:
        total = values.clone()
        dist.all_reduce(total)
        return total / dist.get_world_size()

    @staticmethod
    def backward(context: object, gradient: Tensor) -> Tensor:
        return _MeanOverProcesses.forward(context, gradient)


def _shared_forward(norm: _BatchNorm, inputs: Tensor) -> Tensor:
    if not norm.training:
        return type(norm).forward(norm, inputs)
    values = inputs.movedim(1, -1).float()
    others = tuple(range(values.dim() - 1))
    # Training shards are equal in size, so a mean of means is exact.
    mean = _MeanOverProcesses.apply(values.mean(others))
    centred = values - mean
    variance = _MeanOverProcesses.apply(centred.square().mean(others))
    if norm.running_mean is not None and norm.running_var is not None:
        count = dist.get_world_size() * values[..., 0].numel()
        norm.running_mean.lerp_(mean.detach(), norm.momentum or 0.1)
        norm.running_var.lerp_(
            variance.detach() * count / (count - 1), norm.momentum or 0.1
        )
    outputs = centred * (variance + norm.eps).rsqrt()
    if norm.affine:
        outputs = outputs * norm.weight + norm.bias
    outputs = outputs.movedim(-1, 1).to(inputs.dtype)
    # timm's BatchNormAct2d holds dropout and an activation.
    for extra in norm.children():
        outputs = extra(outputs)
    return outputs
