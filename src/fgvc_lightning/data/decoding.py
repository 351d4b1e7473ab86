"""Decodes a photo as a person sees it."""

import warnings
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from fgvc_lightning.data.rendering import (
    as_shown,
    as_stored,
    low_bytes,
    needs_rendering,
)
from fgvc_lightning.errors import UserError

MAX_PIXELS = 150_000_000
FORMATS = (
    *("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF"),
)
# Decoder 1, of release 0.1.0, ignores colour profiles and does not scale levels.
DECODER = 2

register_heif_opener()
# Pillow only warns below twice its own limit; MAX_PIXELS is enforced instead.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Editors keep megabytes of history in a PNG's text, and Pillow stops at one.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 256 << 20


def load_image(
    path: str | Path, *, at_least: int | None = None, decoder: int = DECODER
) -> Image.Image:
    """Decode a photo to upright 8-bit sRGB, with white behind transparent parts.

    Args:
        path: The file. Its content decides the format, not its suffix.
        at_least: For thumbnails: lets the decoder shrink both sides towards this.
        decoder: The version to decode as. A model keeps the one that it trained with.
    """
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if at_least:
                image.draft(None, (at_least, at_least))
            low = low_bytes(path, image) if decoder > 1 else None
            image.load()
            return upright_rgb(image, decoder, low)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{path} has more than {MAX_PIXELS:,} pixels; shrink it"
        ) from error
    except UnidentifiedImageError as error:
        raise UserError(f"cannot read {path}: not a photo in a known format") from error
    except Exception as error:  # Decoders raise many types on damaged files.
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"cannot read {path}: {reason}") from error


def upright_rgb(
    image: Image.Image, decoder: int, low: Image.Image | None = None
) -> Image.Image:
    """`load_image` for a loaded image, which it may turn in place."""
    with suppress(Exception):  # Viewers show a photo whose EXIF is damaged.
        for part in filter(None, (image, low)):
            ImageOps.exif_transpose(part, in_place=True)
    return _on_white(as_shown(image, low) if decoder > 1 else as_stored(image))


def decoders_differ(path: str) -> bool:
    """Whether decoder 1 gives this photo other pixels."""
    with suppress(Exception), Image.open(path, formats=FORMATS) as image:
        if needs_rendering(image):
            old, new = (load_image(path, at_least=64, decoder=n) for n in (1, DECODER))
            return old.tobytes() != new.tobytes()
    return False  # A broken photo is reported when its split is prepared.


def _on_white(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
