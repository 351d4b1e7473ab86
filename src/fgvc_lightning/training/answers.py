"""Runs a trained model to score or predict. B: batch, N: classes, C: channels.

A model from the `fast` preset first tries cheaper passes of its backbone, the drafts.
A photo whose answer is a close call goes on to the next pass, and at last to float32.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fgvc_lightning.backbones.adapter import Draft
from fgvc_lightning.backbones.frozen import HAS_BFLOAT16
from fgvc_lightning.backbones.kernels import full_precision
from fgvc_lightning.training.familiarity import familiarity
from fgvc_lightning.training.scores import OUTPUT

# The next pass hardly ever overturns a calibrated lead that is larger than these.
_HALF_SIZE_LEAD, _BFLOAT16_LEAD = 2.0, 0.2


class Answers(NamedTuple):
    heads: dict[str, Tensor]  # (B, N) logits
    features: Tensor  # (B, C): the last stage's mean token
    familiarity: Tensor  # (B,), or NaN if the model has no measure of it


def one_pass(model: Any, images: Tensor) -> Answers:
    """Each head's logits, and those of the probe that the model began as."""
    own_forward = type(model).forward.__module__ != "fgvc_lightning.training.classifier"
    with model.backbone.watch() as passes:
        heads = {OUTPUT: model(images)} if own_forward else model.image_logits(images)
    features = passes[0][-1].float().mean(1) if passes else images[:, 0, 0, :0].float()
    if probe := model.record.get("probe"):
        heads["probe"] = F.linear(features, *(part.to(features) for part in probe))
    if known := model.record.get("familiarity"):
        return Answers(heads, features, familiarity(known, features))
    return Answers(heads, features, torch.full_like(features.sum(1), torch.nan))


def answers(model: Any, images: Tensor) -> Answers:
    """The model's answers in float32. None depends on the rest of its batch."""
    with full_precision(model.device):
        return _settle(model, images, _drafts(model))


def _drafts(model: Any) -> list[Draft]:
    if "drafts" not in model.record or model.device.type != "cpu":
        return []
    half = [Draft(True, HAS_BFLOAT16)] if "half_size" in model.record["drafts"] else []
    return half + ([Draft(bfloat16=True)] if HAS_BFLOAT16 else [])


def _settle(model: Any, images: Tensor, drafts: list[Draft]) -> Answers:
    if not drafts:
        return one_pass(model, images)
    draft, *later = drafts
    with model.backbone.drafting(draft):
        heads, features, familiar = one_pass(model, images)
    best, second = (heads[OUTPUT] / model.calibration).topk(2).values.T
    clear = best - second > (_HALF_SIZE_LEAD if draft.half_size else _BFLOAT16_LEAD)
    if draft.half_size:
        # Every photo is less familiar at this size, so one that passes is surely known.
        clear &= familiar >= model.record["familiarity"]["threshold"]
        familiar = familiar + model.record["drafts"]["half_size"]
    if clear.all():
        return Answers(heads, features, familiar)
    again, rows = _settle(model, images[~clear], later), (~clear,)
    return Answers(
        {name: z.index_put(rows, again.heads[name]) for name, z in heads.items()},
        features.index_put(rows, again.features),
        familiar.index_put(rows, again.familiarity),
    )
