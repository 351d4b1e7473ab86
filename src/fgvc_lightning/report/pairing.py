"""Finds the test photos that several runs share, so that they can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import read_csv
from fgvc_lightning.report import stats
from fgvc_lightning.report.results import TestedRun
from fgvc_lightning.runs import CONTENT

# A hash of the file, its label, and which of several such copies it is.
Key = tuple[str, str, int]


def on_shared_photos(runs: Sequence[TestedRun]) -> tuple[list[TestedRun], str]:
    """Cut the runs' credit to the same photos in one order, and say what was cut.

    A photo is known by its bytes and its label, since a name may pass to another.
    """
    if len({run.test_set for run in runs}) == 1:
        return list(runs), ""
    places = [_places(run) for run in runs]
    shared = sorted(set.intersection(*map(set, places)))
    contents = set.intersection(*({key[0] for key in each} for each in places))
    relabelled = len(contents - {key[0] for key in shared})
    counts = " and ".join(dict.fromkeys(f"{len(each):,}" for each in places))
    note = f"The runs share {len(shared):,} of their {counts} test photos"
    if relabelled:
        note += f", without {relabelled:,} whose label differs between them"
    require(
        len(shared) > 1,
        f"{note}, so {', '.join(str(run.folder.path) for run in runs)} cannot be "
        "compared. Test each on the same new photos, with --data.root and --out",
    )
    labels, cut = [key[1] for key in shared], []
    for run, place in zip(runs, places, strict=True):
        credit = run.credit[[place[key] for key in shared]]
        if run.metric.name == "balanced":  # The classes' sizes have changed.
            credit = (credit > 0) * stats.photo_credit(labels, labels, balanced=True)
        cut.append(replace(run, credit=credit))
    return cut, f"{note}. The scores below are on the shared ones."


def _places(run: TestedRun) -> dict[Key, int]:
    """Each photo's position in the run's credit, which is in the order of paths."""
    folder, copies, places = run.folder, Counter[tuple[str, str]](), {}
    try:
        scores = read_csv(folder.scores) if folder.scores.exists() else [{}]
        require(
            CONTENT in scores[0],
            f"the runs were tested on different photos, and {folder.path} has no "
            "hashes by which to find the shared ones. Repeat its `fgvc test` to add "
            "them; a data module of your own gives none",
        )
        contents = {row["path"]: row[CONTENT] for row in scores}
        rows = sorted(folder.read_predictions(), key=lambda row: row["path"])
        photos = [(contents[row["path"]], row["label"]) for row in rows]
    except UserError:
        raise
    except (OSError, ValueError, KeyError, IndexError) as error:
        raise UserError(f"cannot read {folder.scores}: {error}") from error
    for position, photo in enumerate(photos):
        copies[photo] += 1
        places[*photo, copies[photo]] = position
    return places
