"""Seeded, stratified splits that keep related photos on one side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from fgvc_lightning.data.memory import FileMemory, text_digest
from fgvc_lightning.data.samples import Index, Sample
from fgvc_lightning.errors import require

RARE = 5


def complete_splits(
    index: Index,
    memory: FileMemory,
    *,
    val_fraction: float,
    test_fraction: float,
    seed: int,
) -> None:
    """Make the splits that `index` lacks out of its training photos."""
    splits = index.splits
    if test_fraction == 1 and not splits["test"]:
        splits.update(train=[], val=[], test=splits["train"] + splits["val"])
    for split, fraction in (("test", test_fraction), ("val", val_fraction)):
        pool = splits["train"]
        if fraction and pool and not splits[split]:
            digests = memory.digests([sample.file for sample in pool])
            units = connected([digests, [sample.group for sample in pool]])
            held = hold_out(pool, units, fraction, f"{split} {seed}")
            require(held, f"too few photos for --data.{split}_fraction {fraction}")
            splits[split] = [s for i, s in enumerate(pool) if i in held]
            splits["train"] = [s for i, s in enumerate(pool) if i not in held]


def connected(keyings: Iterable[Sequence[Hashable]]) -> list[list[int]]:
    """Gather the positions that share a non-empty key in any of `keyings`."""
    parent: list[int] = []

    def find(position: int) -> int:
        while parent[position] != position:
            parent[position] = position = parent[parent[position]]
        return position

    for keys in keyings:
        parent = parent or list(range(len(keys)))
        first: dict[Hashable, int] = {}
        for position, key in enumerate(keys):
            if key:
                parent[find(position)] = find(first.setdefault(key, position))
    units = defaultdict(list)
    for position in range(len(parent)):
        units[find(position)].append(position)
    return list(units.values())


def hold_out(
    samples: Sequence[Sample], units: list[list[int]], fraction: float, seed: str
) -> set[int]:
    """Choose whole units that come near `fraction` of each class, and never all of it."""
    total = Counter(sample.label for sample in samples)
    wanted = {label: max(1, round(fraction * n)) for label, n in total.items()}
    taken: Counter[int] = Counter()
    held: set[int] = set()

    def luck(unit: list[int]) -> str:
        return text_digest(f"{seed} {min(samples[i].name for i in unit)}")

    for unit in sorted(units, key=luck):
        counts = Counter(samples[i].label for i in unit)
        gain = sum(
            abs(wanted[c] - taken[c]) - abs(wanted[c] - taken[c] - n)
            for c, n in counts.items()
        )
        if gain > 0 and all(taken[c] + n < total[c] for c, n in counts.items()):
            taken.update(counts)
            held.update(unit)
    return held
