"""Recovers the split of a run of release 0.1.0, which knew its photos only by bytes."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.runs import RunFolder

Record = Mapping[str, Any]


def restore_split(data: FGVCDataModule, record: Record) -> bool:
    """Split `data` as the run did, if it still is the run's data."""
    pool, known = data.given["train"], record["data"]

    def holding(split: str, side: str) -> np.ndarray:
        contents = data.traits(data.given[split])["content"]
        return np.isin(contents, record["photos"][side].numpy())

    source = "val" if data.given["val"] else "train"
    rest = ~(holding("train", "train") | holding("train", "val"))
    splits = {
        "train": list(compress(pool, holding("train", "train"))),
        "val": list(compress(data.given[source], holding(source, "val"))),
        "test": data.given["test"] + list(compress(pool, rest)),
    }
    if any(len(splits[split]) != known["counts"][split] for split in SPLITS):
        return False
    present = {split: data.samples(split) for split in SPLITS}
    for chosen in (splits, present):
        for split in SPLITS:
            data.use_samples(split, chosen[split])
        if data.fingerprint(["train", "val"]) == known["train_fingerprint"]:
            return True
    return False


def recover_seen(record: Record, data: FGVCDataModule, checkpoint: Path) -> Seen:
    """What the run saw: from its data if that is unchanged, or else its split.csv."""
    if restore_split(data, record):
        return data.seen()
    photos = record["photos"]
    by_bytes = Seen.from_stored({s: {"content": photos[s]} for s in photos})
    with suppress(UserError):
        listed = FGVCDataModule(
            str(RunFolder(checkpoint.parent).split), test_fraction=0
        )
        listed.use_classes(data.class_names)
        if len(listed.samples("train")) == len(photos["train"]):
            return by_bytes | Seen({s: listed.traits(listed.given[s]) for s in SPLITS})
    pool = data.traits(data.given["train"] + data.given["val"])["content"]
    its_own = len(pool) == sum(record["data"]["counts"].values())
    its_own |= str(data.root) == record["config"]["data"]["root"]
    require(
        not its_own or data.given["test"] or np.isin(photos["train"], pool).all(),
        f"{checkpoint} is from release 0.1.0, which knew its training photos only by "
        f"their bytes, and some in {data.root} have changed. Put the run's split.csv "
        "beside it, with the photos' present paths, or give only new photos",
    )
    return by_bytes
