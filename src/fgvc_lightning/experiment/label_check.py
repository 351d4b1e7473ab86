"""`fgvc data check --labels`: finds the photos that look like another class.

P: photos, C: channels.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.config.parser import build_data
from fgvc_lightning.data.contact_sheet import Strip, write_sheet
from fgvc_lightning.data.samples import SPLITS, Sample, preview_list
from fgvc_lightning.errors import require
from fgvc_lightning.experiment.build import build_model
from fgvc_lightning.experiment.hardware import (
    device_type,
    mixed_precision,
    precision_of,
)
from fgvc_lightning.files import write_csv
from fgvc_lightning.machine import reuse_freed_memory
from fgvc_lightning.records import RunConfig
from fgvc_lightning.training.label_noise import Suspicion, suspect_labels
from fgvc_lightning.training.probe import stage_means

LISTED_FROM = 0.25
SHOWN, EXAMPLES, SIDE = 200, 3, 140


class Checked(NamedTuple):
    class_names: list[str]
    photos: Sequence[Sample]
    features: Tensor  # (P, C)
    suspicion: Suspicion

    def suspects(self) -> list[int]:
        """Their positions among the photos, the likeliest first."""
        odds = self.suspicion.log_odds
        order = odds.argsort(descending=True, stable=True)
        return order[odds[order].sigmoid() >= LISTED_FROM].tolist()

    def describe(self) -> str:
        odds = self.suspicion.log_odds
        likely = int((odds > 0).sum())
        lines = [
            f"Of {int(odds.isfinite().sum()):,} photos, {likely:,} look more like "
            f"another class than like their own. {len(self.suspects()) - likely:,} "
            "close calls are listed after them."
        ]
        if unjudged := [self.photos[i].name for i in (~odds.isfinite()).nonzero()]:
            lines.append(
                f"Not judged, as their classes have too few other photos "
                f"({len(unjudged):,}): {preview_list(unjudged)}"
            )
        return "\n".join(lines)

    def write(self, table: Path, page: Path, owner: str) -> None:
        names, (suggested, odds) = self.class_names, self.suspicion
        suspects = self.suspects()
        rows = (
            (
                self.photos[i].name,
                names[self.photos[i].label],
                names[suggested[i]],
                round(float(odds[i].sigmoid()), 6),
            )
            for i in suspects
        )
        write_csv(table, ("path", "label", "suggested", "score"), rows, owner)
        trusted = defaultdict(list)
        for i in (~(odds > 0)).nonzero()[:, 0].tolist():
            trusted[self.photos[i].label].append(i)
        strips = [self._strip(i, trusted) for i in suspects[:SHOWN]]
        note = (
            f"{self.describe()} Each row shows a photo, the most similar photos with "
            "its label, and then those of the suggested class. A hard photo can be "
            "here with the right label, so look before you change one."
        )
        write_sheet(page, owner, "Suspect labels", strips, side=SIDE, note=note)

    def _strip(self, i: int, trusted: dict[int, list[int]]) -> Strip:
        names, photo = self.class_names, self.photos[i]
        suggested, odds = (values[i] for values in self.suspicion)
        shown = [("The photo", photo)]
        for role, label in (("Label", photo.label), ("Suggested", int(suggested))):
            others = [other for other in trusted[label] if other != i]
            distances = (self.features[others] - self.features[i]).norm(dim=1)
            nearest = (others[row] for row in distances.argsort()[:EXAMPLES])
            shown += [(f"{role}: {names[label]}", self.photos[n]) for n in nearest]
        heading = (
            f"Labelled {names[photo.label]}, but may be {names[suggested]} "
            f"(score {odds.sigmoid():.2f})"
        )
        return heading, shown


def check_labels(config: RunConfig, unreadable: Collection[str]) -> Checked:
    """Judge every photo by the others. A given test split judges none."""
    data = build_data({**config["data"], "val_fraction": 0.0, "test_fraction": 0.0})
    require(data.num_classes > 1, f"--labels: {data.root} has only one class")
    train, val, test = (
        [photo for photo in data.given[split] if photo.file not in unreadable]
        for split in SPLITS
    )
    photos = train + val + test
    data.use_samples("val", photos)

    device = device_type(config)
    reuse_freed_memory()
    backbone = build_model(config, data).backbone.to(device)
    use_fast_kernels(backbone)
    backbone.remember_in(data.cache_folder)  # Where `fgvc fit` will find them.
    print(f"Reading {len(photos):,} photos with {backbone.key[0]}", file=sys.stderr)
    batches = data.scoring_dataloader("val")
    with mixed_precision(device, precision_of(config)):
        (*_, features), labels = stage_means(backbone, batches, progress=True)
    folds = torch.tensor(data.folds("val"))
    if train or val:
        folds[len(train) + len(val) :] = -1
    found = suspect_labels(features, labels, folds)
    return Checked(data.class_names, photos, features, found)
