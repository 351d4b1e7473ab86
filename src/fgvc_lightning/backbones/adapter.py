"""Images in, one grid of tokens a stage out. B: batch, S: tokens, C: channels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from timm.data import resolve_model_data_config
from timm.layers import DropPath
from torch import Tensor, nn

from fgvc_lightning import code_version
from fgvc_lightning.backbones.casts import autocast_dtype
from fgvc_lightning.backbones.frozen import use_frozen_blocks
from fgvc_lightning.backbones.kernels import share_drop_path_code
from fgvc_lightning.backbones.loading import TimmModel, create_model
from fgvc_lightning.backbones.store import StageStore
from fgvc_lightning.backbones.taps import choose_tap
from fgvc_lightning.backbones.tracing import layouts, trace
from fgvc_lightning.backbones.zoom import find_windows, tap_zoomed
from fgvc_lightning.errors import UserError, first_line, require

# The limit counts the activations of all layers. More would overflow the CPU's cache.
_CPU_PART_BYTES = 2**31


class Draft(NamedTuple):
    """A cheaper pass of a frozen backbone, whose stages have the usual shapes."""

    half_size: bool = False  # Read the window at half the zoom.
    bfloat16: bool = False


class Backbone(nn.Module):
    """A timm model as a list of `(B, S, C)` stages, finest first, in raster order.

    Args:
        name: A timm model, such as `resnet50.a1_in1k`.
        image_size: Side of the square input.
        pretrained: Download the weights that timm lists for `name`.
        weights: A local weights file to load instead.
        frozen: Train nothing, and keep batch statistics and dropout still.
        final_norm: Pass the last stage through the model's closing LayerNorm.
        finest_stride: Finer stages are pooled to it, which bounds layers that mix
            tokens.
        zoom: Unless 0, a ViT reads a window around the object at this many pixels.
        normalized: Float images arrive normalised already.
    """

    mean: Tensor
    std: Tensor

    @torch.inference_mode(False)  # The trace needs autograd.
    def __init__(
        self,
        name: str,
        image_size: int,
        *,
        pretrained: bool = True,
        weights: str | None = None,
        frozen: bool = False,
        final_norm: bool = False,
        finest_stride: int = 8,
        zoom: int = 0,
        normalized: bool = False,
    ) -> None:
        super().__init__()
        require(
            1 <= finest_stride <= image_size,
            f"model.finest_stride must be from 1 to {image_size}, got {finest_stride}",
        )
        require(
            not zoom or image_size / 2 <= zoom <= 2 * image_size,
            f"model.zoom must be 0, or from half to twice data.image_size "
            f"({image_size}), got {zoom}",
        )
        self.image_size, self.frozen = image_size, frozen
        self.finest_stride, self.zoom = finest_stride, zoom
        self.key = (name, image_size, finest_stride, zoom)
        self.normalized = normalized
        self.store: StageStore | None = None
        self.draft = Draft()
        self.model: TimmModel = create_model(
            name,
            zoom or image_size,
            pretrained=pretrained,
            weights=weights,
            any_size=bool(zoom),
        )
        require(
            not zoom or self.model.cls_token is not None,
            f"model.zoom follows a class token, and {name} has none",
        )
        require(
            hasattr(self.model, "forward_intermediates")
            and len(getattr(self.model, "feature_info", [])) > 1,
            f"backbone {name} cannot be used: timm exposes no stages of it",
        )
        self.model.to(memory_format=torch.channels_last)
        self.tap = tap_zoomed if zoom else choose_tap(self.model)
        self.final_norm: nn.Module = nn.Identity()
        statistics = resolve_model_data_config(self.model)
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(statistics[key]).view(-1, 1, 1))

        if self.key not in layouts:
            try:
                layouts[self.key] = trace(self.model, self._grids, image_size)
            except Exception as error:  # timm checks sizes by bare asserts, if at all.
                raise UserError(
                    f"backbone {name} does not work at size {zoom or image_size}: "
                    f"{first_line(error)}"
                ) from error
        self.layout = layouts[self.key]
        self.shapes, unused, self.activation_bytes = self.layout
        if final_norm:
            self._adopt_final_norm(unused)
        self._remove(unused)
        self.requires_grad_(not frozen)
        if frozen:
            use_frozen_blocks(self.model)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map `(B, 3, H, W)` images, uint8 or floats from 0 to 1, to the stages."""
        side = self.image_size
        if images.shape[1:] != (3, side, side):
            raise UserError(
                f"this model takes (B, 3, {side}, {side}) images, "
                f"got {tuple(images.shape)}"
            )
        if images.is_floating_point() and not self.normalized:
            low, high = map(float, images.detach().aminmax())
            require(
                not (low < -0.25 or high > 1.25) or not math.isfinite(high - low),
                f"these images run from {low:.3g} to {high:.3g}, but this model takes "
                "uint8, or floats from 0 to 1, and normalises them itself. If they "
                "are normalised already, build it with normalized=True "
                "(--model.normalized true)",
            )
        if self.draft.bfloat16:
            with torch.autocast(images.device.type, torch.bfloat16):
                *early, last = (stage.float() for stage in self._stages(images))
        else:
            *early, last = self._stages(images)
        return [*early, self.final_norm(last)]

    @contextmanager
    def drafting(self, draft: Draft) -> Iterator[None]:
        self.draft = draft
        try:
            yield
        finally:
            self.draft = Draft()

    @contextmanager
    def watch(self, *, grad: bool = False) -> Iterator[list[list[Tensor]]]:
        """Collect the stages of each pass in the block; `grad` makes them need one."""
        passes: list[list[Tensor]] = []

        def collect(_: nn.Module, inputs: object, stages: list[Tensor]) -> None:
            passes.append([s.requires_grad_() for s in stages] if grad else stages)

        with self.register_forward_hook(collect):
            yield passes

    def windows(self, images: Tensor) -> Tensor:
        """The `(B, 4)` left, top, right and bottom, from 0 to 1, that stages cover."""
        if self.zoom:
            return find_windows(self.model, self._normalised(images))
        return self.mean.new_tensor([0, 0, 1, 1]).expand(len(images), -1)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def recompute_activations(self) -> None:
        """Keep only each block's input for the backward pass."""
        # A second pass would count each batch twice in the running statistics.
        require(
            not any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules()),
            "model.recompute needs a backbone without BatchNorm",
        )
        try:
            self.model.set_grad_checkpointing()
        except (AssertionError, AttributeError, NotImplementedError) as error:
            raise UserError(
                "model.recompute: timm lacks it for this backbone"
            ) from error

    def recompute_if_short(self, photos: int, *, mixed: bool, free_bytes: int) -> None:
        """Recompute if a step on this many photos, with a usual head, would not fit."""
        trained = sum(p.nbytes for p in self.parameters() if p.requires_grad)
        activations = photos * self.activation_bytes * (0.6 if mixed else 1)
        if not self.frozen and 1.3 * (activations + 3 * trained) > free_bytes:
            with suppress(UserError):  # Some backbones cannot, and may still fit.
                self.recompute_activations()

    def compile_blocks(self) -> None:
        """Compile each kind of repeated block once, which is quicker than the whole."""
        lists = (nn.Sequential, nn.ModuleList)
        blocks = [
            block
            for name, module in self.model.named_modules()
            if isinstance(module, lists) and name.endswith("blocks")
            for block in module
        ]
        require(blocks, f"model.compile: {self.key[0]} has no repeated blocks")
        # Swin needs more than torch's 8 compiled variants for its stages, shifts and
        # modes.
        torch._dynamo.config.recompile_limit = 64
        drops = any(isinstance(layer, DropPath) for layer in self.modules())
        for block in blocks:
            if drops:
                share_drop_path_code(block)
                block.to(self.mean.device).train(self.training)
            block.compile(dynamic=False)

    def remember_in(self, cache: Path | None, memory: int = 0) -> None:
        """Keep a frozen backbone's stages in this cache folder, or with None stop."""
        shapes = [(shape.tokens, shape.channels) for shape in self.shapes]
        self.store = None
        if cache is not None:
            # A user may subclass this, replace its tap, or register their own layers.
            makers = {type(m).__module__ for m in self.modules()} | {
                self.tap.__module__
            }
            own = [
                m for m in sorted(makers) if m.split(".")[0] not in ("timm", "torch")
            ]
            code = code_version.versions(own, ["backbones"])
            facts = (self.key, code, self.mean.tolist(), self.std.tolist())
            self.store = StageStore(cache, self.model, repr(facts), shapes, memory)

    def _stages(self, images: Tensor) -> list[Tensor]:
        if self.store:
            variant = " half" if self.draft.half_size else ""
            return self.store.recall(
                images, self._tokens_in_parts, self._dtype(images), variant
            )
        return (self._tokens_in_parts if any(self.draft) else self._tokens)(images)

    def _tokens(self, images: Tensor) -> list[Tensor]:
        stages = [grid.flatten(2).transpose(1, 2) for grid in self._grids(images)]
        if self.frozen and torch.is_autocast_enabled(images.device.type):
            return [stage.to(self._dtype(images)) for stage in stages]
        return stages

    def _tokens_in_parts(self, images: Tensor) -> list[Tensor]:
        photos = max(1, _CPU_PART_BYTES // self.activation_bytes)
        parts = images.split(photos) if images.is_cpu else [images]
        stages = zip(*map(self._tokens, parts), strict=True)
        return [torch.cat(stage) for stage in stages]

    def _dtype(self, images: Tensor) -> torch.dtype:
        return autocast_dtype(images) or self.mean.dtype

    def _normalised(self, images: Tensor) -> Tensor:
        if self.normalized and images.is_floating_point():
            return images
        peak = 255 if images.dtype == torch.uint8 else 1
        return (images - peak * self.mean) / (peak * self.std)

    def _grids(self, images: Tensor) -> list[Tensor]:
        if self.draft.half_size:
            taps = tap_zoomed(self.model, self._normalised(images), half_size=True)
            return [
                F.adaptive_avg_pool2d(grid, (shape.height, shape.width))
                for grid, shape in zip(taps, self.shapes, strict=True)
            ]
        grids = []
        for grid in self.tap(self.model, self._normalised(images)):
            factor = round(self.finest_stride * grid.shape[-1] / self.image_size)
            too_fine = factor > 1
            grids.append(
                F.avg_pool2d(grid, factor, ceil_mode=True) if too_fine else grid
            )
        return grids

    def _adopt_final_norm(self, unused: set[str]) -> None:
        for path in ("norm", "head.norm", "fc_norm"):
            if {f"{path}.weight", f"{path}.bias"} <= unused:
                norm = self.model.get_submodule(path)
                channels = (self.shapes[-1].channels,)
                if isinstance(norm, nn.LayerNorm) and norm.weight.shape == channels:
                    self.final_norm = nn.LayerNorm(channels, eps=norm.eps)
                    self.final_norm.weight, self.final_norm.bias = (
                        norm.weight,
                        norm.bias,
                    )
                    return

    def _remove(self, parameters: set[str]) -> None:
        """Keep parameters that no tap depends on out of training; DDP refuses them."""
        for path in sorted(parameters):
            owner, _, key = path.rpartition(".")
            module = self.model.get_submodule(owner)
            value = getattr(module, key).detach()
            delattr(module, key)
            module.register_buffer(key, value, persistent=False)
