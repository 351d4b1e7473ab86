"""Where each family of timm models is tapped. Every tap is (B, C, H, W)."""

import inspect
from collections.abc import Callable

from timm.models import SwinTransformer, checkpoint_seq
from torch import Tensor

from fgvc_lightning.backbones.loading import TimmModel

MAX_STAGES = 4
Tap = Callable[[TimmModel, Tensor], list[Tensor]]


def choose_tap(model: TimmModel) -> Tap:
    """Return the function that reads this model's stages."""
    if isinstance(model, SwinTransformer):
        return tap_swin
    strides = {stage["reduction"] for stage in model.feature_info}
    return tap_plain_vit if len(strides) == 1 else tap_pyramid


def tap_swin(model: TimmModel, images: Tensor) -> list[Tensor]:
    """The papers' taps: each stage after the next patch merging, and the last stage.

    timm has since moved the merging to the start of the next stage, so its own
    feature maps have four times the tokens.
    """
    grid, taps = model.patch_embed(images), []
    for stage in model.layers:
        merged = stage.downsample(grid)
        taps.append(merged)
        grid = (
            checkpoint_seq(stage.blocks, merged)
            if stage.grad_checkpointing
            else stage.blocks(merged)
        )
    return [tap.permute(0, 3, 1, 2) for tap in [*taps[1:], grid]]


def tap_plain_vit(model: TimmModel, images: Tensor) -> list[Tensor]:
    """Evenly spaced blocks, normalised, with the class token added to each patch.

    The class token is a ViT's best summary. Added so, it reaches any head that
    averages tokens, and every token keeps its place on the grid.
    """
    blocks = spaced_blocks(len(model.feature_info))
    options = {"indices": blocks, "norm": True, "intermediates_only": True}
    offered = inspect.signature(model.forward_intermediates).parameters
    if (
        getattr(model, "cls_token", None) is None
        or "return_prefix_tokens" not in offered
    ):
        return model.forward_intermediates(images, **options)
    taps = model.forward_intermediates(images, return_prefix_tokens=True, **options)
    return [patches + prefix[:, 0, :, None, None] for patches, prefix in taps]


def spaced_blocks(depth: int) -> list[int]:
    """Which of a plain ViT's blocks end a stage."""
    count = min(MAX_STAGES, depth)
    return [depth * (stage + 1) // count - 1 for stage in range(count)]


def tap_pyramid(model: TimmModel, images: Tensor) -> list[Tensor]:
    """The last stages of a ResNet, a ConvNeXt or any other pyramid."""
    count = min(MAX_STAGES, len(model.feature_info))
    return model.forward_intermediates(images, indices=count, intermediates_only=True)
