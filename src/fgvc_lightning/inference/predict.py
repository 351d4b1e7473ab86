"""Names the class of each photo, from a checkpoint alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fgvc_lightning.backbones.devices import has_cuda
from fgvc_lightning.backbones.kernels import full_precision, use_fast_kernels
from fgvc_lightning.data.benchmarks import AIRCRAFT_BANNER
from fgvc_lightning.data.decoding import DECODER
from fgvc_lightning.data.transforms import (
    Resizing,
    default_resize_size,
    evaluation_pixels,
)
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.inference.photos import OnError, Photos, decoded_batches, each_photo
from fgvc_lightning.training.loading import load_model

MIXED = {"32": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Prediction(NamedTuple):
    path: Path
    predicted: str
    confidence: float
    top: dict[str, float]  # The likeliest classes with their probabilities, best first.


class Predictor:
    """A trained model with its class names and preprocessing.

    Args:
        checkpoint: A run's `last.ckpt`.
        device: Such as `cpu` or `cuda:1`. By default a GPU, if there is one.
        precision: `32` repeats `fgvc test`. `bf16-mixed` and `16-mixed` are faster on
            hardware with units for them, and may change a close call.
    """

    def __init__(
        self, checkpoint: str | Path, *, device: str = "auto", precision: str = "32"
    ) -> None:
        require(
            str(precision) in MIXED,
            f"precision must be one of {', '.join(MIXED)}, got {precision}",
        )
        self.checkpoint, self.device = Path(checkpoint), _device(device)
        self.mixed = MIXED[str(precision)]
        self.model = load_model(checkpoint).to(self.device)
        use_fast_kernels(self.model)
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

    def pixels(self, path: str | Path) -> Tensor:
        """The uint8 `(3, H, W)` crop of a photo that the model sees."""
        return evaluation_pixels(path, **self.preprocessing_of(path))

    def preprocessing_of(self, path: str | Path) -> dict[str, int]:
        """`preprocessing`, which also cuts the banner off FGVC-Aircraft's files."""
        resizing = {k: v for k, v in self.preprocessing.items() if k != "image_size"}
        root = self.model.record.get("banner_root")
        mirrored = root and Path(path).absolute().is_relative_to(root)
        rows = AIRCRAFT_BANNER if mirrored else Resizing(**resizing).banner(path)
        return {**self.preprocessing, "crop_bottom": rows}

    def probabilities(self, images: Tensor) -> Tensor:
        """Map `(B, 3, H, W)` crops to `(B, N)` probabilities, on the CPU."""
        mixed = torch.autocast(self.device.type, self.mixed, self.mixed is not None)
        with torch.inference_mode(), full_precision(self.device), mixed:
            probabilities = self.model.probabilities(images.to(self.device)).cpu()
        require(
            probabilities.isfinite().all(),
            f"{self.checkpoint} gives scores that are not finite: "
            + ("use precision 32" if self.mixed else "its training diverged"),
        )
        return probabilities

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
            photos: A photo, a folder with its subfolders, or several of either.
            top_k: How many classes `Prediction.top` lists, if the model has as many.
            batch_size: Photos in one pass of the model.
            on_error: Is given the error of each unreadable photo, which is then left
                out. Without it the first such photo raises `UserError`.
        """
        require(top_k >= 1, f"top_k must be at least 1, got {top_k}")
        require(batch_size >= 1, f"batch_size must be at least 1, got {batch_size}")
        batches = decoded_batches(each_photo(photos), self.pixels, batch_size, on_error)
        for paths, images in batches:
            for path, scores in zip(paths, self.probabilities(images), strict=True):
                top = self.likeliest(scores, top_k)
                yield Prediction(path, *next(iter(top.items())), top)

    def likeliest(self, probabilities: Tensor, count: int) -> dict[str, float]:
        """Name the best of one photo's `(N,)` probabilities."""
        # Stable, so that a tie goes to the first class, as in `fgvc test`.
        scores, labels = probabilities.sort(descending=True, stable=True)
        names = (self.class_names[label] for label in labels[:count].tolist())
        return dict(zip(names, scores[:count].tolist(), strict=True))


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
