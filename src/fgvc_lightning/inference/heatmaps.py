"""Figures of models' reasons, a row a photo and model, or of the papers' maps.

Those have a row a photo and stage, and a column a map and model.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch.nn.functional as F
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from torch import Tensor

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.inference.overlays import (
    BLUE,
    GRAD_CAM,
    ORANGE,
    crop_to_window,
    explain,
    overlay,
    signed_overlay,
)
from fgvc_lightning.inference.photos import OnError, Photos, each_photo
from fgvc_lightning.inference.predict import Predictor
from fgvc_lightning.inference.reasons import Reasons
from fgvc_lightning.inference.sheet import Panel, Row, Sheet, draw

Stage = int | Literal["last", "all"]
MAX_PANELS = 400
SIMILAR_PHOTOS = 2  # Shown for each class.
_SIGNED = LinearSegmentedColormap.from_list(
    "", np.array([BLUE, [225] * 3, ORANGE]) / 255
)


class Heatmaps:
    """Draws why one model, or several, chose a class and not the runner-up.

    Given `maps` or `stage`, it draws the papers' maps instead.

    Args:
        checkpoints: One checkpoint, or several.
        labels: The models' headings. By default the names of their folders.
        maps: The maps to draw, or "all" for those that all the models have.
        stage: A stage's number from 1, each map's "last" (the default), or "all".
        device: Such as `cpu` or `cuda:1`. By default a GPU, if there is one.
    """

    def __init__(
        self,
        checkpoints: str | Path | Sequence[str | Path],
        *,
        labels: Sequence[str] | None = None,
        maps: str | Sequence[str] | None = None,
        stage: Stage | None = None,
        device: str = "auto",
    ) -> None:
        paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
        self.labels = list(labels or _telling_names(paths))
        require(
            len(self.labels) == len(paths),
            f"there are {len(paths)} checkpoints but {len(self.labels)} labels",
        )
        self.predictors = [Predictor(path, device=device) for path in paths]
        self.draws_reasons = not maps and stage is None
        names = [maps] if isinstance(maps, str) else maps or []
        self.maps = None if not names or "all" in names else names
        self.stage: Stage = "last" if stage is None else stage

    def figure(self, photos: Photos, *, on_error: OnError = None) -> Figure:
        """Draw a photo, or a few below each other, in one figure."""
        whole = Sheet([], [])
        for _, sheet in self.sheets(each_photo(photos), on_error):
            whole = sheet._replace(rows=whole.rows + sheet.rows)
            require(
                sum(len(row.panels) for row in whole.rows) <= MAX_PANELS,
                f"one figure holds at most {MAX_PANELS} panels; choose fewer photos or "
                "maps, or draw a figure for each photo",
            )
        require(whole.rows, "there is no readable photo to draw")
        return draw(whole)

    def sheets(
        self, paths: Iterable[Path], on_error: OnError = None
    ) -> Iterator[tuple[Path, Sheet]]:
        for path in paths:
            try:
                crops = [predictor.pixels(path) for predictor in self.predictors]
            except UserError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                make = self._reasons_sheet if self.draws_reasons else self._maps_sheet
                yield path, make(getattr(path, "name", ""), crops)

    @cached_property
    def _reasons(self) -> list[Reasons]:
        return [Reasons(predictor) for predictor in self.predictors]

    def _reasons_sheet(self, title: str, crops: list[Tensor]) -> Sheet:
        models = zip(self._reasons, crops, self.labels, strict=True)
        rows = [
            _reasons_row(reasons, crop, title)._replace(label=label * (len(crops) > 1))
            for reasons, crop, label in models
        ]
        return Sheet([], rows, ("for the runner-up", _SIGNED, "for the answer"), 200)

    def _maps_sheet(self, title: str, crops: list[Tensor]) -> Sheet:
        pairs = zip(self.predictors, crops, strict=True)
        views = [_View(predictor, crop) for predictor, crop in pairs]
        several = len(views) > 1
        columns = self._columns([view.maps for view in views])
        stages = self._stages([views[model].maps[name] for name, model in columns])
        if isinstance(self.stage, int):
            columns = [(n, m) for n, m in columns if stages[0] in views[m].maps[n]]
        headings = [
            f"{self.labels[model]}\n" * several + _heading(name)
            for name, model in columns
        ]
        caption = "\n".join([title] if several else [title, *views[0].verdicts])
        # Below the photo there may be a free place for its caption.
        firsts = [Panel(crops[0], caption)]
        if len(stages) > 1:
            firsts = [Panel(crops[0]), Panel(None, caption), *[Panel()] * len(stages)]
        rows = []
        for stage, first in zip(stages, firsts, strict=False):
            verdict = several and stage == stages[0]
            panels = [views[m].panel(name, stage, verdict) for name, m in columns]
            label = "" if stage is None else f"Stage {stage + 1}"
            rows.append(Row([first, *panels], label))
        return Sheet(["Photo", *headings], rows)

    def _columns(
        self, maps: list[dict[str, dict[int, Tensor]]]
    ) -> list[tuple[str, int]]:
        """Each column's map and model."""
        known = list({name: None for found in maps for name in found})
        shared = [name for name in known if all(name in found for found in maps)]
        for name in self.maps or ():
            require(name in known, f"there is no map {name}, only {', '.join(known)}")
        return [
            (name, model)
            for name in self.maps or shared
            for model, found in enumerate(maps)
            if name in found
        ]

    def _stages(self, columns: list[dict[int, Tensor]]) -> Sequence[int | None]:
        """Each row's stage, from 0. None stands for each map's last."""
        known = sorted({stage for grids in columns for stage in grids})
        if isinstance(self.stage, str):
            require(self.stage in ("last", "all"), f"there is no stage {self.stage}")
            return known[::-1] if self.stage == "all" else [None]
        numbers = ", ".join(str(stage + 1) for stage in known)
        require(
            self.stage - 1 in known,
            f"these maps have no stage {self.stage}, only {numbers}",
        )
        return [self.stage - 1]


