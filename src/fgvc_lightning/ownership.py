"""Lets a command replace only the files that it wrote.

Each folder that we write to has a hidden ledger, with a line for each version of each
file: its name, the command that owns it, and a hash of its content. So a file of the
user's is safe whatever its name, and so is one of ours that they have edited.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from fgvc_lightning.errors import require

LEDGER = ".fgvc-files"
RUN, SWEEP, REPORT = "run", "sweep", "report"

Entry = tuple[str, str, str]

# Release 0.1.0 kept no ledger. Its files, with their owners and telling content.
_UNLISTED = {
    "config.yaml": (RUN, b"format: 1\n"),
    "split.csv": (RUN, b"path,label,split,group\r\n"),
    "history.csv": (RUN, b"epoch,seconds"),
    "predictions.csv": (RUN, b"path,label,predicted,confidence\r\n"),
    "groups.csv": (RUN, b"group,classes,photos,"),
    "report.html": (REPORT, b'<meta name="generator" content="fgvc-lightning">'),
    "sweep.json": (SWEEP, b'"format": 1,'),
    "table.md": (SWEEP, b"To reproduce:"),
    "table.csv": (SWEEP, b",runs,mean,low,high,"),
    "table.tex": (SWEEP, b"\\begin{tabular}"),
}
# An entry stays true, so a ledger is read again only for one that is not here.
_known: dict[Path, set[Entry]] = {}


def claim(owner: str, paths: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse unless `owner` may write all of `paths`, none of which is an input."""
    read = {path.resolve() for path in inputs}
    for path in paths:
        advice = "move it, or choose another --out"
        blocked = [p for p in path.parents if p.exists() and not p.is_dir()]
        require(not blocked, f"{(blocked or [path])[0]} is not a folder; {advice}")
        require(not path.is_dir(), f"{path} is a folder; {advice}")
        require(
            path.resolve() not in read,
            f"{path} is this command's input and would be lost; {advice}",
        )
        require(
            _UNLISTED.get(path.name, [owner])[0] == owner
            or not holds_results(path.parent),
            f"{path} belongs to the results in its folder; choose another --out",
        )
        require(
            not path.exists() or not path.stat().st_size or owns(owner, path),
            f"{path} would be lost: this command did not write it, or it has been "
            f"changed since; {advice}",
        )


def require_outside(out: Path, photos: Iterable[Path]) -> None:
    """Refuse an output inside a folder that is searched for photos."""
    for folder in photos:
        require(
            not (folder.is_dir() and out.resolve().is_relative_to(folder.resolve())),
            f"--out {out} lies inside the dataset {folder}, among the photos; choose "
            "an --out outside it",
        )


def owns(owner: str, path: Path) -> bool:
    """Whether `path` is just as `owner` wrote it."""
    folder, entry = path.parent.absolute(), (path.name, owner, _digest(path))
    if entry not in _known.get(folder, ()):
        _known[folder] = entries(folder)
    return entry in _known[folder]


def enter(owner: str, path: Path, content: Path) -> None:
    """Record that `content` is about to become `path`. A kill leaves both known."""
    ledger = path.parent / LEDGER
    earlier = set() if ledger.exists() else entries(path.parent)
    lines = [*sorted(earlier), (path.name, owner, _digest(content))]
    with ledger.open("a", encoding="ascii") as file:
        file.write("".join(f"\n{json.dumps(line)}" for line in lines))


def entries(folder: Path) -> set[Entry]:
    """Every version of every file that a command has written in `folder`."""
    if not (folder / LEDGER).exists():
        return _adopt(folder)
    found = set()
    for line in (folder / LEDGER).read_bytes().splitlines():
        with suppress(ValueError, TypeError):
            name, owner, digest = json.loads(line)
            found.add((name, owner, digest))
    return found


def holds_results(folder: Path) -> bool:
    """Whether this is a run's or a sweep's folder."""
    if any(_has(folder / n, b'"format": 1,') for n in ("result.json", "sweep.json")):
        return True
    return all(_has(folder / n, _UNLISTED[n][1]) for n in ("config.yaml", "split.csv"))


def _adopt(folder: Path) -> set[Entry]:
    owners = {}
    if holds_results(folder):
        known = _UNLISTED.items()
        owners = {
            name: owner for name, (owner, sign) in known if _has(folder / name, sign)
        }
    elif (folder / ".plots").exists():
        stems = (folder / ".plots").read_text("utf-8").split()
        owners = {f"{stem}.{kind}": REPORT for stem in stems for kind in ("png", "pdf")}
    return {
        (name, owner, _digest(folder / name))
        for name, owner in owners.items()
        if (folder / name).is_file()
    }


def _has(path: Path, sign: bytes) -> bool:
    return path.is_file() and sign in path.read_bytes()


def _digest(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
