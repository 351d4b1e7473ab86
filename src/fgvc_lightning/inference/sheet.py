"""Lays out square pictures with headings and captions. Lengths are in inches."""

import textwrap
import unicodedata
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import Tensor

from fgvc_lightning.inference.lettering import text_kwargs
from fgvc_lightning.inference.overlays import COLOUR_MAP

_PANEL, _GAP, _LINE, _MARGIN, _FOOT = 1.5, 0.05, 0.135, 0.22, 0.22
_FONT_SIZE, _LINE_LENGTH = 7.5, 25


class Panel(NamedTuple):
    pixels: Tensor | None = None  # (3, H, W) uint8
    caption: str = ""  # Below the picture, or in its place.


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[tuple[str, list[Panel]]]  # A label, and a panel under each heading.


def draw(sheet: Sheet) -> Figure:
    """Place everything on one Axes; one for each panel takes several times as long."""
    heights = [
        _PANEL + _depth([panel.caption for panel in panels if panel.pixels is not None])
        for _, panels in sheet.rows
    ]
    lefts = [_MARGIN + i * (_PANEL + _GAP) for i in range(len(sheet.headings))]
    top, right = _depth(sheet.headings), lefts[-1] + _PANEL
    width, height = right + _MARGIN, top + sum(heights) + _FOOT
    figure = Figure((width, height), dpi=150, facecolor="white")
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.set_axis_off()

    def write(x: float, y: float, text: str, **style: Any) -> None:
        if text:
            style |= text_kwargs(_wrapped(text))
            page.add_artist(Text(x, y, color="black", size=_FONT_SIZE, **style))

    for left, heading in zip(lefts, sheet.headings, strict=True):
        write(left + _PANEL / 2, top - _GAP, heading, ha="center", va="bottom")
    for (label, panels), row_height in zip(sheet.rows, heights, strict=True):
        write(right + _GAP, top + _PANEL / 2, label, va="center", rotation=270)
        for left, (pixels, caption) in zip(lefts, panels, strict=True):
            bottom = top if pixels is None else top + _PANEL
            write(left, bottom + _GAP, caption, va="top")
            if pixels is not None:
                place = (left, left + _PANEL, bottom, top)
                page.imshow(pixels.permute(1, 2, 0).numpy(), extent=place)
        top += row_height

    place = (right - 1.2, right - 0.3, top + 0.13, top + 0.06)
    page.imshow([range(256)], cmap=COLOUR_MAP, extent=place)
    write(place[0] - _GAP, top + 0.1, "low", ha="right", va="center")
    write(place[1] + _GAP, top + 0.1, "high", va="center")
    return figure


def _wrapped(text: str) -> str:
    lines = []
    for line in text_kwargs(text)["text"].split("\n"):
        wide = any(unicodedata.east_asian_width(c) in "WF" for c in line)
        parts = textwrap.wrap(line, _LINE_LENGTH // 2 if wide else _LINE_LENGTH)
        lines += parts if len(parts) <= 3 else [parts[0], f"{parts[1]}…", parts[-1]]
    return "\n".join(lines)


def _depth(texts: list[str]) -> float:
    """The room that the tallest of a row's texts needs."""
    lines = max((len(_wrapped(text).splitlines()) for text in texts), default=0)
    return _GAP + lines * _LINE + _GAP * bool(lines)
