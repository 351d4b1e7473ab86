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

# A calibrated lead over the runner-up that bfloat16's rounding hardly ever overturns.
_BFLOAT16_LEAD = 0.2
# Standard deviations of what half the size changes, beyond which an answer stands.
_DEVIATIONS = 2.5


class Answers(NamedTuple):
    heads: dict[str, Tensor]  # (B, N) logits
    features: Tensor  # (B, C): the last stage's mean token


def one_pass(model: Any, images: Tensor) -> Answers:
    """Each head's logits, and those of the probe that the model began as."""
    own_forward = type(model).forward.__module__ != "fgvc_lightning.training.classifier"
    with model.backbone.watch() as passes:
        heads = {OUTPUT: model(images)} if own_forward else model.image_logits(images)
    features = passes[0][-1].float().mean(1) if passes else images[:, 0, 0, :0].float()
    if probe := model.record.get("probe"):
        heads["probe"] = F.linear(features, *(part.to(features) for part in probe))
    return Answers(heads, features)


def answers(model: Any, images: Tensor) -> Answers:
    """The model's answers in float32. None depends on the rest of its batch."""
    with full_precision(model.device):
        return _settle(model, images, _drafts(model))


def half_size_margins(model: Any, batches: list[Tensor]) -> list[float]:
    """How far a pass at half the size may move a lead, and a familiarity."""
    changes = []
    for images in batches:
        passes = []
        for half_size in (True, False):
            draft = Draft(half_size, images.is_cpu and HAS_BFLOAT16)
            with full_precision(model.device), model.backbone.drafting(draft):
                passes.append(one_pass(model, images))
        small, whole = passes
        rivals = small.heads[OUTPUT].topk(2).indices
        moved = (small.heads[OUTPUT] - whole.heads[OUTPUT]).gather(1, rivals)
        drift = _from_threshold(model, small) - _from_threshold(model, whole)
        changes.append(torch.stack([moved.diff()[:, 0] / model.calibration, drift], 1))
    return (_DEVIATIONS * torch.cat(changes).std(0)).tolist()


def _drafts(model: Any) -> list[tuple[Draft, float, float]]:
    """Each with the least lead, and distance from `unknown`, at which it is trusted."""
    margins = model.record.get("drafts")
    if margins is None or model.device.type != "cpu":
        return []
    half = [(Draft(True, HAS_BFLOAT16), margins[0], margins[1])] if margins else []
    return half + ([(Draft(bfloat16=True), _BFLOAT16_LEAD, 0)] if HAS_BFLOAT16 else [])


def _settle(
    model: Any, images: Tensor, drafts: list[tuple[Draft, float, float]]
) -> Answers:
    if not drafts:
        return one_pass(model, images)
    (draft, lead, distance), *later = drafts
    with model.backbone.drafting(draft):
        found = one_pass(model, images)
    best, second = (found.heads[OUTPUT] / model.calibration).topk(2).values.T
    close = ~(best - second > lead) | (_from_threshold(model, found).abs() < distance)
    if not close.any():
        return found
    again, rows = _settle(model, images[close], later), (close,)
    return Answers(
        {k: v.index_put(rows, again.heads[k]) for k, v in found.heads.items()},
        found.features.index_put(rows, again.features),
    )


def _from_threshold(model: Any, found: Answers) -> Tensor:
    if known := model.record.get("familiarity"):
        return familiarity(known, found.features) - known["threshold"]
    return found.features.new_zeros(len(found.features))
