"""How much of each map falls on the object, where a dataset has boxes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from scipy import stats
from torch import Tensor
from tqdm import tqdm

from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.samples import Box, Sample
from fgvc_lightning.errors import require
from fgvc_lightning.inference.overlays import explain, unit_range
from fgvc_lightning.inference.photos import OnError, decoded_batches
from fgvc_lightning.inference.predict import Predictor


class Coverage(NamedTuple):
    """One map at one stage. Shares run from 0 to 1, and are means over photos."""

    map: str
    stage: int  # From 1.
    photos: int  # Those on which the map is not empty.
    on_object: float  # The share of a mask's area, or of a map's heat, inside the box.
    chance: float  # The same for tokens picked at random: the box's share of the crop.
    margin: float  # Half the 95% interval of `on_object - chance`, over photos.
    shuffled: float  # The same against every photo's box: what position alone earns.


class _Tally:
    def __init__(self) -> None:
        self.shares: list[list[float]] = []  # On the object, and by chance.
        self.weights = self.inside = torch.zeros(())

    def add(self, grids: Tensor, inside: Tensor) -> None:
        """Count `(B, h, w)` maps, given each token's share inside its photo's box."""
        weights = unit_range(grids)
        totals = weights.sum((1, 2), keepdim=True)
        filled = totals.flatten() > 0
        weights, inside = (weights / totals)[filled], inside[filled]
        shares = (weights * inside).sum((1, 2)), inside.mean((1, 2))
        self.shares += torch.stack(shares, 1).tolist()
        self.weights = self.weights + weights.sum(0)
        self.inside = self.inside + inside.sum(0)

    def finish(self, name: str, stage: int) -> Coverage:
        count = len(self.shares)
        found, chance = torch.tensor(self.shares).T
        margin = stats.t.ppf(0.975, count - 1) * (found - chance).std() / count**0.5
        shuffled = (self.weights * self.inside).sum() / count**2
        shares = found.mean(), chance.mean(), margin, shuffled
        return Coverage(name, stage + 1, count, *map(float, shares))


def object_coverage(
    predictor: Predictor,
    samples: Iterable[Sample],
    *,
    batch_size: int = 16,
    on_error: OnError = None,
) -> list[Coverage]:
    """Measure every map of a model, by stage, on the samples that have a box."""
    boxes = {sample.path: sample.box for sample in samples if sample.box}
    require(len(boxes) > 1, "measuring maps needs two or more photos with boxes")
    tallies: dict[tuple[str, int], _Tally] = defaultdict(_Tally)
    photos = tqdm(boxes, "measuring", unit="photo", delay=2)
    for paths, images in decoded_batches(
        photos, predictor.pixels, batch_size, on_error
    ):
        corners = torch.stack(
            [
                box_in_crop(
                    boxes[path], load_image(path).size, predictor.preprocessing_of(path)
                )
                for path in paths
            ]
        )
        _, maps, _, windows = explain(predictor.model, images)
        start, end = (corner.repeat(1, 2) for corner in windows.chunk(2, 1))
        corners = (corners - start) / (end - start)
        for name, by_stage in maps.items():
            for stage, grids in by_stage.items():
                tallies[name, stage].add(
                    grids, shares_inside(corners, *grids.shape[1:])
                )
    return [t.finish(*key) for key, t in tallies.items() if len(t.shares) > 1]


def box_in_crop(
    box: Box, photo_size: tuple[int, int], preprocessing: Mapping[str, int]
) -> Tensor:
    """A box's left, top, right and bottom, where the model's crop spans 0 to 1."""
    (x, y, box_width, box_height), (width, height) = box, photo_size
    side, resized = preprocessing["image_size"], preprocessing["resize_size"]
    corners = torch.tensor([x, y, x + box_width, y + box_height])
    extent = torch.tensor([width, height - preprocessing["crop_bottom"]] * 2)
    return (corners / extent * resized - round((resized - side) / 2)) / side


def shares_inside(corners: Tensor, rows: int, columns: int) -> Tensor:
    """For `(B, 4)` boxes, the `(B, rows, columns)` share of each token inside."""

    def overlap(start: Tensor, end: Tensor, cells: int) -> Tensor:
        edges = torch.arange(cells)
        reach = (torch.stack([start, end])[..., None] * cells - edges).clamp(0, 1)
        return (reach[1] - reach[0]).clamp(min=0)

    left, top, right, bottom = corners.T
    return (
        overlap(top, bottom, rows)[:, :, None] * overlap(left, right, columns)[:, None]
    )
