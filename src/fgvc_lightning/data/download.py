"""Fetches, verifies and unpacks the benchmarks."""

import hashlib
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from huggingface_hub.file_download import http_get
from tqdm import tqdm

from fgvc_lightning.errors import UserError, first_line, require
from fgvc_lightning.locks import locked


class Archive(NamedTuple):
    url: str
    checksums: tuple[str, ...]  # `algorithm:digest`; any one may match.

    @property
    def name(self) -> str:
        return Path(urlsplit(self.url).path).name


class Source(NamedTuple):
    folder: str
    archives: tuple[Archive, ...]
    gigabytes: float  # Unpacked, roughly.
    by_hand: str = ""  # What to do, where nothing may or can be fetched.


_DOGS = "http://vision.stanford.edu/aditya86/ImageNetDogs"
_CUB_SHA = "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
_DOG_IMAGES_SHA = "a443fc2f9a851aa1a7b8e4fa4af94b8459fce2c9f5a2f4dd4669cf9673a4ec58"
_DOG_LISTS_SHA = "34b47cacd9a98b5d150e084f24d29391c084c55272295ec65c85651bc35f4d6c"
_CUB = Archive(
    "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    (f"sha256:{_CUB_SHA}",),
)
_DOG_IMAGES = Archive(f"{_DOGS}/images.tar", (f"sha256:{_DOG_IMAGES_SHA}",))
_DOG_LISTS = Archive(f"{_DOGS}/lists.tar", (f"sha256:{_DOG_LISTS_SHA}",))
_AIRCRAFT = Archive(
    "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/"
    "fgvc-aircraft-2013b.tar.gz",
    ("md5:d4acdd33327262359767eeaa97a4f732", "md5:32eca553f897e747706144f3bb444df0"),
)
_NABIRDS = Archive("nabirds.tar.gz", ("md5:df21a9e4db349a14e2b08adfd45873bd",))

SOURCES = {
    "cub": Source("CUB_200_2011", (_CUB,), 1.3),
    "dogs": Source("stanford_dogs", (_DOG_IMAGES, _DOG_LISTS), 0.9),
    "aircraft": Source("fgvc-aircraft-2013b", (_AIRCRAFT,), 2.9),
    "nabirds": Source(
        "nabirds",
        (_NABIRDS,),
        10,
        "NABirds needs your consent. Accept its terms at "
        "https://dl.allaboutbirds.org/nabirds, save nabirds.tar.gz in {folder}, and "
        "run this command again to verify and unpack it",
    ),
    "cars": Source(
        "stanford_cars",
        (),
        2,
        "Stanford Cars' own links are dead. Unpack a mirror that you trust in "
        "{folder}: cars_train, cars_test, devkit and cars_test_annos_withlabels.mat; "
        "or car_ims and cars_annos.mat; or train and test folders of classes. "
        "`fgvc data check` should then count 8,144 and 8,041 photos",
    ),
}


def download(name: str, folder: Path, mirror: str | None = None) -> Path:
    """Return the dataset's folder inside `folder`, doing only what is still to do.

    Args:
        name: A key of `SOURCES`.
        folder: Where the archives and the dataset go. Archives already there are used.
        mirror: The address of a folder that serves the same archives.
    """
    source = SOURCES[name]
    target = folder / source.folder
    if target.exists():
        return target
    absent = [a for a in source.archives if not (folder / a.name).exists()]
    if source.by_hand and (absent or not source.archives):
        raise UserError(source.by_hand.format(folder=folder))
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / f".{name}.lock"):
        if target.exists():
            return target
        staging = folder / f".{name}.unpacking"
        shutil.rmtree(staging, ignore_errors=True)
        needed = source.gigabytes * (2 if absent else 1)
        free = shutil.disk_usage(folder).free / 1e9
        require(
            needed <= free, f"{name} needs {needed} GB; {folder} has {free:.1f} free"
        )
        try:
            for archive in source.archives:
                unpack(_fetch(archive, folder, mirror), staging)
            top = staging / source.folder
            if top.is_dir():  # CUB has one file beside its folder.
                for stray in set(staging.iterdir()) - {top}:
                    stray.rename(top / stray.name)
            (top if top.is_dir() else staging).rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return target


def _fetch(archive: Archive, folder: Path, mirror: str | None) -> Path:
    file = folder / archive.name
    if file.exists():
        require(_matches(file, archive), f"{file} has the wrong checksum; remove it")
        return file
    url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
    partial = folder / f"{archive.name}.partial"
    if not (partial.exists() and _matches(partial, archive)):
        with partial.open("ab") as out:
            try:
                http_get(url, out, resume_size=out.tell(), displayed_filename=file.name)
            except Exception as error:  # The HTTP client's types vary by release.
                raise OSError(
                    f"cannot download {url}: {first_line(error)}\nRun again to resume "
                    f"{partial.name}, try --mirror, or save the file as {file}"
                ) from error
        if not _matches(partial, archive):
            partial.unlink()
            raise OSError(f"{url} has the wrong checksum, so it was discarded")
    return partial.rename(file)


def _matches(file: Path, archive: Archive) -> bool:
    algorithm = archive.checksums[0].partition(":")[0]
    with file.open("rb") as content:
        digest = hashlib.file_digest(content, algorithm).hexdigest()
    return f"{algorithm}:{digest}" in archive.checksums


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a tar file of plain files and folders, none of which leaves `folder`."""
    # tarfile's own filters need Python 3.11.4, and Debian 12 has 3.11.2.
    try:
        with tarfile.open(archive) as tar:
            for member in tqdm(tar, f"unpacking {archive.name}", unit="file", delay=2):
                name = Path(member.name)
                if name.anchor or ".." in name.parts:
                    raise tarfile.TarError(f"{name} lies outside its folder")
                if member.isdir():
                    continue
                if not (member.isfile() and (content := tar.extractfile(member))):
                    raise tarfile.TarError(f"{name} is not a plain file")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with content, (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"refused to unpack {archive}: {error}") from error
