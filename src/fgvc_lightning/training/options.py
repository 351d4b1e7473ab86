"""The options that every method takes."""

import math
from dataclasses import dataclass
from typing import Literal

from fgvc_lightning.errors import require


@dataclass
class Options:
    """The backbone, the optimiser and the regularisation.

    Args:
        backbone: Name of the timm model that supplies the stages.
        pretrained: Start from the weights that timm lists for the backbone.
        weights: A local file of backbone weights, used instead of a download.
        freeze_backbone: Train only the head.
        finest_stride: Pool finer stages to one token for this many pixels each way.
        zoom: Unless 0, a ViT glances at each image, and then reads a window around
            the object at this many pixels.
        probe: Start the head from a linear probe of the training photos.
        recompute: Recompute the backbone's activations in the backward pass. It saves
            most of their memory, costs time, and changes no result. By default it is
            on where they would not fit.
        compile: Compile the backbone's blocks for training. It takes minutes the
            first time, and on a CPU needs a C++ compiler.
        optimizer: The optimiser.
        lr: Peak learning rate of the backbone; it falls to zero on a cosine.
        head_lr_factor: The head's learning rate as a multiple of `lr`. In SFI-Net it
            applies to the stages' class layers, and in HERBS to what `boosted` names.
        momentum: SGD's momentum, or AdamW's first beta.
        nesterov: Use Nesterov's momentum with SGD.
        weight_decay: Weight decay on every parameter.
        warmup: Share of the steps over which the learning rate rises.
        layer_decay: Each layer of the backbone trains at this share of the next
            one's rate.
        weight_averaging: Unless 0, score and keep a moving average of the weights,
            with this decay a step.
        label_smoothing: Share of each label that is spread over all classes.
        mixup: Unless 0, the alpha of mixup.
        cutmix: Unless 0, the alpha of CutMix. With both, a batch gets one of them.
        class_weights: Each class's weight in the loss, or `balanced`.
        normalized: Float images arrive normalised already, by your own transform.
    """

    backbone: str = "swin_large_patch4_window12_384.ms_in22k"
    pretrained: bool = True
    weights: str | None = None
    freeze_backbone: bool = False
    finest_stride: int = 8
    zoom: int = 0
    probe: bool = False
    recompute: bool | None = None
    compile: bool = False
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: float = 5e-4
    head_lr_factor: float = 1.0
    momentum: float = 0.9
    nesterov: bool = False
    weight_decay: float = 5e-4
    warmup: float = 0.0
    layer_decay: float = 1.0
    weight_averaging: float = 0.0
    label_smoothing: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    class_weights: Literal["balanced"] | list[float] | None = None
    normalized: bool = False

    def __post_init__(self) -> None:
        self.weights = self.weights and str(self.weights)  # A Path would not load.
        shares = (
            "momentum",
            "weight_decay",
            "warmup",
            "weight_averaging",
            "label_smoothing",
        )
        for names, holds, words in (
            (("lr", "head_lr_factor"), lambda x: 0 < x < math.inf, "above 0"),
            (shares, lambda x: 0 <= x < 1, "from 0 to under 1"),
            (("mixup", "cutmix"), lambda x: 0 <= x < math.inf, "0 or more"),
            (("layer_decay",), lambda x: 0 < x <= 1, "above 0 and at most 1"),
        ):
            for name in names:
                value = getattr(self, name)
                require(holds(value), f"model.{name} must be {words}, got {value}")
        require(self.momentum or not self.nesterov, "model.nesterov needs a momentum")
