"""Lays out square pictures with headings and captions. Lengths are in inches."""

import textwrap
import unicodedata
from typing import Any, NamedTuple

from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.text import Text
from torch import Tensor

from fgvc_lightning.inference.lettering import text_kwargs
from fgvc_lightning.inference.overlays import COLOUR_MAP

_PANEL, _GAP, _LINE, _MARGIN, _FOOT = 1.5, 0.05, 0.135, 0.22, 0.22
_FONT_SIZE, _LINE_LENGTH, _TITLE_SCALE = 7.5, 25, 1.25


class Panel(NamedTuple):
    pixels: Tensor | None = None  # (3, H, W) uint8
    caption: str = ""  # Below the picture, or in its place.


class Row(NamedTuple):
    panels: list[Panel]
    label: str = ""  # On its right.
    title: str = ""  # Above it.


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[Row]
    scale: tuple[str, str | Colormap, str] = ("low", COLOUR_MAP, "high")
    dpi: int = 150


def draw(sheet: Sheet) -> Figure:
    """Place everything on one Axes; one for each panel takes several times as long."""
    columns = max(len(row.panels) for row in sheet.rows)
    heights = [
        _PANEL + _depth([p.caption for p in row.panels if p.pixels is not None])
        for row in sheet.rows
    ]
    title_length = int(columns * _LINE_LENGTH / _TITLE_SCALE)
    above = [
        _TITLE_SCALE * _depth([row.title], title_length) * bool(row.title)
        for row in sheet.rows
    ]
    lefts = [_MARGIN + i * (_PANEL + _GAP) for i in range(columns)]
    top, right = _depth(sheet.headings), lefts[-1] + _PANEL
    width, height = right + _MARGIN, top + sum(heights) + sum(above) + _FOOT
    figure = Figure((width, height), dpi=sheet.dpi, facecolor="white")
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    page.set_axis_off()

    def write(x: float, y: float, text: str, title: bool = False, **style: Any) -> None:
        if text:
            style |= text_kwargs(
                _wrapped(text, title_length if title else _LINE_LENGTH)
            )
            size = _FONT_SIZE * (_TITLE_SCALE if title else 1)
            page.add_artist(Text(x, y, color="black", size=size, **style))

    for left, heading in zip(lefts, sheet.headings, strict=False):
        write(left + _PANEL / 2, top - _GAP, heading, ha="center", va="bottom")
    for row, room, row_height in zip(sheet.rows, above, heights, strict=True):
        top += room
        write(_MARGIN, top - _GAP, row.title, title=True, va="bottom")
        write(right + _GAP, top + _PANEL / 2, row.label, va="center", rotation=270)
        for left, (pixels, caption) in zip(lefts, row.panels, strict=False):
            bottom = top if pixels is None else top + _PANEL
            write(left, bottom + _GAP, caption, va="top")
            if pixels is not None:
                place = (left, left + _PANEL, bottom, top)
                page.imshow(pixels.permute(1, 2, 0).numpy(), extent=place)
        top += row_height

    low, colours, high = sheet.scale
    end = right - _GAP - len(high) * _PANEL / _LINE_LENGTH
    place = (end - 0.9, end, top + 0.13, top + 0.06)
    page.imshow([range(256)], cmap=colours, extent=place)
    write(place[0] - _GAP, top + 0.1, low, ha="right", va="center")
    write(place[1] + _GAP, top + 0.1, high, va="center")
    return figure


def _wrapped(text: str, length: int) -> str:
    lines = []
    for line in text_kwargs(text)["text"].split("\n"):
        wide = any(unicodedata.east_asian_width(c) in "WF" for c in line)
        parts = textwrap.wrap(line, length // 2 if wide else length)
        lines += parts if len(parts) <= 3 else [parts[0], f"{parts[1]}…", parts[-1]]
    return "\n".join(lines)


def _depth(texts: list[str], length: int = _LINE_LENGTH) -> float:
    """The room that the tallest of a row's texts needs."""
    lines = max((len(_wrapped(t, length).splitlines()) for t in texts), default=0)
    return _GAP + lines * _LINE + _GAP * bool(lines)
