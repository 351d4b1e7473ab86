"""The papers' figures: a row a photo and stage, a column a map and model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from matplotlib.figure import Figure
from torch import Tensor

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.inference.overlays import GRAD_CAM, crop_to_window, explain, overlay
from fgvc_lightning.inference.photos import OnError, Photos, each_photo
from fgvc_lightning.inference.predict import Predictor
from fgvc_lightning.inference.sheet import Panel, Sheet, draw

Stage = int | Literal["last", "all"]
MAX_PANELS = 400


class Heatmaps:
    """Draws what one model, or several side by side, looks at.

    Args:
        checkpoints: One checkpoint, or several.
        labels: The models' headings. By default the names of their folders.
        maps: The maps to draw. By default those that all the models have.
        stage: A stage's number from 1, each map's "last", or "all".
        device: Such as `cpu` or `cuda:1`. By default a GPU, if there is one.
    """

    def __init__(
        self,
        checkpoints: str | Path | Sequence[str | Path],
        *,
        labels: Sequence[str] | None = None,
        maps: Sequence[str] | None = None,
        stage: Stage = "last",
        device: str = "auto",
    ) -> None:
        paths = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
        self.labels = list(labels or _telling_names(paths))
        require(
            len(self.labels) == len(paths),
            f"there are {len(paths)} checkpoints but {len(self.labels)} labels",
        )
        self.predictors = [Predictor(path, device=device) for path in paths]
        self.maps, self.stage = maps, stage

    def figure(self, photos: Photos, *, on_error: OnError = None) -> Figure:
        """Draw a photo, or a few below each other, in one figure."""
        whole = Sheet([], [])
        for _, sheet in self.sheets(each_photo(photos), on_error):
            whole = Sheet(sheet.headings, whole.rows + sheet.rows)
            require(
                len(whole.rows) * len(whole.headings) <= MAX_PANELS,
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
                yield path, self._sheet(path.name, crops)

    def _sheet(self, title: str, crops: list[Tensor]) -> Sheet:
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
            rows.append((label, [first, *panels]))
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
