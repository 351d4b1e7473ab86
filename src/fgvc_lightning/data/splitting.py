"""Seeded, stratified splits that keep copies, bursts and groups on one side."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from fgvc_lightning.data.duplicates import connected
from fgvc_lightning.data.file_hashes import FileHashes, text_digest
from fgvc_lightning.data.samples import SPLITS, Index, Sample
from fgvc_lightning.data.traits import equal, read_traits, related
from fgvc_lightning.errors import require

RARE = 5
FOLDS = 10


def complete_splits(
    index: Index,
    memory: FileHashes,
    *,
    val_fraction: float,
    test_fraction: float,
    seed: int,
) -> None:
    """Make the splits that `index` lacks out of its training photos."""
    train, val, test = (index.splits[split] for split in SPLITS)
    if test_fraction == 1 and not test:
        index.splits.update(train=[], val=[], test=train + val)
        return
    fractions = {
        "test": 0 if test else test_fraction,
        "val": 0 if val else val_fraction,
    }
    if not train or not (val or any(fractions.values())):
        return

    traits = read_traits(train + val, None if index.kind == "generated" else memory)
    same, frames, alike = memory.once([traits], lambda: related(traits))
    if val:
        leaked = {i for unit in connected(same) if unit[0] < len(train) for i in unit}
        numbered = list(enumerate(val, len(train)))
        index.splits["val"] = [s for i, s in numbered if i not in leaked]
        copies = [s.name for i, s in numbered if i in leaked]
        index.warn("validation photos left out, as copies of training photos", copies)
    links = same + frames + alike + equal(traits[: len(train)], "group")
    units = [[i for i in unit if i < len(train)] for unit in connected(links)]
    alone = set(range(len(train))).difference(*units)
    units = [unit for unit in units if unit] + [[i] for i in alone]

    for split, fraction in fractions.items():
        if fraction:
            held = hold_out(train, units, fraction, f"{split} {seed}")
            require(
                held,
                f"--data.{split}_fraction {fraction} can hold out nothing: no class "
                "has two photos that are not copies, nor in one burst (by look, or "
                "by camera and time) or group. Give your own split, or "
                "--data.group_column none",
            )
            index.splits[split] = [train[i] for i in sorted(held)]
            units = [unit for unit in units if unit[0] not in held]
    index.splits["train"] = [train[i] for i in sorted(i for u in units for i in u)]


def deal_folds(samples: Sequence[Sample], kind: str, memory: FileHashes) -> list[int]:
    """Deal each class round the folds, with copies, bursts and groups kept whole."""
    traits = read_traits(samples, None if kind == "generated" else memory)
    links = chain(*memory.once([traits], lambda: related(traits)))
    first = {i: min(u) for u in connected([*links, *equal(traits, "group")]) for i in u}
    leaders = (i for i in range(len(samples)) if first.get(i, i) == i)
    turns = {
        i: n for n, i in enumerate(sorted(leaders, key=lambda i: samples[i].label))
    }
    return [turns[first.get(i, i)] % FOLDS for i in range(len(samples))]


def hold_out(
    samples: Sequence[Sample], units: list[list[int]], fraction: float, seed: str
) -> set[int]:
    """Choose whole units that come near `fraction` of each class, never all of it."""
    total = Counter(samples[i].label for unit in units for i in unit)
    wanted = {label: max(1, round(fraction * n)) for label, n in total.items()}
    taken = dict.fromkeys(total, 0)
    held: set[int] = set()

    def luck(unit: list[int]) -> str:
        # By name and not by position, so that new photos displace few old ones.
        return text_digest(f"{seed} {min(samples[i].name for i in unit)}")

    def take(unit: list[int], counts: Counter[int]) -> None:
        if all(taken[label] + n < total[label] for label, n in counts.items()):
            held.update(unit)
            for label, n in counts.items():
                taken[label] += n

    too_large = []
    for unit in sorted(units, key=luck):
        first = samples[unit[0]].label
        if len(unit) == 1 and taken[first] >= wanted[first]:
            continue
        counts = Counter(samples[i].label for i in unit)
        gaps = [(wanted[label] - taken[label], n) for label, n in counts.items()]
        if sum(abs(gap) - abs(gap - n) for gap, n in gaps) > 0:
            take(unit, counts)
        else:
            too_large.append((unit, counts))
    # Overshooting is better than leaving a class with no held-out photo.
    for unit, counts in sorted(too_large, key=lambda pair: len(pair[0])):
        if not any(taken[label] for label in counts):
            take(unit, counts)
    return held


def warn_of_thin_splits(index: Index) -> None:
    """Report rare classes, classes that a split lacks, and groups that span splits."""
    counts = {s: Counter(sample.label for sample in index.splits[s]) for s in SPLITS}
    classes = list(enumerate(index.class_names))
    for split, count in counts.items():
        lacking = [name for label, name in classes if count and not count[label]]
        index.warn(f"classes with no {split} photo", lacking)
    rare = [name for label, name in classes if 0 < counts["train"][label] < RARE]
    index.warn(f"rare classes, with fewer than {RARE} training photos", rare)
    groups = Counter(
        group for split in SPLITS for group in {s.group for s in index.splits[split]}
    )
    spanning = sorted(group for group, n in groups.items() if group and n > 1)
    index.warn("groups that the given split puts on two sides", spanning)
