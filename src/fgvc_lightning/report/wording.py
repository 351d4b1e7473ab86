"""Says in plain sentences what a sweep shows, and what it cannot."""

import statistics
from typing import TYPE_CHECKING, Any

from fgvc_lightning.runs import overlap

if TYPE_CHECKING:
    from fgvc_lightning.report.summary import Summary


def verdict(summary: "Summary") -> str:
    return " ".join(filter(None, (_differences(summary), _choice(summary))))


def reference(summary: "Summary") -> str:
    """What the cells are compared with."""
    return "its reference" if any(c.against for c in summary.cells) else "the default"


def _differences(summary: "Summary") -> str:
    compared = [(c.name, c.comparison) for c in summary.cells if c.comparison]
    if not compared:
        return ""
    repeated = [(name, found) for name, found in compared if found.seeds > 1]
    if not repeated:
        margin = statistics.median(found.margin for _, found in compared)
        return (
            "One seed cannot show whether a difference is real: use --seeds 3 or more. "
            f"The choice of test photos alone hides differences under {margin:.1f} "
            "points."
        )
    real = [(name, found) for name, found in repeated if found.differs]
    unseen = [found for _, found in repeated if not found.differs]
    sentence = f"No cell differs from {reference(summary)}"
    if real:
        listed = "; ".join(f"{n} ({found.difference:+.2f})" for n, found in real[:6])
        verb = "differs" if len(real) == 1 else "differ"
        sentence = f"{len(real)} of {len(compared)} cells {verb} from "
        sentence += f"{reference(summary).replace('its', 'their')}: "
        sentence += listed + " and more" * (len(real) > 6)
    if not unseen:
        return f"{sentence}."
    margin = statistics.median(found.margin for found in unseen)
    seeds = statistics.mode(found.seeds for found in unseen)
    return (
        f"{sentence}{'. D' if real else '; d'}ifferences under about {margin:.1f} "
        f"points cannot be seen with {seeds} seeds and these test photos."
    )


def _choice(summary: "Summary") -> str:
    if winner := summary.winner:
        sentence = f"Best on validation photos: {winner.name} ({winner.validation:.2f})"
        if summary.manifest.search:
            return f"{sentence}. Only this trial was tested."
        found = winner.comparison
        if found and found.differs and found.difference > 0 and not winner.against:
            return f"{sentence}, and the test photos confirm that it beats the default."
        return f"{sentence}, a lead that may be luck."
    if summary.runs and all(cell.validation is None for cell in summary.cells):
        return "No winner is named, because no photos were held out to choose on."
    return ""


def notes(summary: "Summary") -> list[str]:
    """What a reader must know beside the table: protocol, source, missing cells."""
    manifest, lines = summary.manifest, []
    protocols = (_protocol(run.result) for run in summary.runs)
    if manifest.preset == "demo":
        lines.append(
            "This is a demo, with a small model and few epochs: it shows that the "
            "sweep runs, and says nothing about the methods at full size."
        )
    if trained := "; ".join(dict.fromkeys(protocols)):
        lines.append(f"Ours (preset {manifest.preset}): {trained}.")
    lines += filter(
        None, dict.fromkeys(overlap(run.result["data"]) for run in summary.runs)
    )
    if any(cell.paper is not None for cell in summary.cells):
        source = "; ".join(filter(None, (manifest.source, manifest.paper_setting)))
        lines.append(
            f"Paper: as published, in its own setting ({source or 'unnamed'})."
        )
    for status in ("failed", "absent", "skipped"):
        reasons: dict[str, list[str]] = {}
        for cell in summary.cells:
            if cell.status == status:
                reasons.setdefault(cell.reason, []).append(cell.name)
        for reason, names in reasons.items():
            which = "; ".join(names) if len(names) < 3 else f"{len(names)} cells"
            lines.append(f"{status.title()} ({which}){': ' * bool(reason)}{reason}.")
    return lines + manifest.notes


def _protocol(result: dict[str, Any]) -> str:
    config, data = result["config"], result["data"]
    return (
        f"{config['model']['init_args']['backbone']} at {config['data']['image_size']} "
        f"px on {data['kind']} data with {len(result['classes'])} classes "
        f"({data['counts']['train']:,} training and {data['counts']['test']:,} test "
        f"photos), max_epochs {config['trainer']['max_epochs']}"
    )
