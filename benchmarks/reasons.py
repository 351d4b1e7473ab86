"""Measures whether `fgvc heatmap`'s reasons are faithful, by hiding pixels.

python -m benchmarks.reasons RUN/last.ckpt DATASET --photos 200

A test photo's crop is cut into 20 x 20 cells, and 40 are painted grey. The model
then runs afresh, zoom included, and we record how far its lead over the first run's
runner-up falls. The cells are:

    the map's top       those that speak most for the predicted class
    scattered           drawn at random from the object
    blobs               the map's own blobs, each moved at random within the object
    the map's bottom    those that speak most for the runner-up; the lead should rise

The object is the box, or the whole crop where the dataset has none. A photo whose box
is smaller than the 40 cells is passed over.
"""

import argparse
import time

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage, signal
from tqdm import tqdm

from benchmarks.common import show
from fgvc_lightning import Predictor
from fgvc_lightning.backbones.zoom import crop
from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.inference.coverage import box_in_crop, shares_inside
from fgvc_lightning.inference.predict import MIXED
from fgvc_lightning.inference.reasons import Reasons

CELLS, HIDDEN = 20, 40
TOP, BOTTOM, CONTROLS = "the map's top", "the map's bottom", ("scattered", "blobs")


def cell_scores(evidence: torch.Tensor, window: torch.Tensor) -> np.ndarray:
    """A window's map on the cells of the whole crop. Outside the window it is 0."""
    start, end = window.chunk(2)
    whole = torch.cat([-start, 1 - start]) / (end - start).repeat(2)
    pasted = crop(evidence[None, None], whole[None], 8 * CELLS)
    within = shares_inside(window[None], 8 * CELLS, 8 * CELLS)
    return F.avg_pool2d(pasted * within, 8)[0, 0].numpy()


def highest(scores: np.ndarray) -> np.ndarray:
    ranks = (-scores).argsort(axis=None).argsort()
    return ranks.reshape(scores.shape) < HIDDEN


def moved(mask: np.ndarray, inside: np.ndarray, random) -> np.ndarray:
    """Put each blob, largest first, at any free place most inside the object."""
    labels, _ = ndimage.label(mask)
    blobs = [labels[at] == i for i, at in enumerate(ndimage.find_objects(labels), 1)]
    taken = np.zeros_like(mask)
    for blob in sorted(blobs, key=np.sum, reverse=True):
        fit = signal.correlate2d(np.where(taken, -HIDDEN, inside), blob, "valid")
        y, x = random.choice(np.argwhere(fit == fit.max()))
        taken[y : y + blob.shape[0], x : x + blob.shape[1]] |= blob
    return taken


def object_cells(predictor: Predictor, sample) -> np.ndarray:
    if not sample.box:
        return np.ones((CELLS, CELLS), bool)
    size, sizes = load_image(sample.path).size, predictor.preprocessing_of(sample.path)
    corners = box_in_crop(sample.box, size, sizes)
    return shares_inside(corners[None], CELLS, CELLS)[0].numpy() > 0.5


def falls(reasons: Reasons, pixels, inside: np.ndarray, random) -> dict[str, float]:
    """One photo's lead, its map's seconds, and the lead's fall under each mask."""
    start = time.process_time()
    reason = reasons(pixels)
    seconds = time.process_time() - start
    scores = cell_scores(reason.evidence, reason.window)
    masks = {
        "nothing": np.zeros_like(inside),
        TOP: highest(scores),
        "scattered": highest(inside + random.random(inside.shape)),
        "blobs": moved(highest(scores), inside, random),
        BOTTOM: highest(-scores),
    }
    cells = torch.from_numpy(np.stack([*masks.values()]))[:, None].float()
    hidden = F.interpolate(cells, pixels.shape[1:], mode="nearest-exact").bool()
    shares = reasons.predictor.probabilities(torch.where(hidden, reasons.grey, pixels))
    first, second = shares[:, reason.labels].log().T
    lead, *leads = (first - second).tolist()
    fallen = dict(zip(list(masks)[1:], lead - np.array(leads), strict=True))
    return {"lead": lead, "seconds": seconds, **fallen}


def summary(photos: list[dict[str, float]], random) -> list[dict[str, str]]:
    """Mean falls and their ratios, with 95% intervals from resampling the photos."""
    draws = random.integers(len(photos), size=(10_000, len(photos)))
    found = {name: np.array([photo[name] for photo in photos]) for name in photos[0]}
    rows = []
    for name in (TOP, *CONTROLS, BOTTOM):
        means = found[name][draws].mean(1)
        low, high = np.quantile(means, [0.025, 0.975])
        fall = f"{found[name].mean():.2f} ({low:.2f} to {high:.2f})"
        rows.append({"hidden": name, "the lead falls by": fall})
        if name in CONTROLS:
            # Turned over, because a control's fall may be near 0 or below it.
            ends = np.quantile(means / found[TOP][draws].mean(1), [0.975, 0.025])
            shares = found[name].mean() / found[TOP].mean(), *ends
            ratio, low, high = (1 / x if x > 0 else np.inf for x in shares)
            text = f"{ratio:.1f} ({low:.1f} to {high:.1f})"
            works = np.quantile(found[TOP][draws].mean(1), 0.025) > 0
            rows[-1]["the top's fall over this"] = text if works else "no clear fall"
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkpoint")
    parser.add_argument("dataset")
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument(
        "--precision", choices=MIXED, default="32", help="of the runs on hidden pixels"
    )
    options = parser.parse_args()
    if options.photos < 2:
        parser.error("an interval needs --photos 2 or more")
    predictor = Predictor(options.checkpoint, precision=options.precision)
    reasons, random = Reasons(predictor), np.random.default_rng(0)
    samples, photos, small = read_dataset(options.dataset).splits["test"], [], 0
    with tqdm(total=options.photos, unit="photo", disable=None) as progress:
        for index in random.permutation(len(samples)):
            inside = object_cells(predictor, samples[index])
            if inside.sum() < HIDDEN:
                small += 1
                continue
            pixels = predictor.pixels(samples[index].path)
            photos.append(falls(reasons, pixels, inside, random))
            progress.update()
            if len(photos) == options.photos:
                break
    lead, seconds = (np.mean([p[key] for p in photos]) for key in ("lead", "seconds"))
    show(
        f"{len(photos)} photos ({small} passed over), with a mean lead of {lead:.2f}; "
        f"{seconds:.2f} CPU seconds a map",
        summary(photos, random),
    )


if __name__ == "__main__":
    main()
