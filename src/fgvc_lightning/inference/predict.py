"""Names the class of each photo, from a checkpoint alone."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fgvc_lightning.backbones.devices import has_cuda
from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.data.benchmarks import AIRCRAFT_BANNER
from fgvc_lightning.data.decoding import DECODER
from fgvc_lightning.data.transforms import (
    Resizing,
    centre_crop,
    default_resize_size,
    evaluation_pixels,
    resize,
)
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.inference.photos import (
    OnError,
    Photos,
    Picture,
    as_photo,
    decoded_batches,
    each_photo,
)
from fgvc_lightning.training.answers import answers, one_pass
from fgvc_lightning.training.loading import load_model
from fgvc_lightning.training.scores import OUTPUT

MIXED = {
    "auto": None,
    "32": None,
    "bf16-mixed": torch.bfloat16,
    "16-mixed": torch.float16,
}


@dataclass(frozen=True)
class Prediction:
    """One photo's answer. It unpacks as `path, predicted, confidence, top`."""

    path: Path | None  # None for a picture that was given in memory.
    predicted: str
    confidence: float
    top: dict[str, float]  # The likeliest classes with their probabilities, best first.
    # Near 0 for a photo like the training photos, and far below for one unlike them.
    # Both are None if the run had no photos to set the threshold on.
    familiarity: float | None = None
    unknown: bool | None = None

    def __getitem__(self, key: Any) -> Any:
        return (self.path, self.predicted, self.confidence, self.top)[key]


class _Found(NamedTuple):
    probabilities: Tensor  # (B, N)
    features: Tensor  # (B, C)
    familiarity: Tensor  # (B,)


