"""Rows of captioned thumbnails, as one self-contained page."""

import base64
import io
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader

from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.file_hashes import in_threads
from fgvc_lightning.data.samples import Sample
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import write_text

THUMBNAIL = 112
# A heading, and photos that each have a caption.
Strip = tuple[str, list[tuple[str, Sample]]]


def write_sheet(
    path: Path,
    owner: str,
    title: str,
    strips: list[Strip],
    *,
    side: int = THUMBNAIL,
    note: str = "",
) -> None:
    files = list({sample.file for _, photos in strips for _, sample in photos})
    drawn = in_threads(partial(_thumbnail, side=side), files, "drawing")
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    page = pages.get_template("contact_sheet.html.j2").render(
        title=title,
        note=note,
        side=side,
        strips=strips,
        thumbnails=dict(zip(files, drawn, strict=True)),
    )
    # A file name need not be valid text.
    write_text(path, page.encode(errors="replace").decode(), owner)


def _thumbnail(file: str, side: int) -> str:
    try:
        image = load_image(file, at_least=side)
    except UserError:
        return ""
    image.thumbnail((side, side))
    content = io.BytesIO()
    image.save(content, "JPEG")
    return base64.b64encode(content.getvalue()).decode()
