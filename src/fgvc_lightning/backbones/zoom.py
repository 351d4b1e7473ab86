"""A ViT glances at each photo, and then reads a crop around what it attended to.

B: batch, S: patches, C: channels. A window is a left, top, right and bottom, where the
photo spans 0 to 1.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fgvc_lightning.backbones.loading import TimmModel
from fgvc_lightning.backbones.taps import spaced_blocks

GLANCE_PATCHES = 10  # Along each side.
_TAIL = 0.05  # The share of the attention that may lie beyond each side of the object.
_MARGIN = 1.1
_NARROWEST = 0.25


@torch.no_grad()
def find_windows(model: TimmModel, images: Tensor) -> Tensor:
    """The `(B, 4)` windows for normalised `(B, 3, H, W)` images."""
    side = GLANCE_PATCHES * model.patch_embed.patch_size[0]
    small = F.interpolate(images, side, mode="bilinear", antialias=True)
    (tokens,) = _block_outputs(model, small, [len(model.blocks) - 2])
    attention = class_attention(model, tokens)
    # An older torch would reuse these casts of the weights, which have no gradient.
    torch.clear_autocast_cache()
    return windows_around(attention.unflatten(1, (GLANCE_PATCHES, GLANCE_PATCHES)))


def windows_around(attention: Tensor) -> Tensor:
    """Square `(B, 4)` windows inside the photo, around `(B, h, w)` attention.

    They are continuous in the attention, so rounding moves them only a little.
    """
    # Every patch gets some attention, which would stretch each window to the edges.
    weights = (attention - attention.mean((1, 2), keepdim=True) / 4).relu()
    profiles = torch.stack([weights.sum(1), weights.sum(2)], 1)  # Along x and y.
    start, end = (_quantile(profiles, share) for share in (_TAIL, 1 - _TAIL))
    side = (_MARGIN * (end - start).amax(1, keepdim=True)).clamp(_NARROWEST, 1.0)
    corner = ((start + end - side) / 2).clamp(min=0).minimum(1 - side)
    return torch.cat([corner, corner + side], 1)


def crop(images: Tensor, windows: Tensor, side: int) -> Tensor:
    """Resample each float image's window to `side` pixels each way."""
    steps = (torch.arange(side, device=images.device) + 0.5) / side
    points = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    start, end = windows.to(images.dtype)[:, None, None].chunk(2, -1)
    grid = 2 * (start + points * (end - start)) - 1
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def tap_zoomed(
    model: TimmModel, images: Tensor, *, half_size: bool = False
) -> list[Tensor]:
    """As `tap_plain_vit` on each photo's window, with a last stage of 2C channels.

    The further channels hold the last two blocks' patches, weighted by the class
    token's attention. They keep details which that token drops.
    """
    windows, side = find_windows(model, images), model.patch_embed.img_size[0]
    count = model.patch_embed.grid_size[0]
    if half_size:
        images, count = F.avg_pool2d(images, 2), count // 2
        side = count * model.patch_embed.patch_size[0]
    zoomed = crop(images, windows, side)
    depth, first = len(model.blocks), model.num_prefix_tokens
    spaced = spaced_blocks(depth)
    blocks = sorted({*spaced, depth - 2})
    outputs = dict(zip(blocks, _block_outputs(model, zoomed, blocks), strict=True))
    normed = {block: model.norm(tokens) for block, tokens in outputs.items()}
    stages = [normed[block][:, first:] + normed[block][:, :1] for block in spaced]
    patches = (normed[depth - 2] + normed[depth - 1])[:, first:]
    attention = class_attention(model, outputs[depth - 2]).to(patches.dtype)
    attended = (attention[..., None] * patches).sum(1, keepdim=True)
    stages[-1] = torch.cat([stages[-1], attended.expand_as(patches)], -1)
    return [stage.mT.unflatten(2, (count, count)) for stage in stages]


def class_attention(model: TimmModel, tokens: Tensor) -> Tensor:
    """From the last block's input, its class token's `(B, S)` attention to patches."""
    block = model.blocks[-1]
    layer = block.attn
    heads = layer.qkv(block.norm1(tokens)).unflatten(-1, (3, layer.num_heads, -1))
    query = layer.q_norm(heads[:, :1, 0])
    keys = layer.k_norm(heads[:, model.num_prefix_tokens :, 1])
    return ((query.float() * keys).sum(-1) * layer.scale).softmax(1).mean(-1)


def _block_outputs(model: TimmModel, images: Tensor, blocks: list[int]) -> list[Tensor]:
    """These blocks' tokens, the class token first, before the closing norm."""
    outputs = model.forward_intermediates(
        images,
        indices=blocks,
        return_prefix_tokens=True,
        stop_early=True,
        output_fmt="NLC",
        intermediates_only=True,
    )
    return [torch.cat([prefix, patches], 1) for patches, prefix in outputs]


def _quantile(weights: Tensor, share: float) -> Tensor:
    """Where, from 0 to 1 along the last axis, `share` of the weight lies before."""
    weights = weights / weights.sum(-1, keepdim=True) + 1e-4
    before = weights.cumsum(-1) - weights
    return ((share - before) / weights).clamp(0, 1).mean(-1)
