"""Drawn birds for the demo: one body, three small marks that decide the class."""

import colorsys
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import xxhash
from PIL import Image, ImageDraw

from fgvc_lightning import cache_entries
from fgvc_lightning.data.benchmarks import read_cub
from fgvc_lightning.data.samples import Box, Index
from fgvc_lightning.errors import require
from fgvc_lightning.locks import locked

VERSION = 2  # Raise it when the drawing changes.
SIZE = 128
MAX_CLASSES, MAX_TEST_PHOTOS = 1000, 100_000
# The crown, wing and tail marks: x, y and radius, where the bird spans -1 to 1.
MARKS = ((0.52, -0.5, 0.24), (-0.05, 0.12, 0.26), (-0.72, -0.12, 0.24))
# These two keep scores well below 100%.
HIDDEN = 0.13  # The chance that a mark cannot be seen.
HUE_NOISE = 0.05


def generated_folder(
    cache: Path, classes: int, per_class: int, test_photos: int = 0
) -> Path:
    """Return a folder of drawn photos in CUB's layout, drawing it if it is new."""
    require(
        2 <= classes <= MAX_CLASSES and per_class >= 2,
        f"--data.generated_classes must be from 2 to {MAX_CLASSES} and "
        f"--data.generated_per_class at least 2, got {classes} and {per_class}",
    )
    require(
        0 <= test_photos <= MAX_TEST_PHOTOS,
        f"--data.generated_test_photos must be at most {MAX_TEST_PHOTOS:,}, got "
        f"{test_photos}",
    )
    to_test = max(per_class // 2, -(-test_photos // classes))
    name = f"{classes}x{per_class}" + (
        f"+{to_test}" if to_test > per_class // 2 else ""
    )
    folder = cache / f"generated-v{VERSION}" / name
    if not _is_sound(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_suffix(".lock")):
            if not _is_sound(folder):
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                _write(partial, classes, per_class, to_test)
                cache_entries.remember(partial / ".checksum", _checksum(partial))
                shutil.rmtree(folder, ignore_errors=True)
                partial.rename(folder)
    return folder


def _is_sound(folder: Path) -> bool:
    with suppress(OSError):  # Another process may be replacing it.
        return cache_entries.recall(folder / ".checksum") == _checksum(folder)
    return False


def _checksum(folder: Path) -> str:
    digest = xxhash.xxh3_64()
    for file in sorted(
        [*folder.glob("*.txt"), *folder.glob("images/*/*.jpg")], key=str
    ):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def read_generated(folder: Path) -> Index:
    index = read_cub(folder)
    index.kind, index.layout = "generated", "generated images"
    return index


def _write(folder: Path, classes: int, per_class: int, to_test: int) -> None:
    hues = next(n for n in range(2, MAX_CLASSES) if n ** len(MARKS) >= classes)
    names = [f"bird-{label + 1:02}" for label in range(classes)]
    photos = []
    for label, name in enumerate(names):
        (folder / "images" / name).mkdir(parents=True)
        # The label's digits pick the marks' colours; each mark has its own palette.
        colours = [
            (label // hues**place % hues + place / len(MARKS)) / hues
            for place in range(len(MARKS))
        ]
        for number in range(per_class + to_test):
            image, box = draw_bird(colours, Random(f"{label} {number}"))
            file = f"{name}/{number:03}.jpg"
            image.save(folder / "images" / file, quality=92, subsampling=0)
            corners = " ".join(f"{value:.1f}" for value in box)
            photos.append((file, label + 1, int(number < per_class), corners))
    lists = ("images", "image_class_labels", "train_test_split", "bounding_boxes")
    columns = zip(*photos, strict=True)
    for stem, values in [("classes", names), *zip(lists, columns, strict=True)]:
        lines = (f"{key} {value}\n" for key, value in enumerate(values, 1))
        (folder / f"{stem}.txt").write_text("".join(lines))


def draw_bird(hues: list[float], random: Random) -> tuple[Image.Image, Box]:
    """A bird whose marks have these hues, from 0 to 1, and its box."""
    uniform = random.uniform

    def colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
        return tuple(
            int(255 * c) for c in colorsys.hsv_to_rgb(hue % 1, saturation, value)
        )

    image = Image.new(
        "RGB", (SIZE, SIZE), colour(uniform(0, 1), 0.15, uniform(0.5, 0.8))
    )
    draw = ImageDraw.Draw(image)
    for _ in range(24):
        fill = colour(uniform(0, 1), uniform(0, 0.35), uniform(0.4, 0.85))
        x, y = uniform(0, SIZE), uniform(0, SIZE)
        draw.circle((x, y), uniform(3, 12), fill)
        draw.line((x, y, x + uniform(-30, 30), y + uniform(-30, 30)), fill, 2)

    # The bird stays in the middle half of the picture, which every crop keeps.
    reach = uniform(0.21, 0.245) * SIZE
    slack = SIZE / 4 - reach
    centre_x = SIZE / 2 + uniform(-slack, slack)
    centre_y = SIZE / 2 + uniform(-slack, slack) + uniform(-0.2, 0.2) * reach
    facing = random.choice((-1, 1))

    def at(x: float, y: float) -> tuple[float, float]:
        return centre_x + facing * x * reach, centre_y + y * reach

    body = colour(uniform(0.05, 0.15), uniform(0.1, 0.3), uniform(0.15, 0.35))
    draw.polygon([at(-1, -0.45), at(-1, 0.1), at(-0.3, 0.5), at(-0.2, -0.1)], body)
    draw.polygon([at(1, -0.25), at(0.7, -0.45), at(0.7, -0.1)], body)
    for x, y, radius in ((0, 0.2, 0.55), (0.5, -0.33, 0.36)):
        draw.circle(at(x, y), radius * reach, body)
    for (x, y, radius), hue in zip(MARKS, hues, strict=True):
        fill = colour(
            hue + random.gauss(0, HUE_NOISE), uniform(0.7, 1), uniform(0.8, 1)
        )
        if uniform(0, 1) >= HIDDEN:
            draw.circle(at(x, y), radius * reach, fill)
    return image, (centre_x - reach, centre_y - 0.75 * reach, 2 * reach, 1.5 * reach)
