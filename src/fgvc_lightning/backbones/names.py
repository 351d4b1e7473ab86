"""Resolves the names that timm takes: current ones, old ones and hub addresses."""

import difflib
from typing import Any, NamedTuple

import timm
from timm.models import (
    get_deprecated_models,
    load_model_config_from_hf,
    parse_model_name,
    split_model_name_tag,
)
from timm.models._hub import load_model_config_from_path

from fgvc_lightning.errors import UserError, first_line


class Source(NamedTuple):
    """What it takes to build a model, without a network."""

    architecture: str
    pretrained_cfg: dict[str, Any]
    arguments: dict[str, Any]


# Those of `hf-hub:` and `local-dir:` names, which a checkpoint carries with it.
hub_sources: dict[str, Source] = {}


def find_source(name: str) -> Source:
    try:
        prefix, address = parse_model_name(name)
        if prefix is None:
            return _registered(name)
        if name not in hub_sources:
            load = (
                load_model_config_from_hf
                if prefix == "hf-hub"
                else load_model_config_from_path
            )
            settings, architecture, arguments = load(address)
            kept = {k: v for k, v in settings.items() if not k.startswith("label_")}
            hub_sources[name] = Source(architecture, kept, arguments)
        return hub_sources[name]
    except UserError as error:
        raise UserError(f"model.backbone: {error}") from error
    except KeyError as error:
        raise UserError(f"model.backbone: {name} is not a timm model") from error
    except Exception as error:  # timm and the hub client raise many kinds.
        raise UserError(f"model.backbone {name}: {first_line(error)}") from error


def _registered(name: str) -> Source:
    architecture, tag = split_model_name_tag(name)
    if current := get_deprecated_models().get(architecture):
        architecture, old_tag = split_model_name_tag(current)
        tag = tag or old_tag
    if not timm.is_model(architecture):
        close = difflib.get_close_matches(architecture, timm.list_models(), n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise UserError(f"timm has no model named {name!r}{hint}")
    settings = timm.get_pretrained_cfg(f"{architecture}.{tag}" if tag else architecture)
    return Source(architecture, settings.to_dict() if settings else {}, {})
