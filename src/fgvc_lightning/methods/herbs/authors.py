"""Converts a checkpoint of the HERBS authors' code (chou141253/FGVC-HERBS)."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from fgvc_lightning.backbones.loading import with_current_names
from fgvc_lightning.backbones.names import find_source
from fgvc_lightning.data.decoding import DECODER
from fgvc_lightning.errors import UserError, first_line, require
from fgvc_lightning.methods.herbs.module import HERBS
from fgvc_lightning.training.checkpoint import read_tensors

# Their code builds only this backbone.
BACKBONE = "swin_large_patch4_window12_384.ms_in22k"

_PROJECTION = {"0": "hidden", "2": "output"}
_CLASSIFIER = {"0": "hidden", "1": "norm", "3": "output"}
# Their prefix: our module, the number that they give our first, and its sublayers.
_STAGED = {
    "fpn_down.Proj_layer": ("top_down", 1, _PROJECTION),
    "fpn_down.Up_layer": ("upsample", 2, {}),
    "fpn_up.Proj_layer": ("bottom_up", 1, _PROJECTION),
    "fpn_up.Down_layer": ("downsample", 1, {}),
    "fpn_classifier_down_layer": ("students", 1, _CLASSIFIER),
    "fpn_classifier_up_layer": ("teachers", 1, _CLASSIFIER),
}
_COMBINER = {
    "param_pool0": "to_nodes",
    "conv_q1": "query",
    "conv_k1": "key",
    "adj1": "adjacency",
    "alpha1": "alpha",
    "conv1": "message",
    "batch_norm1": "norm",
    "param_pool1": "to_one",
    "classifier": "output",
}


def import_checkpoint(
    path: Path, class_names: list[str] | None, backbone: str = BACKBONE
) -> HERBS:
    """Build the released code's configuration with the weights in `path`."""
    content = read_tensors(path)
    state = content.get("model") if isinstance(content, dict) else None
    foreign = f"{path} is not a checkpoint of the HERBS authors' code"
    if not isinstance(state, dict) or "combiner.classifier.weight" not in state:
        raise UserError(foreign)
    num_classes, width = state["combiner.classifier.weight"].shape
    class_names = class_names or [str(label) for label in range(num_classes)]
    require(
        len(class_names) == num_classes,
        f"{path} has {num_classes} classes, but {len(class_names)} names were given",
    )
    native = find_source(backbone).pretrained_cfg
    model = HERBS(
        num_classes,
        backbone=backbone,
        image_size=native["input_size"][-1] if native else 384,
        pretrained=False,
        width=width,
        selector="predicted_class",
        output="softmax_sum",
        lambda_r=1.375,
    )
    try:
        _load(model, state)
    except (KeyError, RuntimeError) as error:
        raise UserError(f"{foreign} on {backbone} ({first_line(error)})") from error
    model.record["class_names"] = class_names
    # Their loader resizes to 510 whatever the crop.
    side = model.backbone.image_size
    model.record["preprocessing"] = {
        "image_size": side,
        "resize_size": 510,
        "crop_bottom": 0,
        "decoder": DECODER,
    }
    return model.eval()


def _load(model: HERBS, state: Mapping[str, Tensor]) -> None:
    swin, head = {}, {}
    for key, value in state.items():
        if key.startswith("backbone."):
            swin[key.removeprefix("backbone.")] = value
        else:
            # Their 1 × 1 convolutions are our linear layers.
            head[_head_key(key)] = value.squeeze(-1) if value.dim() == 3 else value
    model.head.load_state_dict(head)
    backbone = model.backbone.model
    swin = with_current_names(backbone, swin)
    backbone.load_state_dict({key: swin[key] for key in backbone.state_dict()})


def _head_key(key: str) -> str:
    if staged := re.fullmatch(r"(.+_layer)(\d)\.(?:(\d)\.)?(\w+)", key):
        prefix, stage, sublayer, tensor = staged.groups()
        module, first, sublayers = _STAGED[prefix]
        inner = [sublayers[sublayer]] if sublayer else []
        return ".".join([module, str(int(stage) - first), *inner, tensor])
    part, *tensor = key.removeprefix("combiner.").split(".")
    return ".".join(["combiner", _COMBINER[part], *tensor])
