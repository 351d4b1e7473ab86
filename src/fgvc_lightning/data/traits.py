"""What a photo is known by, and which photos are too close to be split apart."""

import base64
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import xxhash
from PIL import ExifTags, Image

from fgvc_lightning.data import duplicates
from fgvc_lightning.data.decoding import FORMATS, load_image
from fgvc_lightning.data.duplicates import SIDE, Pair, connected, equal_pairs
from fgvc_lightning.data.file_hashes import FileHashes
from fgvc_lightning.data.samples import Sample
from fgvc_lightning.errors import UserError

# Each key is a hash, and 0 means unknown.
KEYS = ("content", "pixels", "file", "name", "group", "camera")
TRAITS = np.dtype(
    [
        *((key, "<i8") for key in KEYS),
        ("second", "<i8"),  # When it was taken.
        ("label", "<i8"),
        ("look", "u1", (SIDE, SIDE)),
    ]
)
# Seconds between frames, and the most frames that are surely a burst at that pace.
BURST_PACES = ((5, 8), (1, 50))
FRAMES_A_SECOND = 20


def read_traits(samples: Sequence[Sample], memory: FileHashes | None) -> np.ndarray:
    """One `TRAITS` row a photo. Without a `memory` no photo is opened."""
    traits = np.zeros(len(samples), TRAITS)
    traits["file"] = [key_of(os.path.normpath(sample.file)) for sample in samples]
    traits["name"] = [key_of(os.path.splitext(s.name)[0]) for s in samples]  # noqa: PTH122
    traits["group"] = [key_of(sample.group) for sample in samples]
    traits["label"] = [sample.label for sample in samples]
    if memory and samples:
        files = [sample.file for sample in samples]
        traits["content"] = [int(digest[:15], 16) for digest in memory.digests(files)]
        looks, *rest = zip(*memory.recall("comparing", _inspect, files), strict=True)
        traits["pixels"], traits["camera"], traits["second"] = rest
        stored = b"".join(map(base64.b64decode, looks))
        traits["look"] = np.frombuffer(stored, np.uint8).reshape(-1, SIDE, SIDE)
    return traits


def key_of(text: str) -> int:
    return (
        xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) >> 4
        if text
        else 0
    )


def equal(traits: np.ndarray, *keys: str) -> list[Pair]:
    """Pair the photos that share one of these keys."""
    return [pair for key in keys for pair in equal_pairs(traits[key].tolist())]


def related(traits: np.ndarray) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Pair the copies of a picture, the frames of a burst, and mere look-alikes.

    Look-alikes, such as a class's photos from one camera trap, share a backdrop with
    many others. It is safer to keep them together, but they may be distinct photos.
    """
    looks, labels = traits["look"], traits["label"]
    turned = duplicates.copy_pairs(looks)
    mismatches = duplicates.burst_pairs(looks, labels)
    crowded = _crowds(
        [*turned, *mismatches, *duplicates.burst_pairs(looks, 0 * labels)], labels
    )
    same = equal(traits, "content", "pixels")
    same += [pair for pair in turned if pair[0] not in crowded]
    frames = [pair for pair in mismatches if pair[0] not in crowded]
    same += [pair for pair in frames if mismatches[pair] < duplicates.COPY]
    alike = _without_backdrops(turned, labels) + _without_backdrops(mismatches, labels)

    timed = np.flatnonzero(traits["second"])
    # A camera whose clock was never set gives every photo one time.
    _, moment, counts = np.unique(
        traits["second"][timed], return_inverse=True, return_counts=True
    )
    timed = timed[counts[moment] <= FRAMES_A_SECOND]
    order = timed[np.lexsort([traits[k][timed] for k in ("second", "camera", "label")])]
    steps = {key: np.diff(traits[key][order]) for key in ("second", "camera", "label")}
    for seconds, longest in BURST_PACES:
        close = (steps["second"] <= seconds) & ((steps["camera"] | steps["label"]) == 0)
        pairs = zip(order[:-1][close].tolist(), order[1:][close].tolist(), strict=True)
        frames += _without_backdrops(pairs, labels, longest)
    return same, frames, alike


def _crowds(pairs: Iterable[Pair], labels: np.ndarray) -> set[int]:
    """The photos that look like several of another class, or like much of their own."""
    sizes, crowded = Counter(labels.tolist()), set()
    for unit in connected(pairs):
        label, most = Counter(labels[unit].tolist()).most_common()[0]
        if len(unit) - most > 1 or most > max(8, sizes[label] / 3):
            crowded.update(unit)
    return crowded


def _without_backdrops(
    pairs: Iterable[Pair], labels: np.ndarray, longest: int = 0
) -> list[Pair]:
    """Drop the links of a set that could not be held out whole, as a studio's photos.

    That is a set with three labels, or with most of a class. One of up to `longest`
    photos always stays.
    """
    links, sizes = list(pairs), Counter(labels.tolist())
    dropped: set[int] = set()
    for unit in connected(links):
        counts = Counter(labels[unit].tolist())
        most = any(
            n > max(8, 0.75 * sizes[label]) or n == sizes[label] > 3
            for label, n in counts.items()
        )
        if len(unit) > longest and (most or len(counts) > 2):
            dropped.update(unit)
    return [pair for pair in links if pair[0] not in dropped]


def _inspect(file: str) -> tuple[str, int, int, int]:
    """A photo's look, and the keys of its pixels, its camera and its time."""
    try:
        image = load_image(file, at_least=4 * SIDE)
    except UserError:  # Reported when its split is prepared.
        return base64.b64encode(bytes(SIDE * SIDE)).decode(), 0, 0, 0
    look = image.convert("L").resize((SIDE, SIDE), Image.Resampling.LANCZOS).tobytes()
    pixels = xxhash.xxh3_64_intdigest(image.tobytes()) >> 4
    return base64.b64encode(look).decode(), pixels, *_camera_and_time(file)


def _camera_and_time(file: str) -> tuple[int, int]:
    names = ExifTags.Base
    with suppress(Exception), Image.open(file, formats=FORMATS) as image:
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        parts = (names.Make, names.Model, names.BodySerialNumber)
        camera = " ".join(str(tags[part]) for part in parts if part in tags)
        # Without a camera, DateTime may be when a program converted the whole folder.
        text = tags.get(names.DateTimeOriginal) or (camera and tags[names.DateTime])
        taken = datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC)
        return key_of(camera), int(taken.timestamp())
    return 0, 0
