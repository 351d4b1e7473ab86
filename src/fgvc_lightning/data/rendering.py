"""Turns a file's stored levels into the 8-bit sRGB that a viewer shows."""

import io
import re
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageFile

# The highest level of each depth that sensors write into 16-bit and wider files.
_CEILINGS = (255, 1023, 4095, 16383, 65535)
# Pillow's name for 16-bit colour channels, of which it keeps only the high bytes.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
_PHOTOMETRIC = 262  # A TIFF tag.
_SPACES = {"L": "L", "LA": "L", "CMYK": "CMYK"}  # Any other mode holds RGB.


def low_bytes(path: str | Path, image: ImageFile.ImageFile) -> Image.Image | None:
    """For a 16-bit colour photo not yet loaded, open the bytes that Pillow drops."""
    found = _DEEP_COLOUR.search(str(image.tile[:1]))
    if not found:
        return None
    little = found[2] == "L" or (found[2] == "N" and sys.byteorder == "little")
    swapped = found[1] + ("B" if little else "L")
    with Image.open(path) as other:
        other.tile = [
            tile._replace(
                args=(swapped, *tile.args[1:])
                if isinstance(tile.args, tuple)
                else swapped
            )
            for tile in other.tile
        ]
        other.load()
        return other


def as_shown(image: Image.Image, low: Image.Image | None) -> Image.Image:
    """Scale deep levels to 8 bits, and apply the embedded colour profile."""
    profile = image.info.get("icc_profile")
    if low is not None:
        pixels = np.array(image)
        levels = 256 * pixels[..., :3].astype(np.uint16) + np.asarray(low)[..., :3]
        pixels[..., :3] = _eight_bits(levels, is_photo=True)
        image = Image.fromarray(pixels)
    elif image.mode[0] in "IF":
        levels = _eight_bits(np.asarray(image), is_photo=bool(profile))
        white_is_zero = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
        image = Image.fromarray(255 - levels if white_is_zero else levels)
    space = _SPACES.get(image.mode, "RGB")
    transform = _to_srgb(profile, space) if isinstance(profile, bytes) else None
    if transform is None:
        return image
    alpha = (
        image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    )
    shown = transform.apply((image.convert("RGBA") if alpha else image).convert(space))
    if alpha:
        shown.putalpha(alpha)
    return shown


def as_stored(image: Image.Image) -> Image.Image:
    """Take deep grey at its face value, where `convert` would clip it."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F" and np.asarray(image).max() <= 1:
        return image.point(lambda level: level * 255)
    return image


def needs_rendering(image: ImageFile.ImageFile) -> bool:
    """From the header alone, whether `as_shown` may differ from `as_stored`."""
    deep = image.mode[0] in "IF" or _DEEP_COLOUR.search(str(image.tile[:1]))
    return bool(deep or image.info.get("icc_profile"))


def _eight_bits(levels: np.ndarray, *, is_photo: bool) -> np.ndarray:
    """Scale by the depth in use, and stretch a range that would leave few levels.

    A photo, unlike an instrument's image, may be dark or flat on purpose.
    """
    sample = levels.ravel()[:: levels.size // 300_000 * 6 + 1]
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        return np.zeros(levels.shape, np.uint8)
    # Neither a border or no-data value nor a few hot pixels may set the range.
    inner = sample[sample > sample.min()]
    if (
        inner.size
        and float(inner.min()) - float(sample.min()) > float(np.ptp(inner)) > 0
    ):
        sample = inner
    low, high = map(float, np.quantile(sample.astype(np.float64), [0.001, 0.999]))
    ceilings = [top for top in _CEILINGS if not (is_photo and top == 16383)]
    ceilings = [1, *ceilings] if levels.dtype.kind == "f" else ceilings
    ceiling = next((top for top in ceilings if high <= top), np.inf)
    if high > low and (low < 0 or high - low < ceiling / (16 if is_photo else 4)):
        scaled = (levels.astype(np.float32) - low) * (255 / (high - low)) + 0.5
    elif ceiling == 1:
        scaled = levels * 255
    else:
        scaled = levels * np.float32(256 / (min(ceiling, _CEILINGS[-1]) + 1))
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=64)
def _to_srgb(profile: bytes, space: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that a viewer would ignore."""
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), space, "RGB"
        )
    except ImageCms.PyCMSError:  # It is damaged, or is for other channels.
        return None
    steps = np.arange(0, 256, 15, dtype=np.uint8)
    lattice = np.stack(np.meshgrid(steps, steps, steps), -1).reshape(len(steps), -1, 3)
    colours = Image.fromarray(lattice).convert(space)
    change = np.asarray(transform.apply(colours), int) - np.asarray(
        colours.convert("RGB")
    )
    return transform if np.abs(change).max() > 2 else None
