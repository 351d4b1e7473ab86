"""Users' text in a matplotlib figure: never markup, and in any script."""

from functools import cache
from typing import Any

from matplotlib.font_manager import FontProperties, fontManager, get_font

_MAIN_FONT = "DejaVu Sans"


def text_kwargs(text: str) -> dict[str, Any]:
    """Keywords for `matplotlib.text.Text` that show `text` as it is.

    A character that no installed font can draw appears as its escape, `\\u9ce5`,
    which still tells two names apart.
    """
    fonts = {
        character: _font_with(character) for character in text if character != "\n"
    }
    escapes = {ord(c): ascii(c)[1:-1] for c, font in fonts.items() if font is None}
    return {
        "text": text.translate(escapes),
        "fontfamily": list(dict.fromkeys([_MAIN_FONT, *filter(None, fonts.values())])),
        "parse_math": False,
        "usetex": False,
    }


@cache
def _font_with(character: str) -> str | None:
    # The Computer Modern fonts hold other shapes than their codes say.
    unusable = ("Last Resort", "cm", "STIXNonUnicode")
    regular = {
        font.name
        for font in fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
        and not font.name.startswith(unusable)
    }
    for family in (_MAIN_FONT, *sorted(regular)):
        if _font(family).get_char_index(ord(character)):
            return family
    return None


def _font(family: str) -> Any:
    return get_font(fontManager.findfont(FontProperties(family=[family])))
