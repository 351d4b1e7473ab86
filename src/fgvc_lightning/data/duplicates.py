"""Compares photos by their looks: 16×16 grey thumbnails. P: pairs, S: their side."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

SIDE = 16
FLAT = 2.0  # Grey levels. A thumbnail that varies less shows nothing to compare.
# A copy's thumbnail, at mean 0 and length 1, is this near: a correlation of 0.99.
NEAR = 0.15
# The most by which the edges of two aligned thumbnails differ, as a share of the edges.
COPY, BURST = 0.15, 0.33
# An exact search grows with the square of the photos. This one may miss a neighbour
# when another is less than 1 + SLACK times as far.
SLACK = 2
CHUNK = 2048

Pair = tuple[int, int]


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[Pair]:
    """Pair each position with the first that has the same non-empty key."""
    first: dict[Hashable, int] = {}
    for position, key in enumerate(keys):
        if key and first.setdefault(key, position) != position:
            yield first[key], position


def connected(pairs: Iterable[Pair]) -> list[list[int]]:
    """Gather, in order, the positions that `pairs` link directly or through others."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, as all SciPy is.

    links = list(pairs)
    sets = DisjointSet({position for pair in links for position in pair})
    for pair in links:
        sets.merge(*pair)
    return sorted(map(sorted, sets.subsets()))


def copy_pairs(looks: np.ndarray) -> list[Pair]:
    """Pair the photos that are one picture re-saved, resized, mirrored or turned."""
    # Flips only negate some of the cosine waves, and a turn also transposes them.
    waves = np.cos(np.pi * np.outer(range(5), np.arange(SIDE) + 0.5) / SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)

    def outline(pictures: np.ndarray) -> np.ndarray:
        sizes = np.abs(waves @ pictures @ waves.T)
        across = sizes.transpose(0, 2, 1)
        return np.where(np.tri(5), np.maximum(sizes, across), np.minimum(sizes, across))

    pairs: list[Pair] = []
    for near in _candidates(looks, outline, np.zeros(len(looks)), 3, NEAR):
        one, other = standardised(looks[near[:, 0]]), standardised(looks[near[:, 1]])
        turns = [np.rot90(other, turn, (1, 2)) for turn in range(4)]
        poses = np.stack([*turns, *(turn[..., ::-1] for turn in turns)])
        likeness = np.einsum("pij,kpij->kp", one, poses)
        alike = np.flatnonzero(likeness.max(0) > 1 - NEAR**2 / 2)
        best = poses[likeness.argmax(0)[alike], alike]
        pairs += map(tuple, near[alike[_mismatch(one[alike], best) < COPY]].tolist())
    return pairs


def burst_pairs(looks: np.ndarray, labels: np.ndarray) -> dict[Pair, float]:
    """Pair photos of a class that agree after a slight shift, zoom or tilt.

    Each pair has its mismatch, which is below `COPY` for two crops of one picture.
    """
    window = np.outer(*[np.hanning(SIDE + 2)[1:-1]] * 2)

    def outline(pictures: np.ndarray) -> np.ndarray:
        # A shift changes the phases of the waves, and hardly their sizes.
        level = (pictures * window).sum((1, 2), keepdims=True) / window.sum()
        sizes = np.abs(np.fft.rfft2((pictures - level) * window))[:, range(-3, 4), :4]
        return sizes / np.linalg.norm(sizes, axis=(1, 2), keepdims=True).clip(1e-6)

    pairs: dict[Pair, float] = {}
    for near in _candidates(looks, outline, labels, 6, 0.5):
        one, other = standardised(looks[near[:, 0]]), standardised(looks[near[:, 1]])
        related = np.flatnonzero((one * other).sum((1, 2)) > 0.3)
        mismatches = _mismatch(one[related], other[related]).tolist()
        judged = zip(near[related].tolist(), mismatches, strict=True)
        pairs |= {(i, j): mismatch for (i, j), mismatch in judged if mismatch < BURST}
    return pairs


def standardised(looks: np.ndarray) -> np.ndarray:
    """`(P, S, S)` pictures at mean 0 and length 1, so that exposure does not count."""
    centred = looks - looks.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True).clip(1e-6)


def _candidates(
    looks: np.ndarray,
    outline: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    neighbours: int,
    radius: float,
) -> Iterator[np.ndarray]:
    """Yield `(P, 2)` positions of photos that have one label and a similar outline."""
    from scipy.spatial import KDTree

    usable, outlines = [], []
    for start in range(0, len(looks), CHUNK):
        part = looks[start : start + CHUNK]
        varied = np.flatnonzero(part.std(axis=(1, 2), dtype=np.float32) > FLAT)
        if len(varied):
            usable.append(start + varied)
            outlines.append(
                outline(standardised(part[varied])).reshape(len(varied), -1)
            )
    if not usable:
        return
    positions = np.concatenate(usable)
    points = np.column_stack([labels[positions], np.concatenate(outlines)])
    _, near = KDTree(points).query(
        points, neighbours + 1, eps=SLACK, distance_upper_bound=radius
    )
    rows, ranks = np.nonzero((near < len(points)) & (near != np.c_[: len(points)]))
    pairs = np.unique(np.sort(positions[np.c_[rows, near[rows, ranks]]]), axis=0)
    for start in range(0, len(pairs), CHUNK):
        yield pairs[start : start + CHUNK]


def _mismatch(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Align `(P, S, S)` pictures by Lucas and Kanade's method; compare their edges."""
    inner = np.arange(2, SIDE - 2, dtype=np.float32)  # The rim may be out of the frame.
    x = np.linspace(-1, 1, len(inner), dtype=np.float32)
    y, shape = x[:, None], (len(one), len(inner) ** 2)

    def moved(pictures: np.ndarray, shift: np.ndarray) -> np.ndarray:
        gaps = (
            inner[:, None] + shift[..., None, None] - np.arange(SIDE, dtype=np.float32)
        )
        weights = np.exp(-(gaps**2) / (2 * 0.8**2))  # A blur that also interpolates.
        weights /= weights.sum(-1, keepdims=True)
        return standardised(weights[:, 1] @ pictures @ weights[:, 0].transpose(0, 2, 1))

    def edges(pictures: np.ndarray) -> np.ndarray:
        squares = [np.square(np.diff(pictures, axis=n)).sum((1, 2)) for n in (1, 2)]
        return np.sqrt(squares[0] + squares[1])

    shift = np.zeros((len(one), 2), np.float32)
    for _ in range(3):
        first, second = moved(one, -shift / 2), moved(other, shift / 2)
        mean, change = (first + second) / 2, (first - second).reshape(*shape, 1)
        down, right = np.gradient(mean, axis=(1, 2))
        # What a shift, a zoom, a tilt, contrast and brightness each do to the picture.
        effects = [right, down, right * x + down * y, right * y - down * x, mean]
        basis = np.stack([*effects, np.ones_like(mean)], 1).reshape(
            len(one), 6, shape[1]
        )
        columns = basis.transpose(0, 2, 1)
        ridge = 1e-4 * np.eye(6, dtype=np.float32)
        amounts = np.linalg.solve(basis @ columns + ridge, basis @ change)
        shift = (shift + amounts[:, :2, 0]).clip(-2, 2)
    left = (change - columns @ amounts).reshape(mean.shape)
    return edges(left) / edges(mean).clip(1e-6)
