"""Finds photos, and decodes them as a person sees them."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from fgvc_lightning.errors import UserError, require

MAX_PIXELS = 150_000_000
FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "TIFF",
    "BMP",
    "GIF",
    "PPM",
    "JPEG2000",
    "AVIF",
    "HEIF",
)
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff"),
    *(
        ".bmp",
        ".gif",
        ".ppm",
        ".pgm",
        ".pbm",
        ".jp2",
        ".avif",
        ".heic",
        ".heif",
        ".hif",
    ),
)
# These pass for TIFF, of which Pillow would read only the small preview.
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".srw")
SYSTEM_NAMES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir"}
    | {"$recycle.bin", "system volume information", "lost+found"}
)

register_heif_opener()
# Pillow only warns below twice its own limit; MAX_PIXELS is enforced instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def load_image(path: str | Path, *, at_least: int | None = None) -> Image.Image:
    """Decode a photo to upright 8-bit RGB, with white behind transparent parts.

    Args:
        path: The file. Its content decides the format, not its suffix.
        at_least: For thumbnails: lets the decoder shrink both sides towards this.
    """
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft(None, (at_least, at_least))
            image.load()
            with suppress(Exception):  # Viewers show a photo whose EXIF is damaged.
                ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{path} has more than {MAX_PIXELS:,} pixels; shrink it"
        ) from error
    except UnidentifiedImageError as error:
        raise UserError(f"cannot read {path}: not a photo in a known format") from error
    except Exception as error:  # Decoders raise many types on damaged files.
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {reason}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip.
        levels = np.asarray(image).clip(0, 65535) >> 8
        image = Image.fromarray(levels.astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:
        image = image.point(lambda level: level * 255)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def find_images(source: str | Path, ignored: list[str] | None = None) -> Iterator[Path]:
    """Yield one file, or the photos under a folder in sorted order.

    Hidden and system files are passed over. Other files that are not photos are
    appended to `ignored`.
    """
    source = Path(source)
    require(source.exists(), f"{source} does not exist")
    if not source.is_dir():
        return iter([source])
    return map(Path, walk_images(str(source), [] if ignored is None else ignored))


def walk_images(
    folder: str, ignored: list[str], parents: tuple[str, ...] = ()
) -> Iterator[str]:
    """`find_images` for a folder, as text. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from walk_images(entry.path, ignored, (*parents, real))
        elif is_image(entry):
            yield entry.path
        else:
            ignored.append(entry.path)


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """List a folder by name, without hidden and system files."""
    with os.scandir(folder) as entries:
        visible = [
            entry
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: entry.name)


def is_image(entry: os.DirEntry[str]) -> bool:
    """Go by the suffix, so that broken photos are reported, or else by content."""
    if entry.name.lower().endswith(SUFFIXES):
        return True
    if entry.name.lower().endswith(RAW_SUFFIXES) or not entry.is_file():
        return False
    try:
        Image.open(entry.path, formats=FORMATS).close()
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
    return True
