"""A linear classifier fitted in closed form, for a head to start from.

P: photos, C: channels, N: classes.
"""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.data.samples import Batch
from fgvc_lightning.training.calibration import fit_temperature
from fgvc_lightning.training.scores import gather_photos

# Photos that set the scale of the logits; more would only cost time.
_SCALING_PHOTOS = 4096
_FOLDS = 5


@torch.no_grad()
def stage_means(
    backbone: Backbone, batches: Iterable[Batch], *, progress: bool
) -> tuple[list[Tensor], Tensor]:
    """Each stage's `(P, C)` mean tokens and the `(P,)` labels, from all processes."""
    rows, was_training = [], backbone.training
    backbone.eval()
    for batch in tqdm(batches, "probe", disable=not progress, delay=2, mininterval=1):
        stages = backbone(batch[0].to(backbone.mean.device))
        means = {str(i): stage.float().mean(1).cpu() for i, stage in enumerate(stages)}
        index = {"index": batch.indices} if isinstance(batch, Batch) else {}
        rows.append({"label": batch[1], **index, **means})
    backbone.train(was_training)
    photos = gather_photos(rows)
    return [photos[str(i)] for i in range(len(backbone.shapes))], photos["label"]


class Gaussians(NamedTuple):
    """The classes in standardised features, with one covariance for them all."""

    centre: Tensor  # (C,)
    spread: Tensor  # (C,)
    sizes: Tensor  # (N,)
    means: Tensor  # (N, C)
    covariance: Tensor  # (C, C), float64


def fit_gaussians(features: Tensor, labels: Tensor, num_classes: int) -> Gaussians:
    """Describe the classes of `(P, C)` features.

    The pooled covariance shrinks towards a sphere, the more so the fewer photos there
    are for each channel. Nothing in it is tuned, so it needs no validation photos.
    """
    count, channels = features.shape
    centre, spread = features.mean(0), features.std(0)
    # Otherwise a nearly constant channel would dominate.
    spread = spread + 0.1 * spread.mean() + 1e-6
    standard = (features - centre) / spread
    sizes = labels.bincount(minlength=num_classes)
    sums = standard.new_zeros(num_classes, channels).index_add_(0, labels, standard)
    means = sums / sizes.clamp_min(1)[:, None]
    residuals = standard - means[labels]
    covariance = (residuals.T @ residuals).double() / count
    shrinkage = channels / (channels + 2 * (count - sizes.count_nonzero()))
    sphere = covariance.diag().mean().clamp_min(1e-3) * torch.eye(channels)
    shrunk = (1 - shrinkage) * covariance + shrinkage * sphere
    return Gaussians(centre, spread, sizes, means, shrunk)


@torch.no_grad()
def fit_probe(features: Tensor, labels: Tensor, num_classes: int) -> nn.Linear:
    """Linear discriminant analysis of `(P, C)` features."""
    centre, spread, sizes, means, shrunk = fit_gaussians(features, labels, num_classes)
    count, channels = features.shape
    weight = torch.linalg.solve(shrunk, means.T.double()).T.to(features.dtype)
    bias = ((sizes + 1) / count).log() - (weight * means).sum(1) / 2

    # The raw logits are far too confident, and would leave training no gradient.
    some = torch.linspace(0, count - 1, min(count, _SCALING_PHOTOS)).long()
    logits = ((features[some] - centre) / spread) @ weight.T + bias
    scale = logits.std(1).mean().clamp_min(1e-6)
    scale *= fit_temperature(logits / scale, labels[some])

    probe = nn.utils.skip_init(nn.Linear, channels, num_classes)
    probe.weight.copy_(weight / spread / scale)
    probe.bias.copy_(bias / scale - probe.weight @ centre)
    return probe


@torch.no_grad()
def held_out_temperature(
    features: Tensor, labels: Tensor, num_classes: int, units: Sequence[str]
) -> float | None:
    """The probe's temperature by cross-validation, if any photo can be held out.

    Photos with equal `units` stay in one fold.
    """
    folds = torch.tensor([zlib.crc32(unit.encode()) % _FOLDS for unit in units])
    logits, truths = [], []
    for fold in range(_FOLDS):
        rest = folds != fold
        held = ~rest & torch.isin(labels, labels[rest])
        if held.any() and len(labels[rest].unique()) > 1:
            probe = fit_probe(features[rest], labels[rest], num_classes)
            logits.append(probe(features[held]))
            truths.append(labels[held])
    return fit_temperature(torch.cat(logits), torch.cat(truths)) if logits else None