class _View:
    """What one model makes of one photo."""

    def __init__(self, predictor: Predictor, crop: Tensor) -> None:
        images, self.class_names = crop[None], predictor.class_names
        probabilities, self.maps, self.classes, windows = explain(
            predictor.model, images
        )
        self.images = crop_to_window(images, windows)
        top = predictor.likeliest(probabilities[0], 3)
        self.verdicts = [f"{share:.0%} {name}" for name, share in top.items()]

    def panel(self, name: str, stage: int | None, with_verdict: bool) -> Panel:
        stage = max(self.maps[name]) if stage is None else stage
        if stage not in self.maps[name]:
            return Panel()
        caption = self.verdicts[0] if with_verdict else ""
        if name in self.classes:
            caption = self.class_names[int(self.classes[name][stage])]
        grids = self.maps[name][stage]
        return Panel(overlay(self.images, grids)[0], caption)


def _reasons_row(reasons: Reasons, crop: Tensor, photo: str) -> Row:
    """The photo, its evidence, and the most similar training photos of both classes."""
    predictor, (labels, shares, evidence, window) = reasons.predictor, reasons(crop)
    first, second = names = [predictor.class_names[label] for label in labels]
    painted = signed_overlay(crop_to_window(crop[None], window[None])[0], evidence)
    panels = [
        Panel(crop, photo),
        Panel(painted, f"Orange speaks for\n{first}\nBlue speaks for\n{second}"),
    ]
    for label, name, colour in zip(labels, names, (ORANGE, BLUE), strict=True):
        for path in predictor.similar(crop, label, SIMILAR_PHOTOS):
            with suppress(UserError):  # It may have been damaged since the training.
                caption = f"Training photo of\n{name}\n{path.name}"
                panels.append(Panel(_framed(predictor, path, colour), caption))
    title = f"Why {first} ({shares[0]:.0%}) and not {second} ({shares[1]:.0%})?"
    if predictor.is_unknown(crop):
        title += " It may be neither: it is unlike the training photos."
    return Row(panels, title=title)


def _framed(predictor: Predictor, path: Path, colour: Sequence[int]) -> Tensor:
    """A photo as the model reads it, in a frame of its class's colour."""
    images = predictor.pixels(path)[None]
    windows = predictor.model.backbone.windows(images.to(predictor.device)).cpu()
    pixels, edge = crop_to_window(images, windows)[0], 1 + images.shape[-1] // 50
    fill = pixels.new_tensor(colour).view(3, 1, 1)
    # uint8 wraps round, so the photo comes back as it was, and the zeros as `fill`.
    return F.pad(pixels - fill, [edge] * 4) + fill


def _heading(name: str) -> str:
    if name == GRAD_CAM:
        return "Grad-CAM"
    return name.replace("_", " ").capitalize()


def _telling_names(checkpoints: Sequence[str | Path]) -> list[str]:
    """What is left of each path without the start that all share, and `last.ckpt`."""
    paths = [Path(path).absolute() for path in checkpoints]
    paths = [p.parent if p.name == "last.ckpt" else p.with_suffix("") for p in paths]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]
