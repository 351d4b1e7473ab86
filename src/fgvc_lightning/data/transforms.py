"""Resize, crop and augment. Pixels are uint8, (3, H, W), channels last in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.v2.functional import adjust_sharpness, gaussian_blur

from fgvc_lightning.data.benchmarks import banner_rows
from fgvc_lightning.data.decoding import DECODER, load_image
from fgvc_lightning.errors import UserError, first_line, require


def default_resize_size(image_size: int) -> int:
    """The papers resize to 510 for 384 and to 600 for 448; others keep 510/384."""
    return 600 if image_size == 448 else round(image_size * 510 / 384)


@dataclass(frozen=True)
class Resizing:
    """Decodes a photo, cuts off its banner, and squashes it to a square."""

    resize_size: int
    crop_bottom: int = 0  # Rows that every photo loses.
    decoder: int = DECODER

    def banner(self, path: str | Path) -> int:
        return self.crop_bottom or (banner_rows(path) if self.decoder > 1 else 0)

    def __call__(self, path: str | Path) -> Tensor:
        banner = self.banner(path)
        # A camera's JPEG decodes several times faster at a fraction of its size.
        ample = None if banner else max(1024, 2 * self.resize_size)
        image = load_image(path, at_least=ample, decoder=self.decoder)
        height = image.height - banner
        require(height > 0, f"{path} is no taller than its {banner}-pixel banner")
        return resize(np.array(image)[:height], self.resize_size)


def resize(photo: np.ndarray, side: int) -> Tensor:
    """Squash uint8 `(H, W, 3)` pixels to a square."""
    pixels = torch.from_numpy(photo)[None].permute(0, 3, 1, 2)
    return interpolate(pixels, side, mode="bilinear", antialias=True)[0]


def centre_crop(pixels: Tensor, size: int) -> Tensor:
    start = round((pixels.shape[-1] - size) / 2)
    return pixels[:, start : start + size, start : start + size]


def evaluation_pixels(path: str | Path, *, image_size: int, **resizing: int) -> Tensor:
    """Return exactly the pixels that the evaluation loaders give for this photo."""
    return centre_crop(Resizing(**resizing)(path), image_size)


@dataclass(frozen=True)
class Augmentation:
    """A random crop and flip, then blur and sharpening with these probabilities.

    Any `transforms` follow. They are seeded too, so that a run repeats exactly.
    """

    blur: float = 0.0
    sharpen: float = 0.0
    transforms: tuple[Callable[[Tensor], Tensor], ...] = ()

    def __call__(self, pixels: Tensor, size: int, random: Random) -> Tensor:
        top, left = (random.randint(0, pixels.shape[-1] - size) for _ in range(2))
        pixels = pixels[:, top : top + size, left : left + size]
        flip, blur, sharpen = (random.random() for _ in range(3))
        if flip < 0.5:
            pixels = pixels.flip(-1)
        if blur < self.blur:
            pixels = gaussian_blur(pixels, [5, 5], [random.uniform(0.1, 5)])
        if sharpen < self.sharpen:
            pixels = adjust_sharpness(pixels, 1.5)
        return self._transformed(pixels, random) if self.transforms else pixels

    def _transformed(self, pixels: Tensor, random: Random) -> Tensor:
        shape, pixels = pixels.shape, pixels.clone()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(random.getrandbits(63))
            for transform in self.transforms:
                try:
                    pixels = transform(pixels)
                except (TypeError, ValueError, RuntimeError) as error:
                    raise UserError(
                        f"--data.transforms: {type(transform).__name__} fails on a "
                        "uint8 crop, which the model normalises itself: "
                        f"{first_line(error)}"
                    ) from error
        require(
            isinstance(pixels, Tensor) and pixels.shape == shape,
            f"--data.transforms must give a tensor of the crop's shape, {tuple(shape)}",
        )
        if pixels.is_floating_point():
            require(
                -0.25 <= pixels.min() <= pixels.max() <= 1.25,
                "--data.transforms must give uint8, or floats from 0 to 1. Leave out "
                "Normalize: the model normalises",
            )
            pixels = (255 * pixels).round().clamp(0, 255)
        return pixels
