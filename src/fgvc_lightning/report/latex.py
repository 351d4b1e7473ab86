"""Tables that pdflatex compiles with no package, whatever their text."""

import unicodedata
from collections.abc import Sequence

from tabulate import tabulate

ROWS_A_PAGE = 40
# TeX cannot set a line of unbounded width.
MAX_CELL = 120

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


def table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    notes: Sequence[str],
) -> str:
    """One `table` environment, or one a page for a long table."""
    pages = []
    for first in range(0, max(len(rows), 1), ROWS_A_PAGE):
        body = tabulate(
            [
                [_cell(text) for text in row]
                for row in rows[first : first + ROWS_A_PAGE]
            ],
            [_cell(text) for text in header],
            tablefmt="latex_raw",
            disable_numparse=True,
        )
        caption = f"\\caption{{{_cell(title)}{' (continued)' * bool(first)}}}"
        pages.append(
            f"\\begin{{table}}\n\\centering\\footnotesize\n{caption}\n{body}\n"
        )
    remarks = "\n".join(escape(note[:600]) for note in notes[:20] if note)
    ending = f"\n\\smallskip\\raggedright\n{remarks}\n\\end{{table}}\n"
    return "\\end{table}\n\\clearpage\n".join(pages) + ending


def _cell(text: str) -> str:
    return escape(text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}...")
