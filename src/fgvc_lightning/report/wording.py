"""Says in plain sentences what a sweep shows, and what it cannot."""

import statistics
from typing import Any

from fgvc_lightning.report.results import Effect, Summary
from fgvc_lightning.runs import overlap

MAX_LISTED = 6


def verdict(summary: Summary) -> str:
    """One paragraph a line: the effects, the paper, and then single cells."""
    papers = [_agreement(summary, e) for e in summary.effects if e.is_paper]
    cells = " ".join(filter(None, (_differences(summary), _choice(summary))))
    if all(found.seeds == 1 for found in summary.comparisons):
        return cells
    return "\n".join(filter(None, (_effects(summary), *papers, cells)))


def _effects(summary: Summary) -> str:
    effects = [effect for effect in summary.effects if not effect.is_paper]
    number = summary.scoring.number
    if len(effects) > MAX_LISTED:
        effects.sort(key=lambda effect: not effect.comparison.differs)
    sentences = [
        f"{effect.change}: {number(effect.comparison.difference, '+')} ± "
        f"{number(effect.comparison.margin)}, {effect.verdict}."
        for effect in effects[:MAX_LISTED]
    ]
    sentences += ["The others are in effects.csv."] if effects[MAX_LISTED:] else []
    return " ".join([f"Effects on {summary.metric}.", *sentences]) if effects else ""


def _agreement(summary: Summary, effect: Effect) -> str:
    slope, manifest = effect.comparison, summary.manifest
    partly = slope.margin < slope.difference < 1 - slope.margin
    ours = "; ".join(dict.fromkeys(_setting(run.result) for run in summary.runs))
    theirs = manifest.paper_setting or "an unnamed setting"
    single = "one run" in theirs or not manifest.paper_setting
    if count := len(effect.opposed):
        reason = (
            f"{count} of our cells {'differs' if count == 1 else 'differ'} from "
            f"{reference(summary)} in the opposite direction to the published one"
        )
    else:
        reason = (
            f"Ours shows {round(slope.difference, 2) + 0.0:.2f} ± {slope.margin:.2f} "
            "of the published pattern, where 1 is all of it and 0 is "
            f"none{', so it shows a part' if partly else ''}"
        )
    return (
        f"Against the paper{effect.change}: {effect.verdict}. {reason}. Ours is "
        f"{ours}; the paper's is {theirs.removesuffix(', one run')}. "
        + (
            "The published cells are single runs, so some of their pattern is luck."
            if single
            else "The published cells are taken as exact, though single runs are not."
        )
    )


def reference(summary: Summary) -> str:
    """What the cells are compared with."""
    return "its reference" if any(c.against for c in summary.cells) else "the default"


def _differences(summary: Summary) -> str:
    compared = [(c.name, c.comparison) for c in summary.cells if c.comparison]
    if not compared:
        return ""
    number, unit = summary.scoring.number, summary.scoring.unit
    repeated = [(name, found) for name, found in compared if found.seeds > 1]
    if not repeated:
        margin = statistics.median(found.margin for _, found in compared)
        return (
            "One seed cannot show whether a difference is real: use --seeds 3 or "
            "more. The choice of test photos alone hides differences under "
            f"{number(margin)}{unit}."
        )
    real = [(name, found) for name, found in repeated if found.differs]
    unseen = [found for _, found in repeated if not found.differs]
    sentence = f"No cell differs from {reference(summary)}"
    if real:
        listed = "; ".join(
            f"{n} ({number(found.difference, '+')})" for n, found in real[:MAX_LISTED]
        )
        verb = "differs" if len(real) == 1 else "differ"
        sentence = f"{len(real)} of {len(compared)} cells {verb} from "
        sentence += f"{reference(summary).replace('its', 'their')}: "
        sentence += listed + " and more" * (len(real) > MAX_LISTED)
    if not unseen:
        return f"{sentence}."
    margin = statistics.median(found.margin for found in unseen)
    seeds = statistics.mode(found.seeds for found in unseen)
    return (
        f"{sentence}{'. D' if real else '; d'}ifferences under about "
        f"{number(margin)}{unit} cannot be seen with {seeds} seeds and these test "
        "photos."
    )


def _choice(summary: Summary) -> str:
    if winner := summary.winner:
        sentence = f"Best on validation photos: {winner.name} ({winner.validation:.2f})"
        scores = [round(cell.validation or 0, 4) for cell in summary.cells]
        if ties := scores.count(round(winner.validation or 0, 4)) - 1:
            sentence += f", level with {ties} more"
        if summary.manifest.search:
            return f"{sentence}. Only this trial was tested."
        found = winner.comparison
        sign = -1 if summary.scoring.is_loss else int(summary.scoring.is_built_in)
        if (
            found
            and found.differs
            and sign * found.difference > 0
            and not winner.against
        ):
            return f"{sentence}, and the test photos confirm that it beats the default."
        return f"{sentence}." if ties else f"{sentence}, a lead that may be luck."
    if summary.runs and all(cell.validation is None for cell in summary.cells):
        return "No winner is named, because no photos were held out to choose on."
    return ""


def notes(summary: Summary) -> list[str]:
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
    lines += _likeness(summary)
    if manifest.margin:
        lines.append(
            "Seeds were added as needed, so the margins allow half the usual risk."
        )
    if not summary.scoring.is_published and any(c.paper for c in summary.cells):
        lines.append(
            "The paper gives accuracies, so this score is not judged against it."
        )
    if summary.scoring.is_loss:
        halves = any(run.result.get("calibrated_on") == "test" for run in summary.runs)
        lines.append(
            "Lower is better. Each run's probabilities are calibrated by one "
            "temperature, fitted "
            + (
                "for each half of the test photos on the other half where training "
                "held none out."
                if halves
                else "on photos that training held out."
            )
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


def _likeness(summary: Summary) -> list[str]:
    """A flat table may only mean that its cells hardly moved apart."""
    shares = [c.disagreement for c in summary.cells if c.disagreement is not None]
    if not (shares and summary.scoring.in_percent):
        return []
    lines = [
        f"A cell and {reference(summary)} typically score differently on "
        f"{statistics.median(shares):.1%} of the test photos."
    ]
    scores = [run.result["metrics"] for run in summary.runs]
    if probed := [each for each in scores if "test/head/probe" in each]:
        before, after = (
            100 * statistics.fmean(each[key] for each in probed)
            for key in ("test/head/probe", "test/top1")
        )
        lines.append(
            f"{'The' if probed == scores else 'Some'} heads start from a linear "
            f"probe. Training took their top-1 from the probe's {before:.2f} to "
            f"{after:.2f}, on average."
        )
    return lines


def _setting(result: dict[str, Any]) -> str:
    config = result["config"]
    model = config["model"]["init_args"]
    return (
        f"{result['data']['kind']} data with {len(result['classes'])} classes, "
        f"{'frozen ' if model.get('freeze_backbone') else ''}{model['backbone']}"
        + (f" at {size} px" if (size := config["data"].get("image_size")) else "")
    )


def _protocol(result: dict[str, Any]) -> str:
    counts = result["data"]["counts"]
    return (
        f"{_setting(result)}, {counts['train']:,} training and {counts['test']:,} test "
        f"photos, max_epochs {result['config']['trainer']['max_epochs']}"
    )
