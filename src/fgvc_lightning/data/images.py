"""Finds the photos in a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from fgvc_lightning import ownership
from fgvc_lightning.data.decoding import FORMATS
from fgvc_lightning.errors import require

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".jp2"),
    *(".avif", ".heic", ".heif", ".hif"),
)
# These pass for TIFF, of which Pillow would read only the small preview.
RAW_SUFFIXES = (".arw", ".cr2", ".dng", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".srw")
SYSTEM_NAMES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir"}
    | {"$recycle.bin", "system volume information", "lost+found"}
)
_RESULT_NAMES = frozenset({"result.json", "sweep.json", "config.yaml"})


def find_images(source: str | Path, ignored: list[str] | None = None) -> Iterator[Path]:
    """Yield one file, or the photos under a folder in sorted order.

    Hidden and system files are passed over. Other files that are not photos are
    appended to `ignored`.
    """
    source = Path(source)
    require(source.exists(), f"{source} does not exist")
    if not source.is_dir():
        return iter([source])
    return map(Path, walk_images(str(source), [] if ignored is None else ignored))


def walk_images(
    folder: str,
    ignored: list[str],
    is_elsewhere: Callable[[Path], bool] = lambda target: False,
    parents: tuple[str, ...] = (),
) -> Iterator[str]:
    """`find_images` for a folder, as text, without our own plots and figures.

    Links to folders are followed, unless they lead back up or `is_elsewhere`.
    """
    entries, parents = visible_entries(folder), (*parents, os.path.realpath(folder))
    if any(e.name in _RESULT_NAMES for e in entries) and ownership.holds_results(
        Path(folder)
    ):
        return
    ours = {name for name, _, _ in ownership.entries(Path(folder))}
    for entry in entries:
        if entry.is_dir():
            target = Path(entry.path).resolve() if entry.is_symlink() else None
            if target and (
                any(Path(parent).is_relative_to(target) for parent in parents)
                or is_elsewhere(target)
            ):
                ignored.append(f"{entry.path}/")
            else:
                yield from walk_images(entry.path, ignored, is_elsewhere, parents)
        elif entry.name in ours:
            continue
        elif is_image(entry):
            yield entry.path
        else:
            ignored.append(entry.path)


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """List a folder by name, without hidden and system files."""
    with os.scandir(folder) as entries:
        visible = [
            entry
            for entry in entries
            if entry.name[0] != "." and entry.name.lower() not in SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: entry.name)


def is_image(entry: os.DirEntry[str]) -> bool:
    """Go by the suffix, so that broken photos are reported, or else by content."""
    if entry.name.lower().endswith(SUFFIXES):
        return True
    if entry.name.lower().endswith(RAW_SUFFIXES) or not entry.is_file():
        return False
    try:
        Image.open(entry.path, formats=FORMATS).close()
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)
    return True
