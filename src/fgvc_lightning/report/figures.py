"""The look of every plot, and the few kinds of plot that reports are made of."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from textwrap import fill
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from fgvc_lightning import ownership
from fgvc_lightning.files import replacing
from fgvc_lightning.inference.lettering import text_kwargs

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
BLUE, RED, GREY, DARK = COLOURS[0], COLOURS[1], "#b5bac1", "#59616b"
# A column of a paper, and about the width of a phone.
WIDTH, HEIGHT = 4.2, 3.0

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "font.size": 9.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
}

Line = tuple[Sequence[float], Sequence[float]]


@dataclass(frozen=True)
class Plot:
    name: str  # Its files are named after this.
    caption: str
    figure: Figure

    def render(self, kind: str) -> bytes:
        buffer = BytesIO()
        self.figure.savefig(buffer, format=kind, dpi=250)
        self.figure.set_layout_engine("none")  # Laying out is half the cost of a file.
        return buffer.getvalue()

    def save(self, folder: Path) -> bytes:
        """Write the PNG and the PDF, and return the PNG."""
        contents = {kind: self.render(kind) for kind in ("png", "pdf")}
        for kind, content in contents.items():
            with replacing(folder / f"{self.name}.{kind}", ownership.REPORT) as partial:
                partial.write_bytes(content)
        return contents["png"]


@contextmanager
def style(names: str = "") -> Iterator[None]:
    """Make and save plots inside this block, in fonts that can write `names`."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        matplotlib.rcParams["font.family"] = text_kwargs(names)["fontfamily"]
        yield


def label(text: str, width: int = 24) -> str:
    """A name, cut and wrapped to leave room for the plot."""
    return fill(text_kwargs(text)["text"], width, max_lines=3, placeholder="…")


def new_axes(x: str, y: str, height: float = HEIGHT) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=label(x, 50), ylabel=label(y, 40))


def legend(figure: Figure, handles: Mapping[str, Any], title: str = "") -> None:
    """Below the plot, where it hides nothing."""
    longest = max(map(len, handles))
    columns = min(max(60 // (longest + 6), 1), len(handles))
    rows = -(-len(handles) // columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.18 * rows)
    figure.legend(
        list(handles.values()),
        [label(name, 50) for name in handles],
        title=label(title, 50),
        loc="outside lower center",
        ncols=columns,
    )


def by_epoch(y: str, lines: Mapping[str, Line], others: Sequence[Line] = ()) -> Figure:
    """Named lines in colour, over `others` in grey."""
    figure, axes = new_axes("epoch", y)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    handles = {}
    behind = [
        axes.plot(*line, color=GREY, linewidth=0.8, marker="." * (len(line[0]) == 1))[0]
        for line in others
    ]
    for index, (name, line) in enumerate(lines.items()):
        (handles[name],) = axes.plot(
            *line,
            marker="o" if len(line[0]) <= 12 else "",
            linestyle="-" if index < len(COLOURS) else "--",
        )
    if behind:
        handles["other cells"] = behind[0]
    if len(handles) > 1:
        legend(figure, handles)
    return figure


def intervals(
    x: str,
    rows: Sequence[tuple[str, float, tuple[float, float] | None, str]],
    *,
    zero: bool = False,
) -> Figure:
    """One line for each (name, value, bounds, colour), the first on top."""
    names = [label(name) for name, *_ in rows]
    lines = max(name.count("\n") + 1 for name in names)
    figure, axes = new_axes(x, "", 0.8 + (0.09 + 0.15 * lines) * len(rows))
    if zero:
        axes.axvline(0, color="black", linewidth=0.8)
    for position, (_, value, bounds, colour) in enumerate(rows):
        if bounds:
            axes.plot(bounds, [position, position], color=colour)
        axes.plot(value, position, "o", color=colour, markersize=5)
    axes.set_yticks(range(len(rows)), names, fontsize=8.5)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.grid(axis="x", color="#e8eaed")
    return figure


def history_plots(
    history: Sequence[Mapping[str, float]], only: Sequence[str] = ()
) -> list[Plot]:
    """One run's learning curves: all that it has, or `only` those named."""

    def lines(prefix: str, *names: str, scale: float = 1) -> dict[str, Line]:
        keys = {key: None for row in history for key in row if key.startswith(prefix)}
        return {
            name: epoch_line(history, key, scale)
            for key in keys
            if (name := key.removeprefix(prefix)) in names or not names
        }

    kinds = [
        (
            "loss",
            "Training loss, and its terms before they are weighted.",
            "training loss",
            lines("train/"),
        ),
        (
            "validation",
            "Accuracy on the held-out photos after each epoch.",
            "validation accuracy (%)",
            lines("val/", "top1", "top3", scale=100),
        ),
        (
            "gradient-shares",
            "Each weighted term's share of the gradient that reaches the backbone, "
            "on the last batch of each epoch.",
            "share of the gradient (%)",
            lines("gradient_share/", scale=100),
        ),
    ]
    return [
        Plot(name, caption, by_epoch(y, found))
        for name, caption, y, found in kinds
        if found and (name in only or not only)
    ]


def epoch_line(history: Sequence[Mapping[str, float]], key: str, scale: float) -> Line:
    rows = [row for row in history if key in row]
    return [row["epoch"] for row in rows], [scale * row[key] for row in rows]
