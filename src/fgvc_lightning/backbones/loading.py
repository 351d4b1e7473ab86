"""Creates a timm model and gives it its weights."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import timm
from timm.models import ResNet, load_state_dict, register_model
from timm.models.resnet import BasicBlock
from torch import Tensor

from fgvc_lightning.backbones.names import Source, find_source
from fgvc_lightning.errors import UserError, first_line, require
from fgvc_lightning.files import require_sound_zip

# timm models share no base class beyond nn.Module, whose attributes mypy cannot see.
TimmModel = Any
TINY, DRAWN = "tiny_resnet", "tiny_resnet_drawn"
DRAWN_WEIGHTS = Path(__file__).with_name(f"{DRAWN}.safetensors")


@register_model
def tiny_resnet(**_: Any) -> ResNet:
    """A backbone for quick trials. It has no pretrained weights."""
    widths = (16, 32, 48, 64)
    return ResNet(
        BasicBlock,  # type: ignore[arg-type]
        (1, 1, 1, 1),
        channels=widths,
        stem_type="deep",
        stem_width=8,
    )


@register_model
def tiny_resnet_drawn(pretrained: bool = False, **_: Any) -> ResNet:
    """The demo's backbone, pretrained on other drawn birds. It needs no network."""
    model = tiny_resnet()
    model.reset_classifier(0)
    if pretrained:
        _load_file(model, DRAWN, DRAWN_WEIGHTS)
    return model


def create_model(
    name: str,
    image_size: int,
    *,
    pretrained: bool,
    weights: str | None,
    any_size: bool = False,
) -> TimmModel:
    """Build `name` without its classifier, for square images of `image_size`.

    With `any_size`, a ViT takes other sizes as well.
    """
    source = find_source(name)
    require(
        not any_size
        or source.architecture in timm.list_models(module="vision_transformer"),
        f"model.zoom needs a plain ViT such as DINOv2, which {name} is not",
    )
    download = pretrained and weights is None
    options = {**source.arguments, **_size_options(source, image_size, any_size)}
    try:
        settings = dict(source.pretrained_cfg)
        settings |= _stored_weights(settings) if download else {}
        model = timm.create_model(
            source.architecture,
            pretrained=download,
            pretrained_cfg=settings or None,
            **{**options, "num_classes": 0},
        )
    except Exception as error:  # timm and the hub client raise many kinds.
        advice = " Without a network, give model.weights a local file." * download
        raise UserError(
            f"cannot build backbone {name} at size {image_size}: "
            f"{first_line(error)}{advice}"
        ) from error
    if weights is not None:
        _load_file(model, name, Path(weights))
    return model


def describe_weights(name: str, *, pretrained: bool, weights: str | None) -> str:
    """Say where a backbone's first weights came from."""
    if weights is not None:
        return f"file {Path(weights).name}"
    if not pretrained or name == TINY:
        return "random"
    return f"pretrained ({find_source(name).pretrained_cfg.get('tag') or name})"


def with_current_names(
    model: TimmModel, state: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Rename and resize tensors that an older timm or the model's makers saved."""
    family = sys.modules[type(model).__module__]
    convert = getattr(family, "checkpoint_filter_fn", lambda state, _: state)
    return convert(dict(state), model)


def _stored_weights(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Use an earlier download, or try the hub briefly: its client retries long."""
    if not (address := settings.get("hf_hub_id")):
        return {}
    repository, _, revision = address.partition("@")
    name = (
        "model.safetensors"
        if not settings.get("hf_hub_filename")
        else settings["hf_hub_filename"]
    )
    if isinstance(
        path := hub.try_to_load_from_cache(repository, name, revision=revision or None),
        str,
    ):
        return (
            {"file": path, "custom_load": False, "source": ""}
            if name.endswith(".safetensors")
            else {}
        )
    if not hub.constants.HF_HUB_OFFLINE:
        hub.get_session().head(hub.hf_hub_url(repository, name), timeout=10)
    return {}


def _size_options(source: Source, image_size: int, any_size: bool) -> dict[str, Any]:
    native = source.pretrained_cfg
    if any_size:
        return {"img_size": image_size, "dynamic_img_size": True}
    if not native.get("fixed_input_size"):
        return {}
    if tuple(native["input_size"][1:]) == (image_size, image_size):
        return {}
    if source.architecture.startswith("swin"):
        # `img_size` would shrink the windows, and with them the pretrained biases.
        return {"strict_img_size": False}
    return {"img_size": image_size}


def _load_file(model: TimmModel, name: str, path: Path) -> None:
    # timm's own loader passes over keys that do not match once the classifier is
    # gone, so a wrong file would silently leave the weights random.
    require(path.is_file(), f"model.weights: there is no file {path}")
    require_sound_zip(path)
    wrong = f"model.weights: {path} does not hold weights for {name}"
    try:
        state = with_current_names(model, load_state_dict(str(path)))
        missing, unexpected = model.load_state_dict(state, strict=False)
    except Exception as error:  # Each family's converter fails in its own way.
        raise UserError(f"{wrong} ({first_line(error)})") from error
    stray = [key for key in unexpected if not key.startswith(("head", "fc", "classif"))]
    require(
        not missing, f"{wrong}: it lacks {len(missing)} tensors, such as {missing[:1]}"
    )
    require(
        not stray, f"{wrong}: it has {len(stray)} other tensors, such as {stray[:1]}"
    )
