"""What a model looks at, as grids and as pictures. B: batch, S: tokens, N: classes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from matplotlib import colormaps
from torch import Tensor

from fgvc_lightning.backbones.kernels import full_precision
from fgvc_lightning.backbones.zoom import crop
from fgvc_lightning.training.classifier import Classifier

GRAD_CAM = "grad_cam"
COLOUR_MAP = "turbo"
MASK_COLOUR = (255, 0, 140)
OPACITY = 0.5
ORANGE, BLUE = (255, 110, 0), (0, 120, 255)  # Colour-blind readers tell them apart.


class Explanation(NamedTuple):
    """Maps and classes are by the map's name, then by stage."""

    probabilities: Tensor  # (B, N), calibrated.
    maps: dict[str, dict[int, Tensor]]  # (B, h, w); masks are boolean.
    classes: dict[str, dict[int, Tensor]]  # (B,), where a method gives `NAME_class`.
    windows: (
        Tensor  # (B, 4): what the maps cover of each image; see `Backbone.windows`.
    )


def explain(model: Classifier, images: Tensor) -> Explanation:
    """Give the method's own maps and Grad-CAM for `(B, 3, H, W)` images, on the CPU.

    This is safe in the middle of training: it changes no weight, gradient or mode.
    """
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            full_precision(model.device),
        ):
            images = images.to(model.device)
            windows = model.backbone.windows(images)
            stages, logits, heat = _grad_cam(model, images)
            maps = {**model.maps(stages), GRAD_CAM: {len(stages) - 1: heat}}
    finally:
        for module, training in modes.items():
            module.training = training
    classes = {n: maps.pop(f"{n}_class") for n in list(maps) if f"{n}_class" in maps}
    shapes = model.backbone.shapes
    grids = {
        name: {i: flat.unflatten(1, shapes[i][:2]).cpu() for i, flat in stage.items()}
        for name, stage in maps.items()
    }
    probabilities = (logits / model.calibration).softmax(-1)
    return Explanation(probabilities.cpu(), grids, classes, windows.cpu())


def crop_to_window(images: Tensor, windows: Tensor) -> Tensor:
    """The windows of uint8 `(B, 3, H, W)` images, enlarged to the images' size."""
    return crop(images.cpu().float(), windows, images.shape[-1]).round().byte()


def _grad_cam(model: Classifier, images: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """The stages, the logits, and the `(B, S)` Grad-CAM of the last stage."""
    learning = [p for p in model.backbone.parameters() if p.requires_grad]
    try:
        # Otherwise the pass would keep its activations.
        model.backbone.requires_grad_(False)
        with torch.enable_grad(), model.backbone.watch(grad=True) as passes:
            logits = model(images)
            last = passes[0][-1]
            (gradient,) = torch.autograd.grad(
                logits.amax(-1).sum(), last, materialize_grads=True
            )
    finally:
        for parameter in learning:
            parameter.requires_grad_()
    heat = (gradient.mean(1, keepdim=True) * last).sum(-1).relu()
    return [stage.detach() for stage in passes[0]], logits.detach(), heat


def unit_range(grids: Tensor) -> Tensor:
    """Stretch each of `(B, h, w)` maps to run from 0 to 1. Masks become 0 and 1."""
    if grids.dtype == torch.bool:
        return grids.float()
    above = grids - grids.amin((1, 2), keepdim=True)
    return (above / above.amax((1, 2), keepdim=True)).nan_to_num()


def overlay(images: Tensor, grids: Tensor) -> Tensor:
    """Paint `(B, h, w)` maps or masks on uint8 `(B, 3, H, W)` images."""
    size, levels = images.shape[2:], unit_range(grids)[:, None]
    # On a grey photo, every colour belongs to the map.
    grey = images.cpu().float().mean(1, keepdim=True)
    if grids.dtype == torch.bool:
        opacity = OPACITY * F.interpolate(levels, size, mode="nearest-exact")
        colours = torch.tensor(MASK_COLOUR).view(3, 1, 1)
        return (grey + opacity * (colours - grey)).byte()
    # One bilinear step leaves creases, and a bicubic one invents ripples.
    for step in (2 * grids.shape[-1], 4 * grids.shape[-1], size):
        levels = F.interpolate(levels, step, mode="bilinear")
    heat = unit_range(levels[:, 0])
    rgba = torch.from_numpy(colormaps[COLOUR_MAP](heat.numpy(), bytes=True))
    return (grey + OPACITY * (rgba[..., :3].permute(0, 3, 1, 2) - grey)).byte()


def signed_overlay(pixels: Tensor, grid: Tensor) -> Tensor:
    """Paint an `(h, w)` map on uint8 `(3, H, W)` pixels: + is orange, and - blue."""
    levels = F.interpolate(grid[None, None], pixels.shape[1:], mode="bilinear")[0]
    levels = (levels / levels.abs().max()).nan_to_num()
    grey = 50 + 0.8 * pixels.float().mean(0)  # Paler, so that blue shows on black.
    orange, blue = torch.tensor([ORANGE, BLUE])[..., None, None]
    colours = torch.where(levels > 0, orange, blue)
    return (grey + 0.8 * levels.abs() * (colours - grey)).byte()


def sample_overlays(model: Classifier, images: Tensor) -> dict[str, Tensor]:
    """Paint each map's last stage on uint8 `(B, 3, H, W)` images, by name."""
    _, maps, _, windows = explain(model, images)
    seen = crop_to_window(images, windows)
    return {name: overlay(seen, grids[max(grids)]) for name, grids in maps.items()}
