"""Where a photo speaks for its class, and where for the runner-up. C: channels."""

import math
from contextlib import ExitStack
from typing import NamedTuple

import torch
import torch.nn.functional as F
from timm.models import Beit, Eva, VisionTransformer
from torch import Tensor, nn
from torchvision.transforms.functional import gaussian_blur

from fgvc_lightning.backbones.kernels import full_precision
from fgvc_lightning.errors import require
from fgvc_lightning.inference.predict import Predictor

_SIDE, _BLUR = 64, 2.5  # Single patches are noisy, so the map is a little smoothed.


class Reason(NamedTuple):
    labels: list[int]  # The predicted class and the runner-up.
    confidences: list[float]  # The probabilities of those two classes.
    evidence: Tensor  # (h, w): above 0 for the first, and below for the second.
    window: Tensor  # (4,): what it covers of the crop; see `Backbone.windows`.


class Reasons:
    """Explains the lead: the predicted class's logit less the runner-up's.

    A token's evidence is its difference from the same token of a blank photo, times
    the lead's gradient. Measured from zero instead, what all tokens share would decide
    the sign.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.model = predictor, predictor.model
        # Otherwise a pass would keep all its activations.
        self.model.requires_grad_(False)
        backbone = self.model.backbone
        self.blocks, self.norms, self.prefix = [], [], 0
        # A class token has gathered the evidence before the last stage, and is added to
        # all of its patches. So a ViT is read inside, in the last third of its blocks.
        if isinstance(vit := backbone.model, VisionTransformer | Eva | Beit):
            vit.set_grad_checkpointing(False)  # It would recompute without our hooks.
            self.blocks = list(vit.blocks)[-max(2, len(vit.blocks) // 3) :]
            self.norms = [m for m in vit.modules() if isinstance(m, nn.LayerNorm)]
            self.prefix = vit.num_prefix_tokens
        side = backbone.image_size
        self.grey = (255 * backbone.mean).round().byte().cpu()
        _, blank = self._forward(self.grey.expand(1, 3, side, side))
        self.blank = [tokens.detach() for tokens in blank]

    @torch.inference_mode(False)
    def __call__(self, pixels: Tensor) -> Reason:
        """Explain one uint8 `(3, H, W)` crop."""
        device = self.predictor.device
        with torch.enable_grad(), full_precision(device):
            logits, layers = self._forward(pixels[None])
            require(
                logits.isfinite().all(),
                f"{self.predictor.checkpoint} gives scores that are not finite: "
                "its training diverged",
            )
            # Stable, so that a tie goes to the first class, as in `predict`.
            shares = (logits.detach() / self.model.calibration).softmax(-1)
            top = shares.argsort(descending=True, stable=True)[:2]
            lead = logits[top[0]] - logits[top[1]]
            gradients = torch.autograd.grad(lead, layers, materialize_grads=True)
            window = self.model.backbone.windows(pixels[None].to(device))[0]
        evidence = torch.zeros(1, 1, _SIDE, _SIDE)
        for tokens, blank, gradient in zip(layers, self.blank, gradients, strict=True):
            parts = ((tokens.detach() - blank) * gradient).sum(-1)[0, self.prefix :]
            # By area, so that a token of a coarse stage is spread over its larger tile.
            grid = parts.view(1, 1, math.isqrt(len(parts)), -1).cpu() * len(parts)
            evidence += F.interpolate(grid, _SIDE, mode="bilinear") / _SIDE**2
        evidence = gaussian_blur(evidence, 15, _BLUR)[0, 0]
        return Reason(top.tolist(), shares[top].tolist(), evidence, window.cpu())

    @torch.inference_mode(False)
    def _forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """One photo's logits, and the `(1, tokens, C)` layers that they came from."""
        inner: list[Tensor] = []

        def keep(_: object, inputs: object, tokens: Tensor) -> None:
            if torch.is_grad_enabled():  # The zoom's glance is not.
                inner.append(tokens.requires_grad_())

        device = self.predictor.device
        with ExitStack() as hooks, torch.enable_grad(), full_precision(device):
            for block in self.blocks:
                hooks.enter_context(block.register_forward_hook(keep))
            for norm in self.norms:
                hooks.enter_context(norm.register_forward_hook(_hold_scale))
            passes = hooks.enter_context(self.model.backbone.watch(grad=True))
            logits = self.model(images.to(device))[0]
        # A method may call its backbone again, on pixels that it has moved.
        return logits, inner[: len(self.blocks)] or passes[0]


def _hold_scale(norm: nn.LayerNorm, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """The same output, with a gradient that takes the norm's divisor as a constant.

    Otherwise a token's gradient is at right angles to it, and its evidence cancels.
    """
    spread = (inputs[0].var(-1, correction=0, keepdim=True) + norm.eps).sqrt()
    scaled = output if norm.bias is None else output - norm.bias
    return output + (spread / spread.detach() - 1) * scaled
