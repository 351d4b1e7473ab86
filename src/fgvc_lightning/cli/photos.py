"""What the commands that take loose photos share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fgvc_lightning.cli.console import say
from fgvc_lightning.errors import UserError, require

EXIT_CODE = "An unreadable photo is named and left out, and the exit code is then 1."


class Unreadable:
    """Names and counts the photos that are left out."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    def __call__(self, error: UserError) -> None:
        if str(error) not in self.messages:
            self.messages.add(str(error))
            say(str(error))

    @property
    def count(self) -> int:
        return len(self.messages)

    def exit_code(self) -> int:
        if self.count:
            say(f"Left out as unreadable: {self.count:,}")
        return int(self.count > 0)


def count_photos(sources: list[Path]) -> int:
    from fgvc_lightning.data.images import find_images
    from fgvc_lightning.data.samples import preview_list

    ignored: list[str] = []
    total = sum(1 for source in sources for _ in find_images(source, ignored))
    if ignored:
        say(f"Ignored, as not photos ({len(ignored):,}): {preview_list(ignored, 3)}")
    require(total, f"there are no photos in {preview_list(sources)}")
    return total


def progress(items: Iterable[Any], total: int) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, total=total, unit="photo", delay=1)
