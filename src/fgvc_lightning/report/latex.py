"""Tables that pdflatex compiles with no package, whatever their text."""

import re
import unicodedata

from fgvc_lightning.report.layout import Layout

ROWS_A_PAGE = 40
# TeX cannot set a line of unbounded width.
MAX_CELL = 120
# A column of a CVPR paper, and the text of LaTeX's `article`, which is narrow for a
# page.
COLUMN_POINTS, PAGE_POINTS, GAP_POINTS = 236, 344, 6

_SCORE = re.compile(r"([+-]?[\d.]+) ± ([\d.]+)(?: ([*†]))?")
_WIDTHS = {
    **dict.fromkeys(" .,:;()fijlrst-I", 3.3),
    **dict.fromkeys("0123456789", 4.25),
    **dict.fromkeys("mwMW+=%&", 8),
}

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_SYMBOLS = {
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"${c}$" for c in "<>|"},
    # After a row's `\\`, these would be read as its arguments.
    **{c: f"{{{c}}}" for c in "[]*"},
    **{c: f"$_{digit}$" for digit, c in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{c: f"$\\{n.title() if c.isupper() else n}$" for c, n in _GREEK.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "`": r"\`{}",
    "ß": r"\ss{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "†": r"$\dagger$",
    "–": "--",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True)
)


def escape(text: str) -> str:
    """Write `text` in ASCII. A character that TeX lacks becomes its code point."""
    return "".join(map(_character, " ".join(text.split())))


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if " " <= character <= "~":
        return character
    parts = unicodedata.normalize("NFD", character)
    letter, mark = parts[0], parts[1:]
    if letter.isascii() and mark in _ACCENTS:
        return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return f"(U+{ord(character):04X})"


def table(title: str, name: str, layout: Layout) -> str:
    """A `table` environment labelled `tab:NAME`, or one a page for a long table."""
    columns, width = _columns(layout)
    kind = "table" if width <= COLUMN_POINTS else "table*"
    label = re.sub(r"[^A-Za-z0-9-]+", "-", name)
    legend = _cut(layout.legend, 400)
    pages = []
    for first in range(0, max(len(layout.rows), 1), ROWS_A_PAGE):
        rows = [layout.header, *layout.rows[first : first + ROWS_A_PAGE]]
        header, *body = (" & ".join(map(_cell, row)) + r" \\" for row in rows)
        caption = (
            f"{_cell(title.rstrip('.'))}{' (continued).' if first else f'. {legend}'}"
        )
        lines = [
            rf"\begin{{{kind}}}",
            rf"\caption{{{caption}}}",
            *([] if first else [rf"\label{{tab:{label}}}"]),
            r"\smallskip\centering\footnotesize",
            rf"\setlength{{\tabcolsep}}{{{GAP_POINTS // 2}pt}}",
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            *(r"\hline", header, r"\hline", *body, r"\hline"),
            r"\end{tabular}",
            rf"\end{{{kind}}}",
        ]
        pages.append("".join(f"{line}\n" for line in lines))
    return "\\clearpage\n".join(pages)


def fits_a_column(layout: Layout) -> bool:
    """Whether it does with no line broken."""
    columns, width = _columns(layout)
    return width <= COLUMN_POINTS and "p" not in columns


def _columns(layout: Layout) -> tuple[str, float]:
    """The columns' format and width. Text wraps if that makes the table fit."""
    texts = list(zip(layout.header, *layout.rows, strict=True))
    natural = [max(map(_width, column)) for column in texts]
    least = [
        max(_width(w) for text in column for w in _words(text)) for column in texts
    ]
    gaps = GAP_POINTS * (len(texts) - 1)
    room = COLUMN_POINTS if sum(least) + gaps <= COLUMN_POINTS else PAGE_POINTS
    # Every column shrinks by the same share of its spare width.
    spare = sum(natural) - sum(least)
    share = min(max((sum(natural) + gaps - room) / spare, 0), 1) if spare else 0
    widths = [n - share * (n - m) for n, m in zip(natural, least, strict=True)]
    formats = [
        f"p{{{width:.1f}pt}}" if width < full else "l" if place < layout.labels else "c"
        for place, (width, full) in enumerate(zip(widths, natural, strict=True))
    ]
    return "".join(formats), round(sum(widths) + gaps)


def _words(text: str) -> list[str]:
    """The parts between which a line may break."""
    return [text] if _SCORE.fullmatch(text) else text.split() or [""]


def _width(text: str) -> float:
    """In points, a little more than 8-point Computer Modern needs."""
    if score := _SCORE.fullmatch(text):
        digits = sum(map(str.isdigit, text))
        return 4.25 * digits + 11.5 + 6.6 * (text[0] in "+-") + 4.3 * bool(score[3])
    return sum(
        _WIDTHS.get(
            c,
            6.6
            if c.isupper()
            else 4.8
            if c.isascii()
            else 6
            if c in _SYMBOLS
            else 5 * len(escape(c)),
        )
        for c in text[:MAX_CELL]
    )


def _cell(text: str) -> str:
    if score := _SCORE.fullmatch(text):
        mark = {"*": r"\rlap{$^*$}", "†": r"\rlap{$^\dagger$}", None: ""}[score[3]]
        return rf"${score[1]}{{\pm}}{score[2]}${mark}"
    return _cut(text, MAX_CELL)


def _cut(text: str, limit: int) -> str:
    kept = text[: limit if len(escape(text[:limit])) < 3 * limit else limit // 4]
    return escape(text if kept == text else f"{kept}...")