class Predictor:
    """A trained model with its class names and preprocessing.

    Args:
        checkpoint: A run's `last.ckpt`.
        device: Such as `cpu` or `cuda:1`. By default a GPU, if there is one.
        precision: `auto` repeats `fgvc test`. `32` reads every photo in float32 at
            full size. `bf16-mixed` and `16-mixed` are faster than that on hardware
            with units for them, and may change a close call.
    """

    def __init__(
        self, checkpoint: str | Path, *, device: str = "auto", precision: str = "auto"
    ) -> None:
        require(
            str(precision) in MIXED,
            f"precision must be one of {', '.join(MIXED)}, got {precision}",
        )
        self.checkpoint, self.device = Path(checkpoint), _device(device)
        self.mixed = MIXED[str(precision)]
        self.model = load_model(checkpoint).to(self.device)
        use_fast_kernels(self.model)
        if precision != "auto":
            self.model.record.pop("drafts", None)
        self._last: tuple[Tensor, _Found] | None = None
        self.class_names = self.model.class_names
        size = self.model.backbone.image_size
        self.preprocessing: dict[str, int] = {
            "image_size": size,
            "resize_size": default_resize_size(size),
            "crop_bottom": 0,
            "decoder": DECODER,
            **self.model.record.get("preprocessing", {}),
        }

    @property
    def is_calibrated(self) -> bool:
        """Whether training had validation photos to fit the confidences to."""
        return float(self.model.calibration) != 1

    @property
    def threshold(self) -> float | None:
        """The familiarity below which a photo is unknown, if the model has one."""
        known = self.model.record.get("familiarity")
        return float(known["threshold"]) if known else None

    def pixels(self, photo: str | Path | Picture) -> Tensor:
        """The uint8 `(3, H, W)` crop of a photo that the model sees."""
        if isinstance(photo, str | os.PathLike):
            return evaluation_pixels(photo, **self.preprocessing_of(photo))
        sizes = self.preprocessing
        resized = resize(as_photo(photo, sizes["decoder"]), sizes["resize_size"])
        return centre_crop(resized, sizes["image_size"])

    def preprocessing_of(self, path: str | Path) -> dict[str, int]:
        """`preprocessing`, which also cuts the banner off FGVC-Aircraft's files."""
        resizing = {k: v for k, v in self.preprocessing.items() if k != "image_size"}
        root = self.model.record.get("banner_root")
        mirrored = root and Path(path).absolute().is_relative_to(root)
        rows = AIRCRAFT_BANNER if mirrored else Resizing(**resizing).banner(path)
        return {**self.preprocessing, "crop_bottom": rows}

    def probabilities(self, images: Tensor) -> Tensor:
        """Map `(B, 3, H, W)` crops to `(B, N)` probabilities, on the CPU."""
        return self._answers(images).probabilities

    def is_unknown(self, pixels: Tensor) -> bool:
        """Whether `predict` would flag this crop."""
        return bool(self._flag(float(self._answer(pixels).familiarity)))

    def similar(self, pixels: Tensor, label: int, count: int) -> list[Path]:
        """A class's training photos that are most like this crop, if still on disk."""
        if not (examples := self.model.record.get("examples")):
            return []
        rows = (examples["labels"] == label).nonzero()[:, 0]
        candidates = examples["features"][rows].float()
        distances = (candidates - self._answer(pixels).features).norm(dim=1)
        files = (Path(examples["files"][row]) for row in rows[distances.argsort()])
        return list(islice(filter(os.path.isfile, files), count))

    def predict(
        self,
        photos: Photos,
        *,
        top_k: int = 5,
        batch_size: int = 16,
        on_error: OnError = None,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each photo, in order, holding a few batches at most.

        Args:
            photos: A file, a folder with its subfolders, a PIL image, an RGB array or
                tensor, or several of these.
            top_k: How many classes `Prediction.top` lists, if the model has as many.
            batch_size: Photos in one pass of the model.
            on_error: Is given the error of each unreadable photo, which is then left
                out. Without it the first such photo raises `UserError`.
        """
        require(top_k >= 1, f"top_k must be at least 1, got {top_k}")
        require(batch_size >= 1, f"batch_size must be at least 1, got {batch_size}")
        batches = decoded_batches(each_photo(photos), self.pixels, batch_size, on_error)
        for paths, images in batches:
            probabilities, _, familiarity = self._answers(images)
            rows = zip(paths, probabilities, familiarity.tolist(), strict=True)
            for path, scores, familiar in rows:
                top, unknown = self.likeliest(scores, top_k), self._flag(familiar)
                novelty = (None if unknown is None else familiar, unknown)
                yield Prediction(path, *next(iter(top.items())), top, *novelty)

    def likeliest(self, probabilities: Tensor, count: int) -> dict[str, float]:
        """Name the best of one photo's `(N,)` probabilities."""
        # Stable, so that a tie goes to the first class, as in `fgvc test`.
        scores, labels = probabilities.sort(descending=True, stable=True)
        names = (self.class_names[label] for label in labels[:count].tolist())
        return dict(zip(names, scores[:count].tolist(), strict=True))

    def _flag(self, familiarity: float) -> bool | None:
        return None if self.threshold is None else not familiarity >= self.threshold

    def _answer(self, pixels: Tensor) -> _Found:
        # A figure asks about one crop several times.
        if not (self._last and torch.equal(self._last[0], pixels)):
            self._last = pixels.clone(), self._answers(pixels[None])
        return self._last[1]

    @torch.inference_mode()
    def _answers(self, images: Tensor) -> _Found:
        model, images = self.model, images.to(self.device)
        if self.mixed:
            with torch.autocast(self.device.type, self.mixed):
                heads, *rest = one_pass(model, images)
        else:
            heads, *rest = answers(model, images)
        probabilities = (heads[OUTPUT].float() / model.calibration).softmax(-1).cpu()
        require(
            probabilities.isfinite().all(),
            f"{self.checkpoint} gives scores that are not finite: "
            + ("use precision 32" if self.mixed else "its training diverged"),
        )
        return _Found(probabilities, *(part.float().cpu() for part in rest))


def _device(name: str) -> torch.device:
    has_cuda(wanted=name != "cpu")
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return gpu or torch.device("cpu")
    count = torch.accelerator.device_count() if gpu else 0
    present = ["cpu", *[str(gpu)] * bool(gpu), *(f"{gpu}:{i}" for i in range(count))]
    if str(name) not in present:
        raise UserError(f"there is no device {name} here, only {', '.join(present)}")
    return torch.device(name)
