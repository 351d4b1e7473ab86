"""Finds photos that are copies of one another, also resized, re-saved or mirrored."""

import base64
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image

from fgvc_lightning.data.images import load_image
from fgvc_lightning.data.memory import FileMemory
from fgvc_lightning.errors import UserError

SIDE = 16
# Between thumbnails of mean 0 and length 1: a correlation of about 0.99.
NEAR = 0.15
FLAT = 2.0  # Grey levels. A thumbnail that varies less shows nothing to compare.
NEIGHBOURS = 4
# An exact search grows with the square of the photos. This one may miss a pair
# beyond NEAR / (1 + SLACK), and copies are nearer than that.
SLACK = 2
CHUNK = 8192

Pair = tuple[int, int]


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[Pair]:
    """Pair each position with the first that has the same non-empty key."""
    first: dict[Hashable, int] = {}
    for position, key in enumerate(keys):
        if key and first.setdefault(key, position) != position:
            yield first[key], position


def connected(pairs: Iterable[Pair]) -> list[list[int]]:
    """Gather the positions that `pairs` link, directly or through others."""
    parent: dict[int, int] = {}

    def top(position: int) -> int:
        while parent.setdefault(position, position) != position:
            parent[position] = parent[parent[position]]
            position = parent[position]
        return position

    for one, other in pairs:
        parent[top(one)] = top(other)
    sets = defaultdict(list)
    for position in sorted(parent):
        sets[top(position)].append(position)
    return list(sets.values())


def lookalike_pairs(
    files: Sequence[str], memory: FileMemory, labels: Sequence[int] | None = None
) -> list[Pair]:
    """Pair positions whose thumbnails agree, and whose `labels` do if given."""
    from scipy.fft import dctn  # Slow to import, and official splits do without.
    from scipy.spatial import KDTree

    stored = b"".join(map(base64.b64decode, memory.recall("comparing", _look, files)))
    looks = np.frombuffer(stored, np.uint8).reshape(-1, SIDE, SIDE).astype(np.float32)
    looks -= looks.mean(axis=(1, 2), keepdims=True)
    length = np.sqrt(np.einsum("nij,nij->n", looks, looks))
    usable = np.flatnonzero(length > FLAT * SIDE)
    if len(usable) < 2:
        return []
    looks /= length.clip(1)[:, None, None]
    waves = dctn(looks, axes=(1, 2), norm="ortho", overwrite_x=True)
    # Mirroring a picture negates its odd horizontal waves. So the sizes of the
    # longest waves ignore it, and are never further apart than the thumbnails.
    mirror = np.resize(np.array([1, -1], np.float32), SIDE)
    outline = np.abs(waves[usable, :5, :5]).reshape(len(usable), -1)
    if labels is not None:  # In place of the mean, which is 0.
        outline[:, 0] = np.asarray(labels)[usable]
    tree = KDTree(outline)

    pairs: list[Pair] = []
    for start in range(0, len(usable), CHUNK):
        _, near = tree.query(
            outline[start : start + CHUNK],
            NEIGHBOURS,
            eps=SLACK,
            distance_upper_bound=NEAR,
        )
        rows, ranks = np.nonzero(near < len(usable))
        one, other = usable[start + rows], usable[near[rows, ranks]]
        one, other = one[one != other], other[one != other]
        by_column = np.einsum("nij,nij->nj", waves[one], waves[other])
        likeness = np.maximum(by_column.sum(axis=1), by_column @ mirror)
        alike = likeness > 1 - NEAR**2 / 2
        pairs += zip(one[alike].tolist(), other[alike].tolist(), strict=True)
    return pairs


def _look(file: str) -> str:
    try:
        image = load_image(file, at_least=8 * SIDE).convert("L")
        pixels = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()
    except UserError:  # Reported when its split is prepared.
        pixels = bytes(SIDE * SIDE)
    return base64.b64encode(pixels).decode()
